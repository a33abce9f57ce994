"""The figures of adaptation."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from maml_analysis import figures, statistics
from maml_analysis.analyses.analysis import Drawing

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from maml_analysis.figures import Canvas

_THRESHOLDS = 41


def _curves(table: pd.DataFrame, canvas: Canvas) -> Figure:
    means = table.groupby(["step", "method", "seed"])["return"].mean()
    worst = means.loc[0].min()
    floor = worst - 0.15 * (means.max() - worst)
    floors = {"return": floor} if means.min() < floor < worst else None
    summary = figures.method_curves(table, canvas, "step", "inner steps", floors=floors)[1]
    return canvas.finish(summary, seeds_shown=True)


def _methods(table: pd.DataFrame, canvas: Canvas) -> Figure | None:
    """Best first."""
    if table["method"].nunique() < 2 or table["step"].max() < 1:
        return None
    score, rows = figures.main_score(table), table[table["step"] <= 1]
    order = list(statistics.ranked(rows[rows["step"] == 1], "method", score))
    order += [name for name in rows["method"].unique() if name not in order]
    (panel,) = canvas.panels(1, height=0.6 + 0.24 * len(order))
    summary = figures.dots(panel, canvas, rows, "method", score, rows["step"] == 0, order)
    figures.key(panel, "before adapting", marker="o", markerfacecolor="white")
    figures.key(panel, "after one step", marker="o")
    panel.set_xlabel(figures.SCORES[score])
    return canvas.finish(summary, seeds_shown=True)


def _profile(table: pd.DataFrame, canvas: Canvas) -> Figure | None:
    """The performance profile (Agarwal et al. 2021): higher is better."""
    score, rows = figures.main_score(table), table[table["step"] == 1]
    if rows.empty:
        return None
    # The lowest scores can be far off, and would leave no room for the others.
    low = rows[score].quantile(0.02) if score == "return" else 0.0
    thresholds = np.linspace(low, rows[score].max(), _THRESHOLDS)
    each = rows.loc[rows.index.repeat(_THRESHOLDS)].assign(threshold=np.tile(thresholds, len(rows)))
    each = each.assign(share=(each[score] > each["threshold"]).astype(float)).reset_index(drop=True)
    label, values = f"{figures.SCORES[score]} after one step", {"share": "share of tasks above it"}
    panels, summary = figures.method_curves(each, canvas, "threshold", label, values)
    for panel in panels:
        panel.set_ylim(-0.02, 1.02)
    return canvas.finish(summary)


def _classes(table: pd.DataFrame, canvas: Canvas) -> Figure | None:
    if table["success"].isna().all() or table["task_class"].nunique() < 2:
        return None
    is_last = table["step"] == table.groupby("method")["step"].transform("max")
    parts = statistics.by(table[is_last | (table["step"] == 0)], "method")
    # ML45's names fit only across a whole page.
    is_crowded = table["task_class"].nunique() > 15
    if is_crowded:
        canvas = replace(canvas, size=canvas.size or "page")
    columns, height = (1, 2.6) if is_crowded else (2, 1.8)
    panels = canvas.panels(len(parts), columns, height, sharex=True, sharey=True)
    for panel, (method, rows) in zip(panels, parts.items(), strict=True):
        figures.dots(
            panel, canvas, rows, "task_class", "success", rows["step"] == 0, is_titled=True
        )
        panel.set(title=canvas.name(method, 44), ylim=(-0.05, 1.05))
    figures.key(panel, "before adapting", marker="o", markerfacecolor="white")
    if table["step"].any():
        figures.key(panel, "after the last step", marker="o")
    canvas.label_edges(y="success rate")
    return canvas.finish(statistics.estimates(table, ["method"], "success"), seeds_shown=True)


def _sweep(table: pd.DataFrame, canvas: Canvas) -> Figure:
    panels, summary = figures.method_curves(
        table, canvas, "step_scale", "step scale, on training tasks"
    )
    scales = np.sort(table["step_scale"].unique())
    for panel in panels:
        # Logarithmic, but with a place for 0.
        panel.set_xscale("symlog", linthresh=min(scales[scales > 0], default=1), linscale=0.5)
        places = panel.xaxis.get_transform().transform(scales)
        labels, last = [], -np.inf
        for scale, place in zip(scales, places, strict=True):
            has_room = place - last >= np.ptp(places) / 10
            labels.append(f"{scale:g}" if has_room else "")
            last = place if has_room else last
        panel.set_xticks(scales, labels)
        panel.minorticks_off()
    return canvas.finish(summary, seeds_shown=True)


FIGURES = {
    name: Drawing(table, draw, caption)
    for name, table, draw, caption in (
        ("adaptation", "adaptation", _curves, "The score on fresh episodes after each inner step."),
        ("methods", "adaptation", _methods, "Each method before and after one step, best first."),
        ("performance_profile", "adaptation", _profile, "The share of tasks that beat each score."),
        ("success_by_class", "adaptation", _classes, "Each class before and after adapting."),
        ("step_scale", "step_scale", _sweep, "Tuning the size of the step."),
    )
}
