"""The table that a user's analysis gives, checked and made tidy."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from maml_analysis.envs.tasks import Task
from maml_analysis.errors import InputError

_OURS = (
    *("method", "family", "seed", "algo", "split", "checkpoint", "order_id"),
    *("low", "high", "seeds", "interval_over", "note"),
)
_MOST_ROWS = 1_000_000


def checked(name: str, table: Any, tasks: Sequence[Task]) -> pd.DataFrame:
    """`task` becomes a place in `tasks`, and `task_class` is added."""
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"{name} must return a pandas DataFrame, not {type(table).__name__}")
    levels = [each for each in table.index.names if each is not None and each not in table]
    table = (table.reset_index(levels) if levels else table).reset_index(drop=True)
    table = table.rename(columns=str).drop(columns="task_class", errors="ignore")
    if not 0 < len(table) <= _MOST_ROWS:
        raise InputError(f"{name} gave {len(table):,} rows. It must give 1 to {_MOST_ROWS:,}")
    if table.columns.has_duplicates or not {"task", "value"} <= set(table.columns):
        found = ", ".join(table.columns)
        raise InputError(f"{name} must give the columns task and value, once each. It gave {found}")
    if taken := set(table.columns) & set(_OURS):
        raise InputError(f"{name} gives a column {min(taken)!r}, as a study does. Rename it")
    places = _places(name, table.pop("task"), tasks)
    table = table.apply(_plain)
    if not is_numeric_dtype(table["value"]) and table["value"].notna().any():
        example = table["value"].dropna().iloc[0]
        raise InputError(f"each value of {name} must be one number, not {example!r:.60}")
    if np.isinf(values := table["value"].astype(float)).any():
        raise InputError(f"the values of {name} must be finite, or empty where they are undefined")
    first = pd.DataFrame({"task": places, "task_class": [tasks[k].name for k in places]})
    return first.join(table.assign(value=values))


def _places(name: str, given: pd.Series, tasks: Sequence[Task]) -> list[int]:
    """Two tasks may be equal, so a task itself is known by its identity."""
    known = {id(task): place for place, task in enumerate(tasks)}
    places = [known.get(id(each), each) for each in given]
    for each in places:
        if isinstance(each, bool) or not isinstance(each, Real) or each not in range(len(tasks)):
            wanted = f"one of `tasks`, or its place in them from 0 to {len(tasks) - 1}"
            raise InputError(f"each task in the table of {name} must be {wanted}, not {each!r:.60}")
    return list(map(int, places))


def _plain(column: pd.Series) -> pd.Series:
    """Numbers or text, as it will come back from its file. A tensor of one value is a number."""
    if is_numeric_dtype(column):
        return column
    cells = [each.item() if getattr(each, "shape", None) in ((), (1,)) else each for each in column]
    if all(each is None or isinstance(each, Real) for each in cells):
        return pd.to_numeric(pd.Series(cells))
    return pd.Series(cells).map(str, na_action="ignore")
