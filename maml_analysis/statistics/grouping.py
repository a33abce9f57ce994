"""The parts of a tidy table."""

from collections.abc import Iterable

import numpy as np
import pandas as pd


def by(table: pd.DataFrame, key: str) -> dict[str, pd.DataFrame]:
    return {str(name): rows for name, rows in table.groupby(key, sort=False)}


def best_first(table: pd.DataFrame, key: str, value: str, sign: int = 1) -> list[str]:
    """The labels in the column `key`, by their mean `value`."""
    means = sign * table.groupby(key, sort=False)[value].mean().dropna()
    return list(means.sort_values(ascending=False, kind="stable").index)


def rows_where(table: pd.DataFrame, **labels: object) -> pd.DataFrame:
    return table[
        np.all([(table[key] == label).to_numpy() for key, label in labels.items()], axis=0)
    ]


def filled(table: pd.DataFrame, columns: Iterable[str]) -> list[str]:
    """Those of `columns` that hold a value: most families have no success."""
    return [name for name in columns if name in table and table[name].notna().any()]


def last_step(table: pd.DataFrame) -> pd.DataFrame:
    return table[table["step"] == table.groupby("method")["step"].transform("max")]
