"""The pieces of a finding: an effect, whether it is clear, and what would make it so."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from maml_analysis.figures.names import in_words
from maml_analysis.report.markup import spelled
from maml_analysis.statistics.estimation import difference, estimates, seeds_needed, unit_of
from maml_analysis.statistics.grouping import by, ranked

Namer = Callable[[object], str]
"""From a method's label or a layer's name to what the reader calls it."""
_MOST_SPELT_OUT = 4
_MOST_SENTENCES, _MOST_SEEDS = 2, 100


class Answer(NamedTuple):
    text: str
    cautions: Sequence[str] = ()


class Finding(NamedTuple):
    family: str
    split: str
    question: str
    answer: str
    cautions: Sequence[str]
    figure: str


class Effect(NamedTuple):
    """A mean that is asked to differ from zero."""

    value: float
    low: float
    high: float
    would_tell: str
    """What it would take, if it is not clear."""

    @property
    def is_positive(self) -> bool:
        return self.low > 0

    @property
    def is_negative(self) -> bool:
        return self.high < 0

    @property
    def is_zero(self) -> bool:
        return self.value == 0 and not self.high > 0

    def __str__(self) -> str:
        return spelled(self._asdict())


def effect(table: pd.DataFrame, value: str) -> Effect:
    mean, low, high = estimates(table, [], value).iloc[0][["value", "low", "high"]]
    return Effect(mean, low, high, _what_would_tell([table], value))


def lead(first: pd.DataFrame, second: pd.DataFrame, value: str) -> Effect:
    """Of one table's `value` over another's, on the same tasks."""
    row = difference(first, second, value)
    return Effect(row["value"], row["low"], row["high"], _what_would_tell([first, second], value))


def _what_would_tell(tables: Sequence[pd.DataFrame], value: str) -> str:
    present = min(table.dropna(subset=value)["seed"].nunique() for table in tables)
    if present < 2:
        return "one seed cannot say how many would tell, so start with 5"
    seeds, more_tasks = seeds_needed(tables, value, _MOST_SEEDS)
    if seeds <= present:
        return f"it would take more {unit_of(tables[0])}s to tell"
    if seeds > _MOST_SEEDS:
        return f"it would take over {_MOST_SEEDS} seeds to tell"
    return f"about {seeds} seeds would tell" + (
        f", on more {unit_of(tables[0])}s" if more_tasks else ""
    )


def for_each(effects: dict[str, Effect], name: Namer) -> str:
    """`1.0 [0.5, 1.5] for A and ...`; of many, only the two ends."""
    spelt = {key: f"{each} for {name(key)}" for key, each in effects.items()}
    if len(spelt) <= _MOST_SPELT_OUT:
        return in_words(spelt.values())
    first, *_, last = sorted(effects, key=lambda key: effects[key].value)
    return f"between {spelt[first]} and {spelt[last]} ({len(spelt)} methods)"


def each_method(
    table: pd.DataFrame, name: Namer, answer: Callable[[pd.DataFrame], Answer]
) -> Answer:
    """A sentence for each of the first few methods. A caution that all share is given once."""
    answers = {name(method): answer(rows) for method, rows in by(table, "method").items()}
    shown = dict(list(answers.items())[:_MOST_SENTENCES])
    texts = [f"{method}: {each.text}" for method, each in shown.items()]
    if more := len(answers) - len(shown):
        texts.append(f"The figure has the other {more if more > 1 else 'one'}.")
    return Answer(
        " ".join(texts), attributed({key: each.cautions for key, each in answers.items()})
    )


def attributed(cautions: Mapping[str, Sequence[str]]) -> list[str]:
    """Each caution once, with the methods that it is about, unless it is about all."""

    def about(caution: str) -> Iterable[str]:
        return [method for method, own in cautions.items() if caution in own]

    distinct = dict.fromkeys(caution for own in cautions.values() for caution in own)
    return [
        text if len([*about(text)]) == len(cautions) else f"{in_words(about(text))}: {text}"
        for text in distinct
    ]


def top_layer(table: pd.DataFrame, value: str, name: Namer, verb: str) -> tuple[str, str]:
    """The layer with the largest mean, and `<layer> <verb> most`, or why that cannot be said."""
    (first, rows), *others = ranked(table, "layer", value).items()
    if not others or (margin := lead(rows, others[0][1], value)).is_positive:
        return first, f"{name(first)} {verb} most"
    rivals = f"{name(first)} or {name(others[0][0])}"
    return (
        first,
        f"cannot tell whether {rivals} {verb} more ({margin.would_tell}); {name(first)} leads",
    )


def best_of(best: str, leads: Mapping[str, Effect], name: Namer, when: str, score: str) -> Answer:
    """`leads` are those of `best` over each other method, from the second best down."""
    second, margin = next(iter(leads.items()))
    ahead = f"{when.capitalize()}, {name(best)} leads {name(second)} by {margin} in {score}"
    if margin.is_zero:
        text = f"Neither: {when}, {name(best)} and {name(second)} score exactly the same."
    elif margin.is_positive:
        text = f"{name(best)}. {ahead}."
    else:
        text = f"Cannot tell. {ahead}: {margin.would_tell}."
    if len(leads) == 1:
        return Answer(text)
    clear = sum(each.is_positive for each in leads.values()) or "none"
    picked = (
        f"the best of {len(leads) + 1} was picked by these same scores, which flatters its lead"
    )
    return Answer(f"{text} It is clearly ahead of {clear} of the {len(leads)} others.", [picked])
