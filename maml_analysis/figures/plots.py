"""Whole figures that several analyses share."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from maml_analysis.figures.canvas import Canvas
from maml_analysis.figures.marks import (
    curves,
    dots,
    dotted_means,
    heat_map,
    key,
    log_axis,
    mark_pretraining,
    say_undefined,
    whole_ticks,
    zero_line,
)
from maml_analysis.statistics.grouping import by, filled

MOST_IN_A_PANEL = 6


def method_curves(
    table: pd.DataFrame,
    canvas: Canvas,
    x: str,
    x_label: str,
    values: Mapping[str, str],
    main: str | None = None,
    worst: Mapping[str, float] | None = None,
) -> tuple[list[Axes], pd.DataFrame]:
    """A panel for each of `values` that the family has; or with many methods, one of the `main`
    value for each method.

    A score's axis ends at its `worst`, so that a method that diverges does not flatten the others.
    """
    methods, present = by(table, "method"), filled(table, values)
    is_apart = len(methods) > MOST_IN_A_PANEL and main is not None
    if is_apart and main:
        panels = canvas.panels(len(methods), 5, 1.25, sharex=True, sharey=True)
        parts = [(rows, main) for rows in methods.values()]
        canvas.label_edges(y=values[main])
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
    for panel, summary, (rows, name) in zip(panels, summaries, parts, strict=True):
        if worst and name in worst:
            _cut_at(panel, canvas, summary, worst[name], canvas.scores.named(name).sign)
        whole_ticks(panel, table[x])  # A panel's own method may lack some of the places.
        mark_starts(panel, canvas, rows, x)
    canvas.label_edges(x_label)
    return panels, pd.concat(summaries)


def mark_starts(panel: Axes, canvas: Canvas, rows: pd.DataFrame, x: str) -> None:
    """On an axis of training, whose rows have their `iteration` or `checkpoint`."""
    if x in ("iteration", "checkpoint"):
        ends = (canvas.pretraining.get(method) for method in rows["method"].unique())
        mark_pretraining(
            panel, (end for end in ends if end and rows[x].min() < end < rows[x].max())
        )


def before_and_after(
    table: pd.DataFrame, canvas: Canvas, x: str, x_label: str, suffix: str = ""
) -> tuple[list[Axes], pd.DataFrame]:
    """Each score's `post_` column as a curve, and its `pre_` column dotted."""
    labels = {f"post_{score.name}": f"{score}{suffix}" for score in canvas.scores}
    main, methods = f"post_{canvas.scores.main.name}", by(table, "method")
    panels, summary = method_curves(table, canvas, x, x_label, labels, main)
    parts = [(table, column) for column in filled(table, labels)]
    parts = [(rows, main) for rows in methods.values()] if len(methods) > MOST_IN_A_PANEL else parts
    for panel, (rows, column) in zip(panels, parts, strict=True):
        dotted_means(panel, canvas, rows, x, column.replace("post", "pre", 1))
    key(panels[0], "before adapting", linestyle=":")
    return panels, summary


def layer_order(table: pd.DataFrame) -> list[str]:
    """A layer that only some methods have comes after the one that it follows in theirs."""
    order: list[str] = []
    for layers in table.groupby("method", sort=False)["layer"].unique():
        for number, layer in enumerate(layers):
            if layer not in order:
                order.insert(order.index(layers[number - 1]) + 1 if number else len(order), layer)
    return order


def layer_curves(
    table: pd.DataFrame, canvas: Canvas, x: str, x_label: str, control: str | None = None
) -> Figure:
    """A row for each `measure` and a column for each `layer`.

    Rows that are `dotted` are the control of that name, and those that are `logarithmic` get such
    an axis.
    """
    table = table.assign(**{k: False for k in ("dotted", "logarithmic") if k not in table})
    layers, measures = layer_order(table), by(table, "measure")
    cells = [(k, layer) for k, own in measures.items() for layer in layers]
    panels = canvas.panels(len(cells), min(len(layers), 5), 1.35, sharex=True)
    is_a_grid, summaries = canvas.columns == len(layers), []
    for number, (panel, (measure, layer)) in enumerate(zip(panels, cells, strict=True)):
        is_first, every = layer == layers[0], measures[measure]
        rows = every[every["layer"] == layer]
        panel.set_title(canvas.name(layer) if number < len(layers) or not is_a_grid else "")
        panel.set_ylabel(canvas.name(measure, 22) if is_first or not is_a_grid else "")
        if rows["value"].isna().all():
            say_undefined(panel, rows.get("reason", pd.Series()))
            continue
        summaries.append(curves(panel, canvas, rows[~rows["dotted"]], x, "value"))
        dotted_means(panel, canvas, rows[rows["dotted"]], x, "value")
        mark_starts(panel, canvas, rows, x)
        if every["logarithmic"].any():
            log_axis(panel, every.groupby(["method", "layer", "dotted", x])["value"].mean())
    for first in range(0, len(panels), len(layers)):
        _same_heights([panel for panel in panels[first : first + len(layers)] if panel.lines])
    if control:
        key(panels[0], control, linestyle=":")
    canvas.label_edges(x_label)
    summary = pd.concat(summaries) if summaries else None
    return canvas.finish(summary, summary is not None and summary["is_marked"].any())


def _same_heights(panels: list[Axes]) -> None:
    ends = [end for panel in panels for end in panel.get_ylim()]
    for panel in panels:
        panel.set_ylim(min(ends), max(ends))


def _cut_at(panel: Axes, canvas: Canvas, summary: pd.DataFrame, worst: float, sign: int) -> None:
    """A curve that leaves the panel says how far it goes."""
    siblings = panel.get_shared_y_axes().get_siblings(panel)
    best = sign * max(max(sign * each.dataLim.intervaly) for each in siblings)
    panel.set_ylim(*sorted([worst, best + 0.05 * (best - worst)]))
    least = (sign * summary["value"]).groupby(summary["method"], sort=False).min()
    for number, (method, merit) in enumerate(least[least < sign * worst].items()):
        look: dict[str, Any] = {"color": canvas.colours[str(method)], "transform": panel.transAxes}
        height, verb = (0.03 + 0.1 * number, "falls") if sign > 0 else (0.9 - 0.1 * number, "rises")
        panel.text(0.03, height, f"{verb} to {sign * merit:,.0f}", fontsize=6.5, **look)


def score_labels(canvas: Canvas) -> tuple[dict[str, str], str]:
    """Each score's column with its label, and the main one's."""
    return {score.name: str(score) for score in canvas.scores}, canvas.scores.main.name


def gain_labels(canvas: Canvas) -> tuple[dict[str, str], str]:
    """The same for their gains."""
    scores = canvas.scores
    return {scores.gain(score): score.gain for score in scores}, scores.gain(scores.main)


def by_method(
    table: pd.DataFrame,
    canvas: Canvas,
    x: str,
    x_label: str,
    values: Mapping[str, str],
    main: str | None = None,
) -> Figure:
    summary = method_curves(table, canvas, x, x_label, values, main)[1]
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
