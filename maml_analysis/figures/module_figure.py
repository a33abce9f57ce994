"""The figure of `compare_modules`."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from maml_analysis.config.figures import FigureSettings
from maml_analysis.errors import InputError, unknown_name
from maml_analysis.figures.canvas import Canvas
from maml_analysis.figures.plots import layer_against_layer
from maml_analysis.figures.style import own_style
from maml_analysis.statistics.grouping import by

_TITLES = {"other": "second model", "random_network": "second model, newly initialised"}
_COLUMNS = {"other": "second", "random_network": "untrained"}


def heat_map(
    table: pd.DataFrame,
    measure: str | None = None,
    *,
    labels: Mapping[str, str] | None = None,
    size: Any = None,
    ax: Any = None,
) -> Figure:
    """Layer against layer, from the table of `compare_modules(..., pairs="all")`.

    `measure` is by default the table's first. With controls there are two panels. Layers of the
    same name get one column for each condition. `labels`, `size` and `ax` are as in `Study.figure`.
    """
    if not {"layer", "measure", "value"} <= set(getattr(table, "columns", ())):
        raise InputError("a heat map needs the table of compare_modules")
    measures = by(table, "measure")
    look = FigureSettings.parse({"labels": labels, "size": size})
    if (measure := measure or next(iter(measures))) not in measures:
        raise unknown_name("measure of the table", measure, measures)
    rows = measures[measure]
    rows = rows if "condition" in rows else rows.assign(condition="other")
    if "other_layer" not in rows:
        rows = rows.assign(other_layer=rows["condition"].map(_COLUMNS), condition="model")
    parts = by(rows, "condition")
    limits = min(0.0, rows["value"].min()), max(1.0, rows["value"].max())
    canvas = Canvas({}, look.labels, look.size, ax)
    with own_style(is_guest=ax is not None):
        height = min(max(2.2, 0.9 + 0.14 * rows["layer"].nunique()), 8)
        panels = canvas.panels(len(parts), 2, height, sharey=True)
        for panel, (condition, own) in zip(panels, parts.items(), strict=True):
            image = layer_against_layer(panel, canvas, own, limits)
            panel.set_xlabel(_TITLES.get(condition, condition))
        canvas.label_edges(y="first model")
        bar = panel.figure.colorbar(image, ax=panels, label=canvas.name(measure), aspect=30)
        bar.set_ticks(
            [0, 0.5, 1], labels=[f"{x:.2g}" for x in (limits[0], sum(limits) / 2, limits[1])]
        )
        return canvas.finish()
