"""The study's own scores, with any from other code beside them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from maml_analysis import statistics

if TYPE_CHECKING:
    import pandas as pd

    from maml_analysis.report import Evidence


def with_outside(evidence: Evidence) -> pd.DataFrame | None:
    """Their seeds get numbers that none of ours has, so that none is paired. So do their tasks,
    unless they are ours."""
    import pandas as pd

    ours, theirs = (evidence.tables.get(name) for name in ("adaptation", "outside"))
    if ours is None or theirs is None:
        return ours
    seeds, tasks = (-1 - theirs.groupby(["method", key]).ngroup() for key in ("seed", "task"))
    theirs = theirs.assign(seed=seeds, task=theirs["task"].where(theirs["same_tasks"], tasks))
    parts = ((ours, False), (theirs, ~theirs["same_tasks"]))
    return pd.concat(
        [rows.assign(**{statistics.OWN_TASKS: own}) for rows, own in parts], ignore_index=True
    )
