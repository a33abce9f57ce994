"""Estimates with 95% intervals, for scores [seed, task]. NaN is a missing score.

Seeds and tasks are both samples, and the tasks' classes are fixed. docs/statistics.md gives the
formulas and their coverage.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

Classes = Sequence[object] | None
Statistic = Callable[..., np.ndarray]
"""Maps each group's scores [resample, seed, task] to one value for each resample."""

_RESAMPLES = 400


class Estimate(NamedTuple):
    value: float
    low: float
    high: float
    """NaN, as is `low`, where nothing was sampled twice."""


def mean(scores: np.ndarray, classes: Classes = None) -> Estimate:
    """The mean over S seeds and T tasks in K classes, by the two-way analysis of variance.

    half^2 = t[S-1]^2 var(seed means) / S + t[T-K]^2 max(MS_task - MS_residual, 0) / (S T)

    The seeds' spread already holds the residual, so the tasks add only what all seeds share.
    """
    means = np.nanmean(scores, axis=1)
    return _around(means.mean(), _seed_term(means), _task_term(scores, classes))


class Need(NamedTuple):
    seeds: int
    more_tasks: bool


def seeds_needed(scores: np.ndarray, classes: Classes, most: int) -> Need:
    """How many would give `mean` an interval clear of 0 in four studies of five, if the mean and
    the spread of two or more seeds are as they seem. Over `most` is `most + 1`.

    The least n with |mean| - z[0.8] sd / sqrt(n) > the half-width at n seeds. If the tasks' term
    alone reaches 0, it takes more tasks too, and the count is for plenty of them.
    """
    means, of_tasks = np.nanmean(scores, axis=1), math.sqrt(_task_term(scores, classes) or 0.0)
    more_tasks = bool(of_tasks and of_tasks >= abs(means.mean()))
    for seeds in range(len(means) + (not more_tasks), most + 1):
        error = means.std(ddof=1) / math.sqrt(seeds)
        half = math.hypot(_student(seeds - 1) * error, 0 if more_tasks else of_tasks)
        if abs(means.mean()) - 0.8416 * error > half:
            return Need(seeds, more_tasks)
    return Need(most + 1, more_tasks)


def unpaired_difference(first: np.ndarray, second: np.ndarray, classes: Classes = None) -> Estimate:
    """mean(first) - mean(second), for unrelated seeds on the same tasks.

    Each side's seeds get their own t (Banerjee 1961), which is safe for any two variances.
    """
    ours, theirs = np.nanmean(first, axis=1), np.nanmean(second, axis=1)
    # Any pairing keeps what all seeds share, which is all that the tasks add.
    fewer = min(len(first), len(second))
    paired = first[:fewer] - second[:fewer]
    if fewer == 1:
        paired = (_column_means(first) - _column_means(second))[None]
    terms = _seed_term(ours), _seed_term(theirs), _task_term(paired, classes)
    return _around(ours.mean() - theirs.mean(), *terms)


def _column_means(scores: np.ndarray) -> np.ndarray:
    return np.ma.masked_invalid(scores).mean(axis=0).filled(np.nan)


def _around(value: float, *squared_halves: float | None) -> Estimate:
    known = [term for term in squared_halves if term is not None]
    half = math.sqrt(sum(known)) if known else math.nan
    return Estimate(float(value), float(value - half), float(value + half))


def _student(freedom: int) -> float:
    return float(stdtrit(freedom, 0.975))


def _seed_term(means: np.ndarray) -> float | None:
    seeds = len(means)
    return _student(seeds - 1) ** 2 * float(means.var(ddof=1)) / seeds if seeds > 1 else None


def _task_term(scores: np.ndarray, classes: Classes) -> float | None:
    """(MS_task - MS_residual) / S is the mean covariance, over tasks, of two seeds' scores.

    In that form it allows missing scores, and is 0 where no two seeds met the same task. A lone
    seed's own variance stands in for it.
    """
    met = np.isfinite(scores)
    strata = [stratum for stratum in strata_of(scores.shape[1], classes) if met[:, stratum].any()]
    tasks = int(met.any(axis=0).sum())
    freedom = tasks - len(strata)
    if freedom < 1:
        return None
    deviations = np.zeros(scores.shape)
    for stratum in strata:
        own = np.ma.masked_invalid(scores[:, stratum])
        deviations[:, stratum] = (own - own.mean(axis=1, keepdims=True)).filled(0)
    shares = deviations[met.any(axis=1)] / met.sum(axis=1, keepdims=True)[met.any(axis=1)]
    seeds, variance = len(shares), np.sum(shares**2)
    if seeds > 1:
        variance = (np.sum(shares.sum(axis=0) ** 2) - variance) / (seeds * (seeds - 1))
    return _student(freedom) ** 2 * max(float(variance), 0.0) * tasks / freedom


def strata_of(tasks: int, classes: Classes) -> list[np.ndarray]:
    """Tasks by class. A class of one task shows no spread, so then all are pooled."""
    if classes is not None:
        _, labels, counts = np.unique(np.asarray(classes), return_inverse=True, return_counts=True)
        if counts.min() > 1:
            return [np.flatnonzero(labels == label) for label in range(len(counts))]
    return [np.arange(tasks)]


def interquartile_mean(scores: np.ndarray, classes: Classes = None) -> Estimate:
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
) -> Estimate:
    """P(a seed of `first` beats one of `second` on a task), ties half (Agarwal et al. 2021).

    If `paired`, row k of both is the same seed, and they are resampled together.
    """

    def statistic(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        wins = sum(np.sign(ours - theirs[:, [seed]]) for seed in range(theirs.shape[1]))
        return np.asarray(1 + np.nanmean(wins, axis=(1, 2)) / theirs.shape[1]) / 2

    return _bootstrap(statistic, [first, second], classes, paired)


def _bootstrap(
    statistic: Statistic, groups: Sequence[np.ndarray], classes: Classes, paired: bool = False
) -> Estimate:
    """A resample draws seeds, and one set of tasks for all of them, within classes (Owen 2007).

    With few seeds the percentile interval is too narrow, so this is Student's t times the standard
    error, corrected for the bootstrap's (n - 1) / n shrinkage of the variance.
    """
    value = float(statistic(*(group[None] for group in groups))[0])
    tasks = groups[0].shape[1]
    strata = strata_of(tasks, classes)
    # (units, degrees of freedom) of each source of variation that has more than one unit.
    sources = [(len(group), len(group) - 1) for group in groups] + [(tasks, tasks - len(strata))]
    sources = [source for source in sources if source[1] > 0]
    if not sources:
        return _around(value)
    rng = np.random.default_rng(0)
    columns = np.hstack([rng.choice(stratum, (_RESAMPLES, len(stratum))) for stratum in strata])
    rows = [rng.integers(len(group), size=(_RESAMPLES, len(group), 1)) for group in groups]
    resampled = [
        group[rows[0] if paired else own, columns[:, None]]
        for group, own in zip(groups, rows, strict=True)
    ]
    usable = np.all([np.isfinite(group).any(axis=(1, 2)) for group in resampled], axis=0)
    error = np.std(statistic(*(group[usable] for group in resampled)), ddof=1)
    error *= max(math.sqrt(units / freedom) for units, freedom in sources)
    return _around(value, (_student(min(freedom for _, freedom in sources)) * error) ** 2)
