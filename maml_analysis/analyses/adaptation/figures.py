"""The figures of adaptation."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from maml_analysis import figures, statistics
from maml_analysis.analyses.adaptation.experience import BY_EPISODES, after, counts_episodes
from maml_analysis.analyses.adaptation.outside import with_outside
from maml_analysis.analyses.analysis import Drawing
from maml_analysis.analyses.over_training import series_of

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from maml_analysis.figures import Canvas
    from maml_analysis.report import Evidence
    from maml_analysis.scores import Score

_THRESHOLDS = 41


def _curves(table: pd.DataFrame, canvas: Canvas) -> Figure:
    cut: dict[str, float] = {}
    for score in (score for score in canvas.scores if not score.is_rate):
        merits = score.sign * table.groupby(["step", "method", "seed"])[score.name].mean()
        worst = merits.loc[merits.index.get_level_values("step").min()].min()
        floor = worst - 0.15 * (merits.max() - worst)
        cut |= {score.name: score.sign * floor} if merits.min() < floor < worst else {}
    labels = figures.score_labels(canvas)
    is_by_episodes = "episodes" in table
    axis = ("episodes", "episodes of experience") if is_by_episodes else ("step", "inner steps")
    summary = figures.method_curves(table, canvas, *axis, *labels, cut)[1]
    return canvas.finish(summary, summary["is_marked"].any() or not is_by_episodes)


def _on_one_axis(evidence: Evidence) -> pd.DataFrame | None:
    """Scores from other code do not say how many episodes their steps had."""
    table = evidence.tables.get("adaptation")
    return (
        evidence.tables[BY_EPISODES]
        if table is not None and counts_episodes(table)
        else with_outside(evidence)
    )


def _if_steps_differ(evidence: Evidence) -> pd.DataFrame | None:
    table = evidence.tables.get("adaptation")
    return None if table is None or counts_episodes(table) else evidence.tables.get(BY_EPISODES)


def _over_training(table: pd.DataFrame, canvas: Canvas) -> Figure:
    """A run that takes no step has one line."""
    step, names = canvas.step or 1, canvas.scores.names
    tasks = table[table["step"].isin([0, step])].sort_values("step", kind="stable")
    ends = tasks.groupby(["method", "seed", "checkpoint", "task", "task_class"], sort=False)[names]
    rows = ends.first().add_prefix("pre_").join(ends.last().add_prefix("post_")).reset_index()
    suffix = f" {after(table, step)}" if table["step"].any() else ""
    _, summary = figures.before_and_after(rows, canvas, "checkpoint", "training iteration", suffix)
    return canvas.finish(summary, summary["is_marked"].any())


def _methods(table: pd.DataFrame, canvas: Canvas) -> Figure | None:
    """Best first."""
    score, step = canvas.scores.main, 1 if canvas.step is None else canvas.step
    if table["method"].nunique() < 2 or table["step"].max() < step:
        return None
    rows = table[table["step"].isin([0, step])]
    order = statistics.best_first(rows[rows["step"] == step], "method", score.name, score.sign)
    order += [name for name in rows["method"].unique() if name not in order]
    (panel,) = canvas.panels(1, height=0.6 + 0.24 * len(order))
    summary = figures.dots(panel, canvas, rows, "method", score.name, rows["step"] == 0, order)
    figures.key(panel, "before adapting", marker="o", markerfacecolor="white")
    if step:
        figures.key(panel, after(table, step), marker="o")
    panel.set_xlabel(str(score))
    return canvas.finish(summary, seeds_shown=True)


def _profile(table: pd.DataFrame, canvas: Canvas) -> Figure | None:
    """The performance profile (Agarwal et al. 2021): higher is better."""
    score, rows = canvas.scores.main, table[table["step"] == (canvas.step or 1)]
    if rows.empty:
        return None
    # The worst scores can be far off, and would leave no room for the others.
    merits = score.sign * rows[score.name]
    worst = score.sign * (1 - score.best) if score.is_rate else merits.quantile(0.02)
    bars = np.tile(np.linspace(worst, merits.max(), _THRESHOLDS), len(rows))
    each = rows.iloc[np.arange(len(rows)).repeat(_THRESHOLDS)].reset_index(drop=True)
    each = each.assign(
        threshold=score.sign * bars, share=1.0 * (score.sign * each[score.name] > bars)
    )
    values = {"share": f"share of tasks {'above' if score.sign > 0 else 'below'} it"}
    label = f"{score} {after(table, canvas.step or 1)}"
    panels, summary = figures.method_curves(each, canvas, "threshold", label, values, "share")
    for panel in panels:
        panel.set_ylim(-0.02, 1.02)
    return canvas.finish(summary)


def _classes(table: pd.DataFrame, canvas: Canvas, score: Score) -> Figure | None:
    if score != canvas.scores.main and not score.is_rate:
        return None
    if table[score.name].isna().all() or table["task_class"].nunique() < 2:
        return None
    is_last = table["step"] == table.groupby("method")["step"].transform("max")
    parts = statistics.by(table[is_last | (table["step"] == 0)], "method")
    # ML45's names fit only across a whole page.
    is_crowded = table["task_class"].nunique() > 15
    if is_crowded:
        canvas.size = canvas.size or "page"
    columns, height = (1, 2.6) if is_crowded else (2, 1.8)
    panels = canvas.panels(len(parts), columns, height, sharex=True, sharey=True)
    for panel, (method, rows) in zip(panels, parts.items(), strict=True):
        figures.dots(
            panel, canvas, rows, "task_class", score.name, rows["step"] == 0, is_titled=True
        )
        panel.set(title=canvas.name(method, 44), ylim=(-0.05, 1.05) if score.is_rate else None)
    figures.key(panel, "before adapting", marker="o", markerfacecolor="white")
    if table["step"].any():
        figures.key(panel, "after the last step", marker="o")
    canvas.label_edges(y=str(score))
    return canvas.finish(statistics.estimates(table, ["method"], score.name), seeds_shown=True)


def _sweep(table: pd.DataFrame, canvas: Canvas) -> Figure:
    """In a search each seed goes on around its own best, so only what all tried is shown."""
    seeds = table.groupby("method")["seed"].transform("nunique")
    is_shared = table.groupby(["method", "step_scale"])["seed"].transform("nunique") == seeds
    table, label = table[is_shared | ~is_shared.any()], "step scale, on training tasks"
    panels, summary = figures.method_curves(
        table, canvas, "step_scale", label, *figures.score_labels(canvas)
    )
    scales = np.sort(table["step_scale"].unique())
    for panel in panels:
        # Logarithmic, but with a place for 0.
        panel.set_xscale("symlog", linthresh=min(scales[scales > 0], default=1), linscale=0.5)
        places = panel.xaxis.get_transform().transform(scales)
        labels, last = [], -np.inf
        for scale, place in zip(scales, places, strict=True):
            has_room = place - last >= np.ptp(places) / 6
            labels.append(f"{scale:.{4 if scale > 99 else 3}g}" if has_room else "")
            last = place if has_room else last
        panel.set_xticks(scales, labels)
        panel.minorticks_off()
    return canvas.finish(summary, seeds_shown=True)


_ROWS = {"adaptation": _on_one_axis, "methods": with_outside}
FIGURES = {
    name: Drawing(table, draw, caption, _ROWS.get(name))
    for name, table, draw, caption in (
        ("adaptation", "adaptation", _curves, "The score on fresh episodes as adapting goes on."),
        ("methods", "adaptation", _methods, "Each method before and after adapting, best first."),
        ("performance_profile", "adaptation", _profile, "The share of tasks that beat each score."),
        ("{score}_by_class", "adaptation", _classes, "Each class before and after adapting."),
        ("step_scale", "step_scale", _sweep, "Tuning the size of the step."),
    )
} | {
    "adaptation_by_episodes": Drawing(
        "adaptation", _curves, "The score against episodes of experience.", _if_steps_differ
    ),
    "adaptation_over_training": Drawing(
        "adaptation",
        _over_training,
        "The score before and after adapting, as training goes on.",
        series_of("adaptation"),
    ),
}
