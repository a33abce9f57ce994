"""Estimates as text, and text as a Markdown table, in which every cell stays text."""

import html
import re
from typing import Any

import numpy as np
import pandas as pd

ESTIMATE = re.compile(r"-?[\d.]+( \[-?[\d.]+, -?[\d.]+\])?")
_ROUNDING_ERROR = 1e-14


def spelled(row: Any) -> str:
    """`value [low, high]`, with enough digits to tell the three apart."""
    if np.isnan(row["value"]):
        return ""
    width = row["high"] - row["low"]
    has_spread = width > _ROUNDING_ERROR
    if not has_spread and abs(row["value"]) <= _ROUNDING_ERROR:
        return "0"
    scale = width if has_spread else abs(row["value"]) / 10
    digits = int(np.clip(1 - np.floor(np.log10(scale)), 0, 6))
    form = "z.2g" if 0 < abs(row["value"]) < 1e-5 and scale < 1e-5 else f"z.{digits}f"
    value, low, high = (f"{row[key]:{form}}" for key in ("value", "low", "high"))
    return f"{value} [{low}, {high}]" if has_spread else value


def rows_of(cells: pd.DataFrame) -> list[list[str]]:
    rows = [list(cells.columns), *cells.to_numpy().tolist()]
    return [[" ".join(str(cell).split()) for cell in row] for row in rows]


def to_markdown(cells: pd.DataFrame) -> str:
    def escaped(text: str) -> str:
        if ESTIMATE.fullmatch(text):
            return text
        return re.sub(r"([\\`*_\[\]|$~])", r"\\\1", html.escape(text, quote=False))

    header, *body = ([escaped(cell) for cell in row] for row in rows_of(cells))
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *body))
