"""One panel of a figure on its own, and a figure's panels in the user's axes."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from maml_analysis.errors import InputError

_SMALLEST = 0.9, 0.6
"""Inches across and up. A smaller panel is all ticks and labels."""


class Panel(NamedTuple):
    """With the labels that it shares with its row or its column."""

    number: int
    title: str
    x_label: str
    y_label: str
    words: str
    """Those that tell it from the others."""


def panels_of(axes: Sequence[Axes], columns: int) -> list[Panel]:
    def first(texts: Sequence[str]) -> str:
        return next(filter(None, texts), "")

    found = []
    for number, panel in enumerate(axes):
        column, row = axes[number % columns :: columns], axes[number - number % columns : number]
        title = first([each.get_title() or each.get_title("left") for each in (panel, *column)])
        x_label = first([each.get_xlabel() for each in (panel, *column, *axes)])
        y_label = first([each.get_ylabel() for each in (panel, *row)])
        found.append(Panel(number, title, x_label, y_label, ""))
    keys = [k for k in ("y_label", "title", "x_label") if len({getattr(p, k) for p in found}) > 1]
    words = (", ".join(getattr(each, k) for k in keys or ["y_label"]) for each in found)
    return [p._replace(words=" ".join(own.split())) for p, own in zip(found, words, strict=True)]


def panel_named(panels: Sequence[Panel], asked: int | str, name: Callable[[str], str]) -> Panel:
    """By its number, or by words of its labels. `name` spells a layer or measure as they do."""

    def has(panel: Panel, word: str) -> bool:
        spellings = "|".join(map(re.escape, {word, name(word)}))
        return bool(re.search(rf"(?i)(?<!\w)({spellings})(?!\w)", panel.words))

    if isinstance(asked, int):
        found = [panel for panel in panels if panel.number == asked]
    else:
        parts = [part.strip() for part in asked.split(",")]
        found = [panel for panel in panels if panel.words in (asked, name(asked))]
        found = found or [panel for panel in panels if all(has(panel, k) for k in parts)]
        found = found or [panel for panel in panels if all(has(panel, k) for k in asked.split())]
    if len(found) != 1:
        listed = "; ".join(f"{panel.number}: {panel.words}" for panel in found or panels)
        cause = "fits several panels" if found else "is none of this figure's"
        raise InputError(f"the panel {asked!r} {cause}. Choose from {listed}")
    return found[0]


def in_own_axes(given: Any, count: int, columns: int) -> tuple[list[Axes], int]:
    """The panels, and how many stand side by side."""
    axes = list(np.ravel(given))
    if not all(isinstance(each, Axes) for each in axes):
        raise InputError(f"ax must be matplotlib axes, not {given!r:.60}")
    if len(axes) == count:
        return axes, columns
    advice = f"Choose one with panel=, or give {count} axes"
    if len(axes) != 1 or not (place := axes[0].get_subplotspec()):
        raise InputError(f"this figure has {count} panels. {advice}")
    width, height = axes[0].bbox.size / axes[0].figure.dpi
    columns = min(columns, int(width / _SMALLEST[0]))
    if not columns or height / (rows := math.ceil(count / columns)) < _SMALLEST[1]:
        raise InputError(f"this figure has {count} panels, too many to read there. {advice}")
    columns = math.ceil(count / rows)
    first, *others = list(place.subgridspec(rows, columns))[:count]
    axes[0].set_subplotspec(first)
    return [axes[0], *map(axes[0].figure.add_subplot, others)], columns
