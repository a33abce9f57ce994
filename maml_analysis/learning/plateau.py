"""Whether a learner has stopped improving at a task that it has not solved."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from maml_analysis.scores import Scores

_UNSOLVED, _RISE = 0.2, 0.08
_UPDATES, _FAR = 5, 2


def is_on_a_plateau(recent: deque[dict[str, np.ndarray]], scores: Scores) -> bool:
    """From each recent update's mean scores, once the deque is full. The main score is a rate.

    The later half must be nearly without success, and its first score must be shown, by two
    standard errors, to have risen by less than 8%. So slow and noisy progress is left alone.
    """
    if not recent or len(recent) != recent.maxlen:
        return False
    main, first = scores.main, scores.first
    rates = np.array_split(np.concatenate([each[main.name] for each in recent]), 2)[1]
    then, now = np.array_split(first.sign * np.concatenate([x[first.name] for x in recent]), 2)
    error = np.sqrt(sum(half.var(ddof=1) / len(half) for half in (then, now)))
    is_flat = now.mean() - then.mean() + 2 * error <= _RISE * abs(then.mean())
    return bool(is_flat and 1 - abs(main.best - rates.mean()) < _UNSOLVED)


def has_come_far(history: Sequence[dict[str, np.ndarray]], scores: Scores) -> bool:
    """Whether the first score has risen by twice its size since the first few updates."""
    first = scores.first
    values = first.sign * np.concatenate([each[first.name] for each in history])
    then, now = values[:_UPDATES].mean(), values[-_UPDATES:].mean()
    return bool(now - then > _FAR * abs(then))
