"""Whole figures that several analyses share."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from maml_analysis.figures.canvas import Canvas
from maml_analysis.figures.marks import curves, dots, heat_map, whole_ticks, zero_line
from maml_analysis.statistics.grouping import by, filled

SCORES = {"return": "return", "success": "success rate"}
GAINS = {"gain": "gain in return", "success_gain": "gain in success rate"}
MOST_IN_A_PANEL = 6


def main_score(table: pd.DataFrame, columns: Mapping[str, str] = SCORES) -> str:
    """Of a return and a success column: the second, unless it is empty or all zero."""
    first, second = columns
    return second if second in table and table[second].fillna(0).any() else first


def method_curves(
    table: pd.DataFrame,
    canvas: Canvas,
    x: str,
    x_label: str,
    values: Mapping[str, str] = SCORES,
    floors: Mapping[str, float] | None = None,
) -> tuple[list[Axes], pd.DataFrame]:
    """A panel for each of `values` that the family has; or with many methods, one for each method.

    A value's axis ends at its floor, so that a method that diverges does not flatten the others.
    """
    methods, present = by(table, "method"), filled(table, values)
    is_apart = len(methods) > MOST_IN_A_PANEL and len(values) <= 2
    if is_apart:
        panels = canvas.panels(len(methods), 5, 1.25, sharex=True, sharey=True)
        name = main_score(table, values) if len(values) == 2 else present[0]
        parts = [(rows, name) for rows in methods.values()]
        canvas.label_edges(y=values[name])
    else:
        panels = canvas.panels(len(present), 3, sharex=True)
        parts = [(table, name) for name in present]
    summaries = []
    for panel, (rows, name) in zip(panels, parts, strict=True):
        summaries.append(curves(panel, canvas, rows, x, name, is_titled=is_apart))
        if is_apart:
            panel.set_title(canvas.name(rows["method"].iloc[0], 20))
            panel.grid(axis="y", color="0.9", linewidth=0.5)
        else:
            panel.set_ylabel(values[name])
    for panel, summary, (_, name) in zip(panels, summaries, parts, strict=True):
        if floors and name in floors:
            _cut_at(panel, canvas, summary, floors[name])
        whole_ticks(panel, table[x])  # A panel's own method may lack some of the places.
    canvas.label_edges(x_label)
    return panels, pd.concat(summaries)


def _cut_at(panel: Axes, canvas: Canvas, summary: pd.DataFrame, floor: float) -> None:
    """A curve that leaves the panel says how low it goes."""
    top = max(each.dataLim.ymax for each in panel.get_shared_y_axes().get_siblings(panel))
    panel.set_ylim(floor, top + 0.05 * (top - floor))
    lowest = summary.groupby("method", sort=False)["value"].min()
    for number, (method, value) in enumerate(lowest[lowest < floor].items()):
        look: dict[str, Any] = {"color": canvas.colours[str(method)], "transform": panel.transAxes}
        panel.text(0.03, 0.03 + 0.1 * number, f"falls to {value:,.0f}", fontsize=6.5, **look)


def by_method(
    table: pd.DataFrame, canvas: Canvas, x: str, x_label: str, values: Mapping[str, str] = SCORES
) -> Figure:
    summary = method_curves(table, canvas, x, x_label, values)[1]
    return canvas.finish(summary, summary["is_marked"].any())


def by_layer(
    table: pd.DataFrame, canvas: Canvas, values: Mapping[str, str], x: str = "layer"
) -> tuple[list[Axes], pd.DataFrame]:
    """A panel of dots for each of `values`."""
    panels, summaries = canvas.panels(len(values), 2), []
    for panel, (name, label) in zip(panels, values.items(), strict=True):
        summaries.append(dots(panel, canvas, table, x, name))
        zero_line(panel)
        panel.set_ylabel(label)
    return panels, summaries[0]


def layer_against_layer(
    panel: Axes, canvas: Canvas, rows: pd.DataFrame, limits: tuple[float, float]
) -> Any:
    """A heat map of `value`, by `layer` and `other_layer` in the order in which they appear."""
    grid = {"index": rows["layer"].unique(), "columns": rows["other_layer"].unique()}
    values = rows.groupby(["layer", "other_layer"])["value"].mean().unstack().reindex(**grid)
    low, high = limits
    return heat_map(panel, canvas, values, np.clip((values - low) / (high - low), 0, 1))
