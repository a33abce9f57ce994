"""From a tidy table to means with intervals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from maml_analysis.errors import InputError, unknown_name
from maml_analysis.statistics import intervals
from maml_analysis.statistics.intervals import Classes, Estimate
from maml_analysis.statistics.ranges import SHARE, Range, range_of, range_of_difference

_COLUMNS = ["value", "low", "high", "seeds", "interval_over"]


def estimate(table: pd.DataFrame, value: str, by: str | Sequence[str] = ()) -> pd.DataFrame:
    """The mean of the column `value` in each group of `by`, with its 95% interval.

    `table` is any tidy table. Its `seed` and `task` columns, where it has them, say what was
    sampled; a `task_class` column names fixed classes of tasks. Rows of one seed and task are
    averaged, and empty values are left out. The result has the columns of `by`, then
    `value, low, high, seeds, interval_over`. docs/statistics.md has the formula.

    >>> estimate(load_study("runs/demo").table("adaptation"), "return", by=["method", "step"])
    """
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"expected a pandas DataFrame, not {type(table).__name__}")
    keys = [by] if isinstance(by, str) else list(dict.fromkeys(() if by is None else by))
    # An index may hold seeds or tasks, or repeat columns.
    levels = [name for name in table.index.names if name is not None and name not in table]
    table = (table.reset_index(levels) if levels else table).reset_index(drop=True)
    for name in (value, *keys):
        if name not in table:
            raise unknown_name("column", name, map(str, table.columns))
    if taken := set(keys) & set(_COLUMNS):
        raise InputError(f"the result has its own column {min(taken)!r}: rename the table's")
    if "seed" not in table and not unit_of(table):
        raise InputError("the table needs a seed or a task column, to say what was sampled")
    try:
        numbers = table[value].astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(f"the column {value!r} must hold numbers: {error}") from None
    if np.isinf(numbers).any():
        raise InputError(f"the column {value!r} holds infinite values")
    table = table.assign(**{value: numbers}, **{} if "seed" in table else {"seed": 0})
    for name in filter(None, ("seed", unit_of(table))):
        if table[name][numbers.notna()].isna().any():
            raise InputError(f"the column {name!r} has empty cells")
    return estimates(table, keys, value)


def estimates(
    table: pd.DataFrame, by: Sequence[str], value: str, robust: bool = False
) -> pd.DataFrame:
    """One row for each group: `value, low, high, seeds, interval_over`, in order of appearance.

    `value` is the mean, or if `robust` the interquartile mean.
    """
    estimator = intervals.interquartile_mean if robust else intervals.mean
    table, rows = table.dropna(subset=value), []
    keys: list[Any] = list(by) or [np.zeros(len(table))]
    for key, group in table.groupby(keys, sort=False, dropna=False, observed=True):
        (scores,), classes = _score_matrices([group], value)
        found = _cut(estimator(scores, classes), range_of(group.iloc[0], value))
        rows.append([*key[: len(by)], *found, len(scores), _sources(group, scores, classes)])
    return pd.DataFrame(rows, columns=[*by, *_COLUMNS])


def difference(first: pd.DataFrame, second: pd.DataFrame, value: str) -> dict[str, Any]:
    """One method's mean less another's on the same tasks, as a row like those of `estimates`.

    Seed k gives every method the same first network, tasks and noise. So methods that have the same
    seeds are compared seed by seed.
    """
    return _difference(first, second, value, *_score_matrices([first, second], value))


def _difference(
    first: pd.DataFrame,
    second: pd.DataFrame,
    value: str,
    scores: Sequence[np.ndarray],
    classes: Classes,
) -> dict[str, Any]:
    ours, theirs = scores
    fewer, more = sorted([ours, theirs], key=len)
    if _are_paired(first, second):
        found, seeds = intervals.mean(ours - theirs, classes), "paired seeds"
    else:
        found = intervals.unpaired_difference(ours, theirs, classes)
        seeds = "seeds" if len(fewer) > 1 else "one method's seeds"
    found = _cut(found, range_of_difference(range_of(first.iloc[0], value)))
    basis = len(fewer), _sources(first, more, classes, seeds)
    return dict(zip(_COLUMNS, [*found, *basis], strict=True))


def comparison(first: pd.DataFrame, second: pd.DataFrame, value: str) -> dict[str, dict[str, Any]]:
    """The `difference`, and the probability of improvement."""
    (ours, theirs), classes = _score_matrices([first, second], value)
    wins = intervals.probability_of_improvement(ours, theirs, classes, _are_paired(first, second))
    row = _difference(first, second, value, (ours, theirs), classes)
    return {"difference": row, "probability of improvement": row | _cut(wins, SHARE)._asdict()}


def _are_paired(first: pd.DataFrame, second: pd.DataFrame) -> bool:
    return set(first["seed"]) == set(second["seed"])


def seeds_needed(tables: Sequence[pd.DataFrame], value: str, most: int) -> intervals.Need:
    """To tell one table's mean from zero, or two tables' means apart. See `intervals`."""
    matrices, classes = _score_matrices([table.dropna(subset=value) for table in tables], value)
    seeds = min(map(len, matrices))
    scores = matrices[0][:seeds] - (matrices[1][:seeds] if len(tables) > 1 else 0)
    return intervals.seeds_needed(scores, classes, most)


def _score_matrices(tables: Sequence[pd.DataFrame], value: str) -> tuple[list[np.ndarray], Classes]:
    """Each table's mean `value` [seed, unit] on the units they share, and the units' classes."""
    ends = np.cumsum([len(table) for table in tables])
    units, classes = _numbered_units(pd.concat(tables) if len(tables) > 1 else tables[0])
    parts = np.split(units, ends[:-1])
    shared = np.flatnonzero(np.all([np.isin(np.arange(len(classes)), p) for p in parts], axis=0))
    matrices = []
    for table, own in zip(tables, parts, strict=True):
        seeds = pd.factorize(table["seed"], sort=True)[0]
        sums, counts = np.zeros((2, seeds.max() + 1, len(classes)))
        np.add.at(sums, (seeds, own), table[value].to_numpy(dtype=float))
        np.add.at(counts, (seeds, own), 1)
        matrices.append((sums / np.where(counts > 0, counts, np.nan))[:, shared])
    return matrices, classes[shared].tolist()


def _numbered_units(table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The number of each row's task or order, and the number of each one's class."""
    unit = unit_of(table)
    labels = table[unit] if unit else np.zeros(len(table))
    if unit == "order" and "order_id" in table:
        labels = table["order_id"].fillna(labels)  # One without an id is the same for all seeds.
    numbers = pd.factorize(labels, sort=True)[0]
    count, classes = numbers.max() + 1, 0
    if unit == "task" and "task_class" in table:
        classes = pd.factorize(table["task_class"], sort=True, use_na_sentinel=False)[0]
    # Tasks may be numbered afresh in each class.
    distinct, units = np.unique(classes * count + numbers, return_inverse=True)
    return units, distinct // count


def unit_of(table: pd.DataFrame) -> str | None:
    """The column that was sampled, besides the seed."""
    return next((name for name in ("task", "order") if name in table), None)


def _sources(
    table: pd.DataFrame, scores: np.ndarray, classes: Classes, whose_seeds: str = "seeds"
) -> str:
    seeds, units = scores.shape
    sources = [whose_seeds] if seeds > 1 else []
    if units > 1:
        is_pooled = len(intervals.strata_of(units, classes)) < len(set(classes or ()))
        sources.append("tasks (classes pooled)" if is_pooled else f"{unit_of(table)}s")
    return " and ".join(sources) or "none"


def _cut(estimate: Estimate, limits: Range) -> Estimate:
    """A mean outside the range shows that the column is not the quantity that its name suggests."""
    low, high = limits
    if not low - 1e-9 <= estimate.value <= high + 1e-9:
        return estimate
    return Estimate(*np.clip(estimate, low, high))


def basis_of(estimates: pd.DataFrame) -> tuple[str, list[str]]:
    """The seeds of these estimates, as `3` or `1 to 3`, and what their intervals are over."""
    counts = dict.fromkeys([estimates["seeds"].min(), estimates["seeds"].max()])
    return " to ".join(map(str, counts)), list(estimates["interval_over"].unique())
