"""The figure and the summary of training itself, from the table `metrics`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from maml_analysis import report
from maml_analysis.analyses.analysis import (
    Drawing,
    Tabulation,
)

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from maml_analysis.report import Colours, Summary


_CURVE_POINTS = 60


def _draw(metrics: pd.DataFrame, colours: Colours) -> Figure | None:
    """Long runs are averaged in windows of iterations, so that the bands stay readable."""
    if metrics.empty:
        return None
    last = metrics.groupby("method")["iteration"].transform("max")
    # Counted from the end: a short last window would turn noise into a final rise or fall.
    table = metrics.assign(window=(last - metrics["iteration"]) // np.ceil(last / _CURVE_POINTS))
    table["steps"] = table.groupby(["method", "window"])["env_steps"].transform("mean") / 1e6
    present = [name for name in report.SCORES if table[f"post_{name}"].notna().any()]
    figure, axes = report.panels(1, len(present))
    for panel, name in zip(axes[0], present, strict=True):
        before, after = (
            report.estimates(table, ["method", "steps"], f"{w}_{name}") for w in ("pre", "post")
        )
        report.curves(panel, after, "steps", "method", colours)
        report.curves(
            panel, before.assign(low=np.nan), "steps", "method", colours, linestyle=":", gid=None
        )
        panel.plot([], [], color="0.3", linestyle=":", gid="before adapting")
        panel.set(
            xlabel="environment steps (millions)", ylabel=f"{report.SCORES[name]}, training tasks"
        )
    return report.finish(figure, after)


def _summarise(metrics: pd.DataFrame) -> Summary:
    """What to tune by: it never saw a test task."""
    runs = metrics.groupby(["method", "seed"])
    late = metrics[metrics["iteration"] > 0.75 * runs["iteration"].transform("max")]
    late = late.assign(minutes=runs["seconds"].transform("max") / 60)
    scores = ["pre_return", "post_return", "pre_success", "post_success", "minutes"]
    long = late.melt(["method", "seed"], scores, "score")
    caption = "Scores on training tasks over the last quarter of the iterations, and a run's time."
    return report.mean_table(caption, long, ["method", "score"], "value")


FIGURES = {"learning_curve": Drawing("metrics", _draw, "Meta-training.")}
SUMMARIES = {"training": Tabulation("metrics", _summarise)}
