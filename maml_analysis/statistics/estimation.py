"""From a tidy table to samples, and to means with intervals."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from maml_analysis.errors import InputError, unknown_name
from maml_analysis.scores import BY_RETURN, Scores
from maml_analysis.statistics.quantities import quantity_of
from maml_analysis.statistics.samples import ROUNDING_ERROR, Estimate, Sample, mean

TRIALS = "distinct_episodes"
"""A column that says how many a row's rate rests on. Without it, each task counts as one."""
OWN_TASKS = "on_its_own_tasks"
"""A column that says whether a row's task was drawn apart from those of all other groups."""
_COLUMNS = ["value", "low", "high", "seeds", "interval_over"]
_LABELS = ("measure", "kind", "condition", "score", "metric", "change", "lost", "gained")


def estimate(
    table: pd.DataFrame,
    value: str,
    by: str | Sequence[str] = (),
    *,
    seed: str | None = None,
    task: str | None = None,
) -> pd.DataFrame:
    """The mean of the column `value` in each group of `by`, with its 95% interval.

    `table` is any tidy table. `seed` and `task` name the columns that say what was sampled: by
    default those of these names, where it has them. A `task_class` column names fixed classes of
    tasks. Rows of one seed and task are averaged, each task weighs the same, and empty values are
    left out. The result has the columns of `by`, then `value, low, high, seeds, interval_over`.
    docs/statistics.md has the formula.

    >>> estimate(load_study("runs/demo").table("adaptation"), "return", by=["method", "step"])
    """
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"expected a pandas DataFrame, not {type(table).__name__}")
    keys = [by] if isinstance(by, str) else list(dict.fromkeys(() if by is None else by))
    # An index may hold seeds or tasks, or repeat columns.
    levels = [name for name in table.index.names if name is not None and name not in table]
    table = (table.reset_index(levels) if levels else table).reset_index(drop=True)
    for name in (value, *keys, *(name for name in (seed, task) if name is not None)):
        if name not in table:
            raise unknown_name("column", name, map(str, table.columns))
    if taken := set(keys) & set(_COLUMNS):
        raise InputError(f"the result has its own column {min(taken)!r}: rename the table's")
    try:
        numbers = table[value].astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(f"the column {value!r} must hold numbers: {error}") from None
    if np.isinf(numbers).any():
        raise InputError(f"the column {value!r} holds infinite values")
    table = table.assign(**{value: numbers})[numbers.notna()]
    return _rows(samples(table, keys, value, BY_RETURN, _sampled(table, keys, seed, task)), keys)


def _sampled(
    table: pd.DataFrame, keys: Sequence[str], seed: str | None, task: str | None
) -> tuple[str | None, str | None]:
    """The columns of the seeds and of the tasks, if the table's rows can be told apart by them."""
    if seed is not None and seed == task:
        raise InputError(f"the column {seed!r} cannot hold both the seeds and the tasks")
    seed = seed or ("seed" if "seed" in table and task != "seed" else None)
    task = task or (None if unit_of(table) == seed else unit_of(table))
    if not seed and not task:
        advice = 'Name yours, as in seed="run" or task="episode"'
        raise InputError(f"the table needs a seed or a task column, for what was sampled. {advice}")
    for name in filter(None, (seed, task)):
        if table[name].isna().any():
            raise InputError(f"the column {name!r} has empty cells")
    cell = dict.fromkeys([*keys, task, *table.columns.intersection(["task_class"])])
    if not seed and table.duplicated(list(cell)).any():
        varying = table.groupby(list(cell), dropna=False, observed=True).nunique().max() > 1
        names = [str(name) for name in varying.index[varying] if table[name].dtype.kind != "f"]
        cause = f"a {task} has several rows" + (
            f", which differ in {', '.join(names)}" * any(names)
        )
        advice = 'Name the column of the seeds, as in seed="run", or add the column to `by`'
        raise InputError(f"{cause}. {advice}. If all are of one seed, use table.assign(seed=0)")
    return seed, task


def samples(
    table: pd.DataFrame,
    by: str | Sequence[str],
    value: str,
    scores: Scores = BY_RETURN,
    sampled: tuple[str | None, str | None] | None = None,
    is_one_run: bool = False,
) -> dict[Any, Sample]:
    """Each group's `value`, in order of appearance, under its label or its tuple of labels.

    `sampled` are the columns of the seeds and of the units, if they are not the usual ones.
    """
    seed, unit = sampled or ("seed", unit_of(table))
    values, keys = table[value].to_numpy(dtype=float), [by] if isinstance(by, str) else list(by)
    if not len(known := np.flatnonzero(~np.isnan(values))):
        return {}
    seeds, (units, classes) = _numbered(table, seed), _numbered_units(table, unit)
    labels = {
        name: table[name].to_numpy()
        for name in (*keys, *_LABELS, TRIALS, OWN_TASKS)
        if name in table.columns
    }
    gains = table["gain"].to_numpy() if value.endswith("_gain") and "gain" in table else None
    rounding = ROUNDING_ERROR * float(np.clip(np.abs(values[known]).max(), 1e-5, 1))
    groups = np.zeros(len(known), dtype=int)
    for key in keys:
        groups = pd.factorize(groups * len(table) + _numbered(table, key, sort=False)[known])[0]
    order, found = known[np.argsort(groups, kind="stable")], {}
    for rows in np.split(order, np.cumsum(np.bincount(groups))[:-1]):
        first = {name: column[rows[0]] for name, column in labels.items()}
        matrix, own_seeds, own_units = _matrix(values[rows], seeds[rows], units[rows])
        trials = first.get(TRIALS, len(own_units) if unit else len(rows))
        # Where even the first score is the same to the last bit, so were the parameters.
        is_certain = gains is not None and "layer" in keys and not gains[rows].any()
        found[first[by] if isinstance(by, str) else tuple(first[key] for key in keys)] = Sample(
            *(matrix, own_seeds, own_units, classes[own_units], quantity_of(first, value, scores)),
            "order" if unit == "order" else "task",
            math.inf if is_certain else trials,
            is_one_run,
            rounding,
            bool(first.get(OWN_TASKS)),
        )
    return found


def _matrix(
    values: np.ndarray, seeds: np.ndarray, units: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean of each cell [seed, unit], and the numbers of its rows and columns."""
    (seeds, row), (units, column) = (np.unique(x, return_inverse=True) for x in (seeds, units))
    cells, size = row * len(units) + column, len(seeds) * len(units)
    sums, counts = np.bincount(cells, values, size), np.bincount(cells, None, size)
    return (sums / np.where(counts > 0, counts, np.nan)).reshape(len(seeds), -1), seeds, units


def _numbered(table: pd.DataFrame, column: str | None, sort: bool = True) -> np.ndarray:
    if column is None or column not in table:
        return np.zeros(len(table), dtype=int)
    return np.asarray(pd.factorize(table[column], sort=sort, use_na_sentinel=False)[0])


def _numbered_units(table: pd.DataFrame, unit: str | None) -> tuple[np.ndarray, np.ndarray]:
    """The number of each row's task or order, and the number of each one's class."""
    if unit == "order" and "order_id" in table:
        # One without an id is the same for all seeds.
        numbers = pd.factorize(table["order_id"].fillna(table["order"]), sort=True)[0]
    else:
        numbers = _numbered(table, unit)
    classes = _numbered(table, None if unit in ("order", None) else "task_class")
    # Tasks may be numbered afresh in each class.
    count = numbers.max() + 1
    distinct, units = np.unique(classes * count + numbers, return_inverse=True)
    return units, distinct // count


def unit_of(table: pd.DataFrame) -> str | None:
    """The column that was sampled, besides the seed."""
    return next((name for name in ("task", "order") if name in table), None)


def estimates(
    table: pd.DataFrame,
    by: Sequence[str],
    value: str,
    scores: Scores = BY_RETURN,
    estimator: Callable[[Sample], Estimate] = mean,
) -> pd.DataFrame:
    """One row for each group: its labels, then `value, low, high, seeds, interval_over`."""
    return _rows(samples(table, by, value, scores), by, estimator)


def _rows(
    found: dict[Any, Sample], by: Sequence[str], estimator: Callable[[Sample], Estimate] = mean
) -> pd.DataFrame:
    rows = [[*key, *estimator(sample).as_row().values()] for key, sample in found.items()]
    return pd.DataFrame(rows, columns=[*by, *_COLUMNS])


def basis_of(estimates: pd.DataFrame) -> tuple[str, list[str]]:
    """The seeds of these estimates, as `3` or `1 to 3`, and what their intervals are over."""
    counts = dict.fromkeys([estimates["seeds"].min(), estimates["seeds"].max()])
    return " to ".join(map(str, counts)), list(estimates["interval_over"].unique())
