"""What a family is scored by. It declares its scores, and none is ever picked from the data."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from numbers import Real
from typing import Any, Literal, Self

from maml_analysis.errors import InputError, unknown_name

_TAKEN = re.compile(
    r"task(_.*)?|step(_scale)?|stage|split|checkpoint|method|family|seed|algo|layer|order(_id)?"
    r"|(.*_)?(gain|alone|comparison|iqm|by_class|attribution|sufficiency)|(pre|post|eval)_.*"
    r"|score|value|low|high|seeds|other|protocol|remedy|chosen|iteration|env_steps|steps|kl"
    r"|episode_length|trained_task|threshold|share|minutes|training|probe|grounding|rep_change"
    r"|measure|kind|condition|metric|change.*|lost|moment|after|hollow|window"
    r"|.*_(norm|rank|units|share|episodes)|continual_.*"
)
"""Names of our own columns and summaries."""


@dataclass(frozen=True)
class Score:
    """A number that an episode is judged by. Your environment lists its own in `scores`.

    `better` is "higher" or "lower", and `low` and `high` are the ends of its range, if it has any.
    If it `is_rate`, each episode scores 0 or 1. `words` name it in sentences and figures.
    Two methods match if they are shown to differ by less than `margin`.

    >>> Score("distance", better="lower", low=0, words="final distance")
    """

    name: str
    better: Literal["higher", "lower"] = "higher"
    low: float | None = None
    high: float | None = None
    is_rate: bool = False
    words: str = ""
    margin: float | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and re.fullmatch(r"[a-z][a-z0-9_]{0,39}", self.name)):
            raise InputError(f"a score's name is small letters, digits and _, not {self.name!r}")
        if _TAKEN.fullmatch(self.name):
            raise InputError(f"a score cannot be named {self.name}: the tables use that name")
        if self.better not in ("higher", "lower"):
            raise unknown_name("direction of a score", self.better, ("higher", "lower"))
        for key in ("low", "high", "margin"):
            if (value := getattr(self, key)) is not None:
                if not isinstance(value, Real) or math.isnan(value):
                    raise InputError(f"the {key} of {self.name} must be a number, not {value!r}")
                object.__setattr__(self, key, float(value) if math.isfinite(value) else None)
        if self.range[0] >= self.range[1] or (self.margin is not None and self.margin <= 0):
            raise InputError(f"{self.name} needs its low below its high, and a margin above 0")

    def __str__(self) -> str:
        return self.words or self.name.replace("_", " ")

    @property
    def sign(self) -> int:
        """What a change is multiplied by, for a gain to be positive."""
        return 1 if self.better == "higher" else -1

    @property
    def range(self) -> tuple[float, float]:
        low = -math.inf if self.low is None else self.low
        return (0.0, 1.0) if self.is_rate else (low, math.inf if self.high is None else self.high)

    @property
    def gain(self) -> str:
        """In words, a change for the better."""
        return f"{'gain' if self.better == 'higher' else 'drop'} in {self}"

    @property
    def loss(self) -> str:
        return f"{'loss' if self.better == 'higher' else 'rise'} in {self}"

    @property
    def best(self) -> float:
        return self.range[self.better == "higher"]


RETURN = Score("return")
SUCCESS = Score("success", is_rate=True, words="success rate", margin=0.02)


@dataclass(frozen=True)
class Scores:
    """Those of one family, in the order of their columns. Findings are about `main`."""

    each: tuple[Score, ...]
    main: Score

    def __iter__(self) -> Iterator[Score]:
        return iter(self.each)

    @property
    def names(self) -> list[str]:
        return [score.name for score in self]

    @property
    def first(self) -> Score:
        """The nearest to what training optimises. A column that names no score is of this one."""
        return self.each[0]

    def named(self, name: str) -> Score:
        if name not in self.names:
            raise unknown_name("score", name, self.names)
        return self.each[self.names.index(name)]

    def prefix(self, score: Score) -> str:
        return "" if score.name == self.first.name else f"{score.name}_"

    def gain(self, score: Score) -> str:
        """The column of its gain: `gain`, or as in `success_gain`."""
        return f"{self.prefix(score)}gain"

    def gains(self, before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, Any]:
        """By column: how much better each score is `after`."""
        return {self.gain(score): improvement(score, before, after) for score in self}

    def choosing(self, score: str | None = None, margin: float | None = None) -> Self:
        """With another main score, or another margin for it."""
        main = self.named(score or self.main.name)
        main = replace(main, margin=margin or main.margin)
        return type(self)(tuple(main if s.name == main.name else s for s in self), main)

    def as_json(self) -> dict[str, Any]:
        return {"main": self.main.name, "each": [asdict(score) for score in self]}

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        each = tuple(Score(**own) for own in values["each"])
        return cls(each, each[0]).choosing(values["main"])


def improvement(score: Score, before: Mapping[str, Any], after: Mapping[str, Any]) -> Any:
    """From two mappings of scores by name, whose values are numbers, arrays or columns."""
    old, new = before[score.name], after[score.name]
    return new - old if score.better == "higher" else old - new


BY_RETURN, BY_SUCCESS = Scores((RETURN, SUCCESS), RETURN), Scores((RETURN, SUCCESS), SUCCESS)
