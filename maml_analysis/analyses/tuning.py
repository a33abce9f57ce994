"""The figure and the summary of a study's tuning, from the table `tuning`."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from maml_analysis import figures, report
from maml_analysis.analyses.analysis import Drawing, Tabulation

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from maml_analysis.figures import Canvas
    from maml_analysis.report import Evidence, Summary

_KEYS = ["method", "tuned_for", "candidate", "score"]


def _draw(table: pd.DataFrame, canvas: Canvas) -> Figure:
    """A panel for each choice, with a row for each candidate."""
    import pandas as pd

    parts = list(table.dropna(subset="value").groupby(["method", "tuned_for", "score"], sort=False))
    most = max(rows["candidate"].nunique() for _, rows in parts)
    panels, summaries = canvas.panels(len(parts), 2, 0.7 + 0.22 * most), []
    for panel, ((method, what, score), rows) in zip(panels, parts, strict=True):
        own = replace(canvas, colours=dict.fromkeys(rows["candidate"], canvas.colours[method]))
        rows = rows.assign(method=rows["candidate"])
        summaries.append(
            figures.dots(panel, own, rows, "method", "value", ~rows["chosen"], is_alone=True)
        )
        title = canvas.name(method, 36) + (f"\n{what}" if table["tuned_for"].nunique() > 1 else "")
        panel.set(title=title, xlabel=f"{canvas.scores.named(score)}, validation tasks")
    figures.key(panel, "chosen", marker="o")
    figures.key(panel, "not chosen", marker="o", markerfacecolor="white")
    return canvas.finish(pd.concat(summaries), seeds_shown=True)


def _summarise(table: pd.DataFrame, evidence: Evidence) -> Summary:
    """A candidate that diverged has a row, and no number."""
    every = table.drop_duplicates(_KEYS)
    every = every.drop(columns=["seed", "task", "task_class", "value", "family", "algo"])
    found = every.merge(evidence.estimates(table, _KEYS, "value"), how="left", on=_KEYS)
    found = found.fillna({"seeds": 0, "interval_over": "none", "note": ""}).astype({"seeds": int})
    keys = [key for key in _KEYS if key != "tuned_for" or table[key].nunique() > 1]
    caption = "Each candidate on the validation split, with training seeds of its own."
    return report.laid_out(caption, found, keys)


FIGURES = {"tuning": Drawing("tuning", _draw, "The candidates, on the validation split.")}
SUMMARIES = {"tuning": Tabulation("tuning", _summarise)}
