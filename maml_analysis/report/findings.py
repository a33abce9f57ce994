"""A finding, and the words that all questions share. The claims are made in `statistics`."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

import pandas as pd

from maml_analysis.figures.names import in_words
from maml_analysis.report.evidence import Evidence
from maml_analysis.report.markup import spelled
from maml_analysis.statistics.claims import differs_from_zero
from maml_analysis.statistics.samples import Estimate

Claim = Literal["not zero", "a lead", "a match"]
Details = Mapping[tuple[str, str], Estimate]
"""By the method's label and what was measured, in the reader's words."""

ENOUGH_SEEDS = 5
_MOST_NAMED, _MOST_NUMBERS = 3, 2


class Answer(NamedTuple):
    verdict: str
    sentences: Sequence[str]
    """The number with its interval, and what is needed to read it. Empty ones are left out."""
    claims: Collection[Claim]
    """The kinds that its words make."""
    details: Details
    by_method: Mapping[str, str | None]
    """What is shown of each, for the table."""
    cautions: Sequence[str] = ()
    """The weightiest first."""

    @property
    def text(self) -> str:
        return " ".join(filter(None, [self.verdict, *self.sentences]))


class Finding(NamedTuple):
    family: str
    split: str
    question: str
    answer: Answer
    figure: str
    table: pd.DataFrame
    """The answer's details, as text."""


def detail_table(evidence: Evidence, answer: Answer) -> pd.DataFrame:
    rows, verdicts = [], dict(answer.by_method)
    methods = [method for method, _ in answer.details]
    for method, what in sorted(answer.details, key=lambda key: methods.index(key[0])):
        each = answer.details[method, what]
        seeds = ", ".join(f"{value:z.3g}" for value in each.by_seed)
        rows.append(
            [evidence.name(method), what, said(each), seeds, verdicts.pop(method, "") or ""]
        )
    return pd.DataFrame(rows, columns=["method", "what", "estimate", "each seed", "shown"])


def note_on_seeds(findings: Iterable[Finding]) -> str:
    """Said once for all the findings of a family, if their seeds are few."""
    counts = {each.seeds for finding in findings for each in finding.answer.details.values()}
    if not (few := sorted(count for count in counts if count < ENOUGH_SEEDS)):
        return ""
    if counts == {1}:
        return f"One seed says nothing about a method. Use {ENOUGH_SEEDS} or more."
    which = "These rest" if len(few) == len(counts) else "Some of these rest"
    risk = "So few can miss a seed that collapses, and then give too narrow an interval."
    return f"{which} on {' or '.join(map(str, few))} seed{'s' * (few != [1])}. {risk}"


def said(estimate: Estimate) -> str:
    return spelled(estimate.usual._asdict())


def sentence(text: str) -> str:
    """Of words that begin with our own, and not with a user's name for something."""
    return f"{text[0].upper()}{text[1:]}."


def cannot_tell(details: Details) -> str:
    is_lone = all(each.seeds == 1 and not each.sample.is_one_run for each in details.values())
    return "cannot tell from one seed" if is_lone and details else "cannot tell"


def by_chance(estimates: Iterable[Estimate], methods: int) -> str:
    """Why nothing is claimed of these, if the interval of one excludes zero all the same."""
    is_clear = any(differs_from_zero({0: each}) for each in estimates)
    return f"Among {methods} methods, chance could give that." if is_clear and methods > 1 else ""


def named(evidence: Evidence, methods: Collection[str], among: int) -> str:
    """Their names; or of many, their number."""
    if len(methods) == among > 1:
        return "both methods" if among == 2 else f"all {among} methods"
    if len(methods) > _MOST_NAMED:
        return f"{len(methods)} of the {among} methods"
    return in_words(map(evidence.name, methods))


def verdict_by_method(
    evidence: Evidence, verdicts: Mapping[str, str | None], details: Details
) -> str:
    """One sentence from each method's words. None is one for which nothing is shown."""
    alike: dict[str | None, list[str]] = {}
    for method in sorted(verdicts, key=lambda method: verdicts[method] is None):
        alike.setdefault(verdicts[method], []).append(method)
    if list(alike) == [None] or len(verdicts) == 1:
        return sentence(next(iter(alike)) or cannot_tell(details))
    parts = (
        f"{words or 'cannot tell'} for {named(evidence, methods, len(verdicts))}"
        for words, methods in alike.items()
    )
    return sentence("; ".join(parts))


def for_each(evidence: Evidence, estimates: Mapping[str, Estimate]) -> str:
    """`1.0 [0.5, 1.5] for A and ...`; of many, only the two ends."""
    spelt = {key: f"{said(each)} for {evidence.name(key)}" for key, each in estimates.items()}
    if len(spelt) <= _MOST_NUMBERS:
        return in_words(spelt.values())
    first, *_, last = sorted(estimates, key=lambda key: estimates[key].value)
    return f"between {spelt[first]} and {spelt[last]}"


def moved(
    gains: Mapping[str, Estimate], signs: Mapping[str, int], sign: int
) -> tuple[int, dict[str, Estimate]]:
    """Gains as changes of a score whose direction is `sign`: which way all are shown to go, with
    their sizes; or else 0, with their signs."""
    ways = {signs.get(key, 0) * sign for key in gains}
    way = ways.pop() if len(ways) == 1 else 0
    return way, {key: gain if (way or 1) * sign > 0 else -gain for key, gain in gains.items()}
