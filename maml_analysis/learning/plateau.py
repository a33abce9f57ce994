"""Whether a learner has stopped improving at a task that it has not solved."""

from collections import deque

import numpy as np

from maml_analysis.scores import Scores

_UNSOLVED, _RISE = 0.2, 0.08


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
