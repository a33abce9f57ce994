"""The figure and the summary of a study's tuning, from the table `tuning`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from maml_analysis import figures, report, statistics
from maml_analysis.analyses.analysis import Drawing, Tabulation

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from maml_analysis.figures import Canvas
    from maml_analysis.report import Evidence, Summary

_KEYS = ["method", "candidate", "score"]


def _draw(table: pd.DataFrame, canvas: Canvas) -> Figure:
    parts = list(table.dropna(subset="value").groupby(["method", "analysis"], sort=False))
    panels = canvas.panels(len(parts), 2, 2.0)
    for panel, ((method, _), rows) in zip(panels, parts, strict=True):
        others = ~rows["chosen"]
        summary = figures.dots(
            panel, canvas, rows, "candidate", "value", others, is_titled=True, is_alone=True
        )
        score = canvas.scores.named(rows["score"].iloc[0])
        panel.set(title=canvas.name(method, 44), ylabel=f"{score}, validation tasks")
    figures.key(panel, "chosen", marker="o")
    figures.key(panel, "not chosen", marker="o", markerfacecolor="white")
    return canvas.finish(summary, seeds_shown=True)


def _summarise(table: pd.DataFrame, evidence: Evidence) -> Summary:
    """A candidate that diverged has a row, and no number."""
    import pandas as pd

    parts = []
    for rows in statistics.by(table, "analysis").values():
        every = rows.drop_duplicates(_KEYS).drop(columns=["seed", "task", "task_class", "value"])
        found = every.merge(evidence.estimates(rows, _KEYS, "value"), how="left", on=_KEYS)
        parts.append(found.fillna({"seeds": 0, "interval_over": "none", "note": ""}))
    numbers = pd.concat(parts, ignore_index=True).drop(columns=["family", "algo"])
    caption = "Each candidate on the validation split, with training seeds of its own."
    return report.laid_out(caption, numbers.astype({"seeds": int}), _KEYS)


FIGURES = {"tuning": Drawing("tuning", _draw, "The candidates, on the validation split.")}
SUMMARIES = {"tuning": Tabulation("tuning", _summarise)}
