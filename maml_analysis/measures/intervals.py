"""Estimates with 95% intervals, for scores [seed, task] in which seeds and tasks are crossed.

A resample draws seeds, and one set of tasks for all of them, within classes (Owen 2007). With few
seeds the percentile bootstrap is too narrow, so the interval is Student's t times the bootstrap's
standard error, corrected for the bootstrap's (n - 1) / n shrinkage of the variance.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

Statistic = Callable[..., np.ndarray]
"""Maps each group's scores [resample, seed, task] to one value for each resample."""

_RESAMPLES = 400


class Estimate(NamedTuple):
    value: float
    low: float
    high: float
    """NaN, as is `low`, where there is nothing to resample."""


def mean(scores: np.ndarray) -> np.ndarray:
    return np.asarray(np.nanmean(scores, axis=(1, 2)))


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """The mean of the middle half of all scores (Agarwal et al. 2021)."""
    ordered = np.sort(scores.reshape(len(scores), -1), axis=1)
    count = np.isfinite(ordered).sum(axis=1, keepdims=True)
    position = np.arange(ordered.shape[1])
    middle = (position >= count // 4) & (position < count - count // 4)
    return np.asarray(np.mean(ordered, axis=1, where=middle))


def difference(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return mean(first) - mean(second)


def probability_of_improvement(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """P(a seed of `first` beats one of `second` on a task), ties half (Agarwal et al. 2021)."""
    wins = sum(np.sign(first - second[:, [seed]]) for seed in range(second.shape[1]))
    return (1 + mean(np.asarray(wins) / second.shape[1])) / 2


def estimate(
    *groups: np.ndarray, statistic: Statistic = mean, classes: Sequence[object] | None = None
) -> Estimate:
    """`statistic` of one or two groups of scores [seed, task] on the same tasks. NaN is missing."""
    value = float(statistic(*(group[None] for group in groups))[0])
    strata = _strata(groups[0].shape[1], classes)
    tasks = sum(map(len, strata))
    # (units, degrees of freedom) of each source of variation that has more than one unit.
    sources = [(len(group), len(group) - 1) for group in groups] + [(tasks, tasks - len(strata))]
    sources = [source for source in sources if source[1] > 0]
    if not sources:
        return Estimate(value, math.nan, math.nan)
    rng = np.random.default_rng(0)
    columns = np.hstack([rng.choice(stratum, (_RESAMPLES, len(stratum))) for stratum in strata])
    resampled = [
        group[rng.integers(len(group), size=(_RESAMPLES, len(group), 1)), columns[:, None]]
        for group in groups
    ]
    usable = np.all([np.isfinite(group).any(axis=(1, 2)) for group in resampled], axis=0)
    error = np.std(statistic(*(group[usable] for group in resampled)), ddof=1)
    error *= max(math.sqrt(units / freedom) for units, freedom in sources)
    half = float(stdtrit(min(freedom for _, freedom in sources), 0.975) * error)
    return Estimate(value, value - half, value + half)


def _strata(tasks: int, classes: Sequence[object] | None) -> list[np.ndarray]:
    """Tasks by class. A class of one task has no spread to resample, so then all are pooled."""
    if classes is not None:
        _, labels, counts = np.unique(np.asarray(classes), return_inverse=True, return_counts=True)
        if counts.min() > 1:
            return [np.flatnonzero(labels == label) for label in range(len(counts))]
    return [np.arange(tasks)]
