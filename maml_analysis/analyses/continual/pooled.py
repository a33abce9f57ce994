"""The continual tables as they are shown, where that depends on all seeds or on the settings."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from maml_analysis import statistics
from maml_analysis.config.base import LIMITS

if TYPE_CHECKING:
    import pandas as pd

    from maml_analysis.instruments.analysed_run import Tables
    from maml_analysis.report import Evidence
    from maml_analysis.scores import Score

_PASS = ["method", "protocol", "seed", "order"]
_OF_ONE_TASK = ("continual_curve", "continual_plasticity")


def prepare(evidence: Evidence) -> Tables:
    tables = {k: table for k, table in evidence.tables.items() if k.startswith("continual_")}
    if not {"continual_matrix", "continual_metrics", "continual_progress"} <= tables.keys():
        return {}
    for score in (score for score in evidence.scores if score.is_rate):
        tables["continual_metrics"] = _with_pooled_transfer(tables, score)
    sources = evidence.sources("continual")
    episodes = {method: own[0].record["eval_episodes"] for method, own in sources.items()}
    matrix = tables["continual_matrix"]
    tasks, ids = matrix["task_id"].nunique(), _order_ids(matrix)
    for name, table in tables.items():
        trials = table["method"].map(episodes).fillna(1) * (1 if name in _OF_ONE_TASK else tasks)
        own = ids.reindex(table.set_index(_PASS).index).to_numpy()
        tables[name] = table.assign(order_id=own, **{statistics.TRIALS: trials})
    return tables


def _order_ids(matrix: pd.DataFrame) -> pd.Series:
    """For each pass, an id that all methods share, and that passes through one order share too.

    A seed draws the same orders for every method, under ids that depend on how many it drew.
    """
    first = matrix[matrix["stage"] == 0].sort_values("eval_task")
    is_own = first["order_id"] != first["order"]
    first = first.assign(order_id=is_own * first["seed"] * LIMITS["orders"] + first["order"])
    passes = first.groupby(_PASS).agg(id=("order_id", "first"), tasks=("task_id", tuple))
    return passes.groupby([*_PASS[:-1], "tasks"])["id"].transform("min")


def areas(progress: pd.DataFrame, score: Score) -> pd.DataFrame | None:
    """A row for each task of each pass, with the mean of its curves in the sequence and alone."""
    columns, task = [score.name, f"{score.name}_alone"], [*_PASS, "stage"]
    if columns[1] not in progress or (rows := progress.dropna(subset=columns)).empty:
        return None
    last = rows.groupby(task)["step"].transform("max")
    weights = (1 - 0.5 * ((rows["step"] == 0) | (rows["step"] == last))) / last  # Trapezoids.
    weighted = rows.assign(**{name: rows[name] * weights for name in columns})
    sums = weighted.groupby(task)[columns].transform("sum")
    return rows.assign(**{name: sums[name] for name in columns})[rows["step"] == 0]


def _with_pooled_transfer(tables: Tables, score: Score) -> pd.DataFrame:
    """Forward transfer from curves that are averaged over the seeds first (Wolczyk et al. 2021).

    For a task, with a and b the mean areas in sequence and alone, it is f = (a - b) / (best - b).
    A pass gets f + (da - (1 - f) db) / (best - b), for its own departures da and db from those
    means. So the passes' mean is f, and their spread is its standard error by the delta method.
    """
    import pandas as pd

    metrics, found = tables["continual_metrics"], areas(tables["continual_progress"], score)
    if found is None:
        return metrics
    own_areas = found.set_index([*_PASS, "task_id"])[[score.name, f"{score.name}_alone"]]
    means = own_areas.groupby(["method", "protocol", "task_id"]).transform("mean")
    (a, b), (da, db) = (each.to_numpy().T for each in (means, own_areas - means))
    room = np.where(np.abs(score.best - b) > 1e-9, score.best - b, np.nan)
    transfer = (a - b) / room
    own = (
        pd.Series(transfer + (da - (1 - transfer) * db) / room, own_areas.index)
        .groupby(_PASS)
        .mean()
    )
    pooled = own.reindex(pd.MultiIndex.from_frame(metrics[_PASS])).to_numpy()
    is_transfer = (metrics["metric"] == "transfer_auc") & (metrics["score"] == score.name)
    return metrics.assign(value=np.where(is_transfer, pooled, metrics["value"]))
