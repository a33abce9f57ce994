"""Summaries of a continual-learning matrix."""

import math
from typing import Any

import numpy as np

from maml_analysis.errors import InputError, unknown_name


def continual_metrics(
    matrix: Any, baseline: Any = None, curves: Any = None, alone: Any = None, better: str = "higher"
) -> dict[str, float]:
    """Metrics of R[i][j], the score on task j after training through task i.

    `baseline[j]` is the score before any training; only `fwt` needs it. `acc`, `bwt` and `fwt` are
    those of Lopez-Paz and Ranzato 2017, `dr_*` of Diaz-Rodriguez et al. 2018, and `forgetting*` of
    Chaudhry et al. 2018; docs/continual.md has the formulas. Cells off the diagonal may be missing,
    as NaN or by rows that end at the diagonal. A metric that needs one, or is undefined, is NaN.

    `curves[j]` are the scores on task j at even intervals of its own training, from its start to
    its end, and `alone[j]` those of a learner that meets only that task. With them come `learned`,
    `auc`, `auc_alone` and, for scores from 0 to 1, `transfer_auc` (Wolczyk et al. 2021).

    Where `better` is "lower", forgetting is still a loss and a transfer still a gain.
    """
    if better not in ("higher", "lower"):
        raise unknown_name("direction of a score", better, ("higher", "lower"))
    scores, sign = _square(matrix), 1 if better == "higher" else -1
    tasks = len(scores)
    before = np.full(tasks, np.nan) if baseline is None else _numbers(baseline, "baseline")
    if before.shape != (tasks,):
        raise InputError(f"baseline must hold {tasks} scores, not have shape {before.shape}")
    learned, final = scores.diagonal(), scores[-1]
    merits = sign * scores
    dr_bwt = sign * _mean((scores - learned)[np.tril_indices(tasks, -1)])
    in_unit_range = np.nanmin(scores) >= 0 and np.nanmax(scores) <= 1
    metrics = {
        "acc": _mean(final),
        "bwt": sign * _mean((final - learned)[:-1]),
        "fwt": sign * _mean(scores.diagonal(1) - before[1:]),
        "dr_accuracy": _mean(scores[np.tril_indices(tasks)]),
        "dr_bwt": dr_bwt,
        "dr_rem": float(1 + np.minimum(dr_bwt, 0)) if in_unit_range else math.nan,
        "dr_bwt_plus": float(np.maximum(dr_bwt, 0)),
        "dr_fwt": _mean(scores[np.triu_indices(tasks, 1)]),
        "forgetting": _mean([merits[j:-1, j].max() - merits[-1, j] for j in range(tasks - 1)]),
        "forgetting_all_rows": _mean(
            [merits[:-1, j].max() - merits[-1, j] for j in range(tasks - 1)]
        ),
    }
    if curves is None and alone is None:
        return metrics
    return {"learned": _mean(learned)} | metrics | _transfer(curves, alone, tasks, sign)


def _transfer(curves: Any, alone: Any, tasks: int, sign: int) -> dict[str, float]:
    """A task that is solved alone from the very start leaves no room, and is left out."""
    both = [_curves(each, name, tasks) for each, name in ((curves, "curves"), (alone, "alone"))]
    ours, theirs = (np.trapezoid(each, axis=1) / (each.shape[1] - 1) for each in both)
    in_unit_range = all(((each >= 0) & (each <= 1)).all() for each in both)
    room = (sign > 0) - theirs
    has_room = (room != 0) & in_unit_range
    return {
        "auc": _mean(ours),
        "auc_alone": _mean(theirs),
        "transfer_auc": _mean((ours - theirs)[has_room] / room[has_room]),
    }


def _curves(values: Any, name: str, tasks: int) -> np.ndarray:
    curves = np.full((tasks, 2), np.nan) if values is None else _numbers(values, name)
    if curves.ndim != 2 or len(curves) != tasks or curves.shape[1] < 2:
        wanted = f"two or more scores for each of {tasks} tasks"
        raise InputError(f"{name} must hold {wanted}, not have shape {curves.shape}")
    return curves


def _square(matrix: Any) -> np.ndarray:
    if isinstance(matrix, list | tuple):
        rows = [_numbers(row, "matrix") for row in matrix]
        if all(row.shape == (number + 1,) for number, row in enumerate(rows)):
            matrix = [[*row, *[math.nan] * (len(rows) - len(row))] for row in rows]
    scores = _numbers(matrix, "matrix")
    if scores.ndim != 2 or scores.shape[0] != scores.shape[1] or scores.size == 0:
        raise InputError(f"matrix must be square, tasks by tasks, not of shape {scores.shape}")
    known = ~np.isnan(scores)
    if not known.diagonal().all():
        raise InputError("matrix holds NaN on its diagonal")
    if np.triu(known, 1).any() and not np.tril(known, -1).any():
        raise InputError("matrix is empty below its diagonal. Rows are the stages: transpose it")
    return scores


def _numbers(values: Any, name: str) -> np.ndarray:
    try:
        array: np.ndarray = np.ma.asarray(values, dtype=float).filled(np.nan)
    except (TypeError, ValueError) as error:
        shape = "whole rows, or rows that end at the diagonal"
        raise InputError(f"{name} must be numbers, in {shape}: {error}") from None
    if np.isinf(array).any():
        raise InputError(f"{name} holds infinite values")
    return np.asarray(array)


def _mean(values: Any) -> float:
    return float(np.mean(values)) if len(values) else math.nan
