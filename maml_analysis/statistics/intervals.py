"""Means with their uncertainty, for scores [seed, task]. NaN is a missing score.

Seeds and tasks are both samples, and the tasks' classes are fixed. docs/statistics.md gives the
formulas and their coverage.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

Classes = Sequence[object] | np.ndarray | None
Statistic = Callable[..., np.ndarray]
"""Maps each group's scores [resample, seed, task] to one value for each resample."""
Source = Sequence[tuple[float, float]]
"""Of variation: the variances that it adds, each with its degrees of freedom."""

ERROR = 0.05
"""How often an interval may miss."""
_RESAMPLES = 400


class Interval(NamedTuple):
    value: float
    low: float
    high: float
    """NaN, as is `low`, where nothing was sampled twice."""


class Uncertain(NamedTuple):
    value: float
    sources: Sequence[Source]

    def interval(self, error: float = ERROR) -> Interval:
        """Each variance gets its own t (Banerjee 1961), which is safe whichever is the largest."""
        squares = [
            max(sum(_student(freedom, error) ** 2 * variance for variance, freedom in source), 0)
            for source in self.sources
            if source
        ]
        half = math.sqrt(sum(squares)) if squares else math.nan
        return Interval(self.value, self.value - half, self.value + half)


@cache
def _student(freedom: float, error: float) -> float:
    return float(stdtrit(freedom, 1 - error / 2))


def mean(scores: np.ndarray, classes: Classes = None, dependence: float = 1.0) -> Uncertain:
    """The mean over S seeds and T tasks in K classes, by the two-way analysis of variance.

    half^2 = (t_seed^2 MS_seed + max(t_task^2 MS_task - t_residual^2 MS_residual, 0)) / (S T)

    The seeds' spread already holds the residual, so the tasks add only what all seeds share.
    Each task weighs the same, however many seeds met it. Where the tasks' scores are not
    independent, the variance is `dependence` times as large.
    """
    value, seeds = _mean_over_seeds(scores, classes)
    sources = seeds, _task_source(scores, classes)
    return Uncertain(value, [[(dependence * v, f) for v, f in source] for source in sources])


def unpaired_difference(
    first: np.ndarray, second: np.ndarray, classes: Classes = None
) -> Uncertain:
    """mean(first) - mean(second), for unrelated seeds on the same tasks."""
    (ours, our_seeds), (theirs, their_seeds) = (
        _mean_over_seeds(each, classes) for each in (first, second)
    )
    # Any pairing keeps what all seeds share, which is all that the tasks add.
    fewer = min(len(first), len(second))
    paired = first[:fewer] - second[:fewer]
    if fewer == 1:
        paired = (np.nanmean(first, axis=0) - np.nanmean(second, axis=0))[None]
    return Uncertain(ours - theirs, [our_seeds, their_seeds, _task_source(paired, classes)])


def _weights(met: np.ndarray) -> np.ndarray:
    """[seed, task]: they sum to 1, and to as much for each task that was met."""
    return np.asarray(met / np.maximum(met.sum(axis=0), 1) / max(met.any(axis=0).sum(), 1))


def _mean_over_seeds(scores: np.ndarray, classes: Classes) -> tuple[float, Source]:
    """Where none is missing, the variance is that of the seeds' means, over their number.

    Otherwise some seeds weigh more. They draw the mean towards themselves, which hides part of
    their departure from it, and the seeds count as fewer (after Bell and McCaffrey 2002).
    """
    met, labels = np.isfinite(scores), strata_of(scores.shape[1], classes)
    weights, known = _weights(met), np.where(met, scores, 0)
    of_tasks = (weights * known).sum(axis=0)
    centres = np.bincount(labels, of_tasks) / np.bincount(labels, weights.sum(axis=0)).clip(1e-300)
    pulls, shares = (weights * (known - centres[labels])).sum(axis=1), weights.sum(axis=1)
    if np.count_nonzero(shares) < 2:
        return float(of_tasks.sum()), []
    variance = float(np.sum(pulls**2 / (1 - 2 * shares + shares @ shares)))
    return float(of_tasks.sum()), [(variance, max(round(1 / float(shares @ shares) - 1, 2), 1))]


def _task_source(scores: np.ndarray, classes: Classes) -> Source:
    """(MS_task - MS_residual) / S is the mean covariance, over tasks, of two seeds' scores.

    In that form it allows missing scores, and is 0 where no two seeds met the same task. A lone
    seed's own variance stands in for it.
    """
    met, labels = np.isfinite(scores), strata_of(scores.shape[1], classes)
    counts, seeds = met.sum(axis=0), int(met.any(axis=1).sum())
    tasks = int(np.count_nonzero(counts))
    if (freedom := tasks - len(set(labels[counts > 0]))) < 1:
        return []
    known, members = np.where(met, scores, 0), np.eye(labels.max() + 1)[labels]
    centres = (known @ members) / np.maximum(met @ members, 1)
    pulls = _weights(met) * (known - centres[:, labels]) * math.sqrt(tasks / freedom)
    own = float(np.sum(pulls**2))
    if seeds == 1:
        return [(own, freedom)]
    shared = (float(np.sum(pulls.sum(axis=0) ** 2)) - own) * seeds / (seeds - 1)
    overlap = float(counts @ (counts - 1)) / (counts.sum() * (seeds - 1))
    residual = overlap * max(own - shared / seeds, 0)
    return [(shared + residual, freedom), (-residual, (seeds - 1) * freedom)]


def strata_of(tasks: int, classes: Classes) -> np.ndarray:
    """[task]: the number of its class. A class of one task shows no spread, so then all are one."""
    if classes is not None:
        _, labels, counts = np.unique(np.asarray(classes), return_inverse=True, return_counts=True)
        if counts.min() > 1:
            return labels
    return np.zeros(tasks, dtype=int)


def interquartile_mean(scores: np.ndarray, classes: Classes = None) -> Uncertain:
    """The mean of the middle half of all scores (Agarwal et al. 2021)."""

    def statistic(resamples: np.ndarray) -> np.ndarray:
        ordered = np.sort(resamples.reshape(len(resamples), -1), axis=1)
        count = np.isfinite(ordered).sum(axis=1, keepdims=True)
        position = np.arange(ordered.shape[1])
        middle = (position >= count // 4) & (position < count - count // 4)
        return np.asarray(np.mean(ordered, axis=1, where=middle))

    return _bootstrap(statistic, [scores], classes)


def probability_of_improvement(
    first: np.ndarray, second: np.ndarray, classes: Classes = None, paired: bool = False
) -> Uncertain:
    """P(a seed of `first` beats one of `second` on a task), ties half (Agarwal et al. 2021).

    If `paired`, row k of both is the same seed, and they are resampled together.
    """

    def statistic(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        wins = sum(np.sign(ours - theirs[:, [seed]]) for seed in range(theirs.shape[1]))
        return np.asarray(1 + np.nanmean(wins, axis=(1, 2)) / theirs.shape[1]) / 2

    return _bootstrap(statistic, [first, second], classes, paired)


def _bootstrap(
    statistic: Statistic, groups: Sequence[np.ndarray], classes: Classes, paired: bool = False
) -> Uncertain:
    """A resample draws seeds, and one set of tasks for all of them, within classes (Owen 2007).

    With few seeds the percentile interval is too narrow, so this is Student's t times the standard
    error, corrected for the bootstrap's (n - 1) / n shrinkage of the variance.
    """
    value = float(statistic(*(group[None] for group in groups))[0])
    labels = strata_of(tasks := groups[0].shape[1], classes)
    strata = [np.flatnonzero(labels == label) for label in range(labels.max() + 1)]
    # (units, degrees of freedom) of each source of variation that has more than one unit.
    sources = [(len(group), len(group) - 1) for group in groups] + [(tasks, tasks - len(strata))]
    sources = [source for source in sources if source[1] > 0]
    if not sources:
        return Uncertain(value, [])
    rng = np.random.default_rng(0)
    columns = np.hstack([rng.choice(stratum, (_RESAMPLES, len(stratum))) for stratum in strata])
    rows = [rng.integers(len(group), size=(_RESAMPLES, len(group), 1)) for group in groups]
    resampled = [
        group[rows[0] if paired else own, columns[:, None]]
        for group, own in zip(groups, rows, strict=True)
    ]
    usable = np.all([np.isfinite(group).any(axis=(1, 2)) for group in resampled], axis=0)
    variance = np.var(statistic(*(group[usable] for group in resampled)), ddof=1)
    variance *= max(units / freedom for units, freedom in sources)
    return Uncertain(value, [[(float(variance), min(freedom for _, freedom in sources))]])
