"""Scores by seed and task, and what can be estimated from one such sample or from two."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from maml_analysis.statistics import intervals
from maml_analysis.statistics.intervals import ERROR, Interval, Uncertain
from maml_analysis.statistics.quantities import RATE, Quantity

ROUNDING_ERROR = 1e-9
_NORMAL = 1.959964
_RARE, _FEWEST_TRIALS = 0.05, 10
"""A rate within that of an end, over at least so many trials, may have missed more than it saw."""


@dataclass(frozen=True)
class Sample:
    scores: np.ndarray
    """[seed, unit], with NaN where a seed did not meet a unit."""
    seeds: np.ndarray
    units: np.ndarray
    """Rising numbers that name the rows and the columns, alike in all samples of one table."""
    classes: np.ndarray
    quantity: Quantity
    unit: str
    """What the columns are: tasks, or orders of a sequence."""
    trials: float
    """How many distinct ones the scores rest on."""
    is_one_run: bool = False
    """Whether what is said is about this run, and not about its method."""
    rounding: float = ROUNDING_ERROR
    """A difference of this size is none."""
    has_own_tasks: bool = False
    """Whether its tasks are another draw than any other sample's, from the same distribution."""

    def varies_from(self, value: float) -> bool:
        return bool((np.abs(self.scores - value) > self.rounding).any())

    def times(self, factor: float) -> Self:
        return replace(self, scores=factor * self.scores)

    def only(self, seeds: np.ndarray, units: np.ndarray) -> Self:
        if (len(seeds), len(units)) == self.scores.shape:
            return self
        rows, columns = np.searchsorted(self.seeds, seeds), np.searchsorted(self.units, units)
        own = self.scores[np.ix_(rows, columns)]
        return replace(self, scores=own, seeds=seeds, units=units, classes=self.classes[columns])


@dataclass(frozen=True)
class Estimate:
    """A number, with an interval at any level."""

    uncertain: Uncertain
    sample: Sample
    """What it was estimated from: of two unpaired ones, the smaller."""
    quantity: Quantity
    whose_seeds: str = "seeds"
    by_seed: tuple[float, ...] = ()

    @property
    def value(self) -> float:
        return self.usual.value

    @property
    def seeds(self) -> int:
        return len(self.sample.seeds)

    @property
    def can_be_tested(self) -> bool:
        """One seed says nothing about a method. Nor do two that tie, as coarse scores often do."""
        is_a_tie = (
            len(self.by_seed) == 2 and abs(np.diff(self.by_seed).item()) <= self.sample.rounding
        )
        has_seeds = self.sample.is_one_run or (self.seeds > 1 and not is_a_tie)
        return has_seeds and not math.isnan(self.usual.low)

    @cached_property
    def has_spread(self) -> bool:
        _, low, high = self.uncertain.interval()
        return not high - low <= self.sample.rounding

    @property
    def is_zero(self) -> bool:
        """Whether it was seen to be, every time. That is no proof."""
        return abs(self.value) <= self.sample.rounding and not self.has_spread

    def room(self, error: float = ERROR) -> float:
        """The largest rate that all its trials could have missed (Clopper and Pearson 1934)."""
        return 1 - (error / 2) ** (1 / self.sample.trials) if self.quantity.is_rate else 0.0

    def interval(self, error: float = ERROR) -> Interval:
        value, low, high = self.uncertain.interval(error)
        least, most, *_ = self.quantity
        # A mean outside the range shows that the column is not what its name suggests.
        if not least - self.sample.rounding <= value <= most + self.sample.rounding:
            return Interval(value, low, high)
        if not self.has_spread:
            value = value if abs(value) > self.sample.rounding else 0.0
            low, high = value - self.room(error), value + self.room(error)
        elif self.quantity == RATE and self.sample.trials >= _FEWEST_TRIALS:
            high = max(high, self.room(error)) if value < _RARE else high
            low = min(low, 1 - self.room(error)) if value > 1 - _RARE else low
        return Interval(*(min(max(each, least), most) for each in (value, low, high)))

    @cached_property
    def usual(self) -> Interval:
        return self.interval()

    @property
    def interval_over(self) -> str:
        classes = self.sample.classes
        sources = [self.whose_seeds] if self.seeds > 1 or "one" in self.whose_seeds else []
        if len(classes) > 1:
            is_pooled = intervals.strata_of(len(classes), classes).max() + 1 < len(set(classes))
            sources.append("tasks (classes pooled)" if is_pooled else f"{self.sample.unit}s")
        return " and ".join(sources) or "none"

    def as_row(self) -> dict[str, object]:
        return {**self.usual._asdict(), "seeds": self.seeds, "interval_over": self.interval_over}

    def __neg__(self) -> Self:
        """Of a change, whose range is symmetric."""
        flipped = self.uncertain._replace(value=0.0 - self.uncertain.value)
        return replace(self, uncertain=flipped, by_seed=tuple(0.0 - x for x in self.by_seed))

    def share_of(self, whole: "Estimate") -> float:
        return self.value / whole.value


def mean(sample: Sample) -> Estimate:
    found = intervals.mean(sample.scores, sample.classes, sample.quantity.dependence)
    met = np.isfinite(sample.scores)
    by_seed = np.where(met, sample.scores, 0).sum(axis=1) / met.sum(axis=1)
    return Estimate(found, sample, sample.quantity, by_seed=tuple(by_seed.tolist()))


def interquartile_mean(sample: Sample) -> Estimate:
    found = intervals.interquartile_mean(sample.scores, sample.classes)
    return Estimate(found, sample, sample.quantity)


def lead(first: Sample, second: Sample, sign: int = 1) -> Estimate | None:
    """The first's mean less the second's, times `sign`. None if they have met no task in common."""
    if first.has_own_tasks or second.has_own_tasks:
        return _independent_lead(first, second, sign)
    if not (pair := _side_by_side(first, second)):
        return None
    (ours, theirs, is_paired), change = pair, first.quantity.change
    if is_paired:
        paired = replace(ours, scores=sign * (ours.scores - theirs.scores), quantity=change)
        return replace(mean(paired), whose_seeds="paired seeds")
    found = intervals.unpaired_difference(sign * ours.scores, sign * theirs.scores, ours.classes)
    fewer, more = sorted([ours, theirs], key=lambda each: len(each.seeds))
    is_lone = len(fewer.seeds) == 1 < len(more.seeds)
    return Estimate(found, fewer, change, "one method's seeds" if is_lone else "seeds")


def _independent_lead(first: Sample, second: Sample, sign: int) -> Estimate:
    """Nothing is paired, so the two means' variances add up."""
    ours, theirs = mean(first), mean(second)
    found = Uncertain(sign * (ours.value - theirs.value), [*_sources(ours), *_sources(theirs)])
    fewer, more = sorted([first, second], key=lambda each: len(each.seeds))
    whose = "one method's seeds" if len(fewer.seeds) == 1 < len(more.seeds) else "unpaired seeds"
    whose += " and tasks" if len(fewer.units) == 1 < len(more.units) else ""
    return Estimate(found, fewer, first.quantity.change, whose)


def _sources(estimate: Estimate) -> Sequence[intervals.Source]:
    """With the room that its own interval leaves a rate that hardly varied."""
    value, low, high = estimate.usual
    arm, plain = max(high - value, value - low), estimate.uncertain.interval().high - value
    return (
        [[((arm / _NORMAL) ** 2, math.inf)]]
        if arm > plain + ROUNDING_ERROR
        else estimate.uncertain.sources
    )


def probability_of_improvement(first: Sample, second: Sample, sign: int = 1) -> Estimate | None:
    if not (pair := _side_by_side(first, second)) or not (basis := lead(first, second)):
        return None
    ours, theirs, is_paired = pair
    scores = sign * ours.scores, sign * theirs.scores
    found = intervals.probability_of_improvement(*scores, ours.classes, is_paired)
    return Estimate(found, basis.sample, RATE, basis.whose_seeds)


def _side_by_side(first: Sample, second: Sample) -> tuple[Sample, Sample, bool] | None:
    """Both on the tasks that they share, and whether they are paired.

    Seed k gives every method the same first network, tasks and noise. So two methods are compared
    on the seeds that both have, unless those are only one, or under half of the smaller's.
    """
    seeds, units = (
        np.intersect1d(getattr(first, key), getattr(second, key), assume_unique=True)
        for key in ("seeds", "units")
    )
    if not len(units):
        return None
    fewer, more = sorted([len(first.seeds), len(second.seeds)])
    is_paired = len(seeds) == more or len(seeds) >= max(2, fewer / 2)
    pair = [each.only(seeds if is_paired else each.seeds, units) for each in (first, second)]
    met = [np.isfinite(each.scores) for each in pair]
    met = [met[0] & met[1]] * 2 if is_paired else met
    if not (shared := met[0].any(axis=0) & met[1].any(axis=0)).any():
        return None
    ours, theirs = (
        each.only(each.seeds[own[:, shared].any(axis=1)], units[shared])
        for each, own in zip(pair, met, strict=True)
    )
    return ours, theirs, is_paired
