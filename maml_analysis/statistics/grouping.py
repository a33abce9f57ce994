"""The parts of a tidy table."""

from collections.abc import Iterable

import pandas as pd


def by(table: pd.DataFrame, key: str) -> dict[str, pd.DataFrame]:
    return {str(name): rows for name, rows in table.groupby(key, sort=False)}


def ranked(table: pd.DataFrame, key: str, value: str) -> dict[str, pd.DataFrame]:
    """`by`, from the largest mean `value` down."""
    parts = by(table.dropna(subset=value), key)
    return dict(sorted(parts.items(), key=lambda pair: -pair[1][value].mean()))


def filled(table: pd.DataFrame, columns: Iterable[str]) -> list[str]:
    """Those of `columns` that hold a value: most families have no success."""
    return [name for name in columns if table[name].notna().any()]


def last_step(table: pd.DataFrame) -> pd.DataFrame:
    return table[table["step"] == table.groupby("method")["step"].transform("max")]
