"""Which tasks of a sequence were learned. One that was not has nothing to forget."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from maml_analysis import figures

if TYPE_CHECKING:
    import pandas as pd

    from maml_analysis.scores import Score

_RISE_OF_A_RATE = 0.1


class Unlearned(NamedTuple):
    names: dict[int, str]
    """By `task_id`."""
    are_all: bool = False

    @property
    def caution(self) -> str | None:
        if self.are_all:
            return "the tasks were hardly learned, so there was little to forget"
        return f"{self.words}, which lowers the mean loss" if self.names else None

    @property
    def words(self) -> str:
        verb = "were" if len(self.names) > 1 else "was"
        return f"{figures.in_words(self.names.values())} {verb} hardly learned"


def just_learned(matrix: pd.DataFrame) -> pd.DataFrame:
    return matrix[matrix["stage"] == matrix["eval_task"] + 1]


def unlearned_tasks(matrix: pd.DataFrame, score: Score) -> Unlearned:
    """Of one method: those that were neither gained when they were learned, nor lost later.

    A rate must move by 0.1, or be in its better half. Any other score must move by two standard
    errors of its episodes, or be at its best. This picks tasks to set aside, and claims nothing.
    """
    rows = matrix[matrix["protocol"] == "sequential"]
    if rows["eval_task"].nunique() < 2:
        return Unlearned({})
    ids, tasks = np.unique(rows["task_id"], return_inverse=True)
    stages, values = rows["stage"].to_numpy(), rows[score.name].to_numpy(dtype=float)
    errors = rows.reindex(columns=[f"{score.name}_error"]).fillna(0).to_numpy(dtype=float)[:, 0]
    means, variances = [], []
    for at in (stages == 0, stages == rows["eval_task"].to_numpy() + 1, stages == stages.max()):
        counts = np.bincount(tasks[at])
        means.append(score.sign * np.bincount(tasks[at], values[at]) / counts)
        variances.append(np.bincount(tasks[at], errors[at] ** 2) / counts**2)
    is_learned = score.sign * score.best - means[1] <= (0.5 if score.is_rate else 0)
    for other in (0, 2):
        least = _RISE_OF_A_RATE if score.is_rate else 2 * np.sqrt(variances[1] + variances[other])
        is_learned |= means[1] - means[other] > least
    classes = dict(zip(ids[tasks], rows["eval_class"], strict=True))
    are_distinct = len(set(classes.values())) == len(classes)
    names = {
        int(each): figures.written(classes[each]) if are_distinct else f"task_id {each}"
        for each in ids[~is_learned]
    }
    return Unlearned(names, not is_learned.any())
