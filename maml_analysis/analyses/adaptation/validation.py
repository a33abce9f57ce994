"""Scoring a study's candidates by their adaptation."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from maml_analysis.analyses.analysis import Record, Tuning, without_test_tasks

if TYPE_CHECKING:
    import pandas as pd

    from maml_analysis.envs.family import Family
    from maml_analysis.instruments.analysed_run import Tables

_GOALS = 10
"""Of each validation class, where Meta-World's protocol has 40 of its few test classes."""


def _tunable(settings: Record) -> dict[str, bool]:
    return {"step_scale": not settings.get("episodes"), "adapt_layers": True}


def _held_out(settings: Record, family: Family) -> dict[str, Any]:
    """After one step, as methods are compared."""
    is_open = settings.get("metaworld_protocol") and not settings.get("n_tasks")
    usual = {"goals_per_class": _GOALS} if is_open else {}
    steps = {} if settings.get("episodes") else {"adapt_steps": 1}
    return usual | without_test_tasks(settings) | steps


def _scores(tables: Tables) -> pd.DataFrame:
    table = tables["adaptation"]
    return table[table["step"] == table["step"].max()]


def _basis(tables: Tables) -> str:
    rows = _scores(tables)
    steps, classes = rows["step"].max(), rows["task_class"].nunique()
    of_classes = f" of {classes} classes" if classes > 1 else ""
    unit = "episode" if "trial" in tables else "step"
    return (
        f"after {steps} {unit}{'s' * int(steps != 1)} on {len(rows)} validation tasks{of_classes}"
    )


TUNING = Tuning(_tunable, _held_out, _scores, _basis)
