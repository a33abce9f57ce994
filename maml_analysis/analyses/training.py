"""The figure and the summary of training itself, from the table `metrics`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from maml_analysis import figures, report
from maml_analysis.analyses.analysis import Drawing, Tabulation

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from maml_analysis.figures import Canvas
    from maml_analysis.report import Evidence, Summary


_CURVE_POINTS = 60


def _draw(metrics: pd.DataFrame, canvas: Canvas) -> Figure | None:
    """Long runs are averaged in windows of iterations, so that the bands stay readable."""
    if metrics.empty:
        return None
    last = metrics.groupby("method")["iteration"].transform("max")
    # Counted from the end: a short last window would turn noise into a final rise or fall.
    table = metrics.assign(window=(last - metrics["iteration"]) // np.ceil(last / _CURVE_POINTS))
    scale, many = (1e6, "million") if metrics["env_steps"].max() > 1e5 else (1e3, "thousand")
    table["steps"] = table.groupby(["method", "window"])["env_steps"].transform("mean") / scale
    is_labelled = "episode_length" in metrics and metrics["episode_length"].isna().all()
    unit = "samples" if is_labelled else "steps"
    panels, summary = figures.before_and_after(
        table, canvas, "steps", f"{many} {unit}", ", training tasks"
    )
    ends = table[table["iteration"] == table["method"].map(canvas.pretraining)]
    steps = ends.groupby("method")["env_steps"].mean() / scale
    methods = list(table["method"].unique())
    for number, panel in enumerate(panels):
        own = methods[number : number + 1] if len(methods) > figures.MOST_IN_A_PANEL else methods
        figures.mark_pretraining(panel, steps[steps.index.isin(own)])
    return canvas.finish(summary, summary["is_marked"].any())


def _summarise(metrics: pd.DataFrame, evidence: Evidence) -> Summary:
    """What to tune by: it never saw a test task."""
    runs = metrics.groupby(["method", "seed"])
    late = metrics[metrics["iteration"] > 0.75 * runs["iteration"].transform("max")]
    late = late.assign(minutes=runs["seconds"].transform("max") / 60)
    scores = [f"{when}_{name}" for name in evidence.scores.names for when in ("pre", "post")]
    long = late.melt(["method", "seed"], [*scores, "minutes"], "score")
    caption = "Scores on training tasks over the last quarter of the iterations, and a run's time."
    return report.mean_table(caption, evidence, long, ["method", "score"], "value")


FIGURES = {"learning_curve": Drawing("metrics", _draw, "Meta-training.")}
SUMMARIES = {"training": Tabulation("metrics", _summarise)}
