"""From a tidy table to means with intervals."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from maml_analysis.measures import intervals
from maml_analysis.measures.intervals import Estimate, Statistic
from maml_analysis.report.ranges import SHARE, Range, range_of

HEADLINE_METRICS = ("acc", "bwt", "fwt", "forgetting")
"""The continual metrics that figures and printed summaries show."""

_COLUMNS = ["value", "low", "high", "seeds", "interval_over"]
_UNITS = ("task", "order")


def estimates(
    table: pd.DataFrame, by: Sequence[str], value: str, statistic: Statistic = intervals.mean
) -> pd.DataFrame:
    """One row for each group: `value, low, high, seeds, interval_over`, in order of appearance."""
    rows = []
    for key, group in table.dropna(subset=value).groupby(list(by), sort=False):
        (scores,), classes = score_matrices([group], value)
        estimate = intervals.estimate(scores, statistic=statistic, classes=classes)
        estimate = _cut(estimate, range_of(group.iloc[0], value))
        rows.append([*key, *estimate, len(scores), _sources(group, scores)])
    return pd.DataFrame(rows, columns=[*by, *_COLUMNS])


def paired_estimate(
    first: pd.DataFrame, second: pd.DataFrame, value: str, statistic: Statistic
) -> dict[str, Any]:
    """`statistic` of two methods on the tasks that both met."""
    (ours, theirs), classes = score_matrices([first, second], value)
    estimate = intervals.estimate(ours, theirs, statistic=statistic, classes=classes)
    if statistic is intervals.probability_of_improvement:
        estimate = _cut(estimate, SHARE)
    fewer, more = sorted([ours, theirs], key=len)
    over = _sources(first, more, "seeds" if len(fewer) > 1 else "one method's seeds")
    return dict(zip(_COLUMNS, [*estimate, len(fewer), over], strict=True))


def score_matrices(
    tables: Sequence[pd.DataFrame], value: str
) -> tuple[list[np.ndarray], list[object] | None]:
    """Each table's mean `value` [seed, unit] on the units they share, and the units' classes."""
    unit = unit_of(tables[0])
    units = [table[unit].to_numpy() if unit else np.zeros(len(table)) for table in tables]
    shared, first_rows = np.unique(units[0], return_index=True)
    keep = np.all([np.isin(shared, own) for own in units], axis=0)
    shared, matrices = shared[keep], []
    for table, own in zip(tables, units, strict=True):
        met = np.isin(own, shared)
        seeds = np.unique(table["seed"].to_numpy()[met], return_inverse=True)[1]
        cell = seeds, np.searchsorted(shared, own[met])
        sums, counts = np.zeros((2, seeds.max() + 1, len(shared)))
        np.add.at(sums, cell, table[value].to_numpy(dtype=float)[met])
        np.add.at(counts, cell, 1)
        matrices.append(sums / np.where(counts > 0, counts, np.nan))
    classes = tables[0]["task_class"].to_numpy()[first_rows[keep]] if unit == "task" else None
    return matrices, None if classes is None else classes.tolist()


def unit_of(table: pd.DataFrame) -> str | None:
    """The column that is resampled, besides the seed."""
    return next((name for name in _UNITS if name in table), None)


def _sources(table: pd.DataFrame, scores: np.ndarray, whose_seeds: str = "seeds") -> str:
    seeds, units = scores.shape
    sources = [whose_seeds] * (seeds > 1) + [f"{unit_of(table)}s"] * (units > 1)
    return " and ".join(sources) or "none"


def _cut(estimate: Estimate, limits: Range) -> Estimate:
    return Estimate(*np.clip(estimate, *limits))


def with_gains(adaptation: pd.DataFrame) -> pd.DataFrame:
    """Add each task's `gain` and `success_gain` over its own step 0."""
    first = adaptation.sort_values("step").groupby(["method", "seed", "task"])
    before = first[["return", "success"]].transform("first")
    return adaptation.assign(
        gain=adaptation["return"] - before["return"],
        success_gain=adaptation["success"] - before["success"],
    )


def filled(table: pd.DataFrame, columns: Iterable[str]) -> list[str]:
    """Those of `columns` that hold a value: most families have no success."""
    return [name for name in columns if table[name].notna().any()]


def basis_of(estimates: pd.DataFrame) -> tuple[str, list[str]]:
    """The seeds of these estimates, as `3` or `1 to 3`, and what their intervals are over."""
    counts = dict.fromkeys([estimates["seeds"].min(), estimates["seeds"].max()])
    return " to ".join(map(str, counts)), list(estimates["interval_over"].unique())


def last_step(table: pd.DataFrame) -> pd.DataFrame:
    return table[table["step"] == table.groupby("method")["step"].transform("max")]
