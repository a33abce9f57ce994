"""Scoring a study's candidates, such as a remedy's strengths, on another sequence."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from maml_analysis import figures
from maml_analysis.analyses.analysis import Record, Tuning, without_test_tasks
from maml_analysis.sequences.settings import ContinualSettings, other_classes

if TYPE_CHECKING:
    import pandas as pd

    from maml_analysis.envs.family import Family
    from maml_analysis.instruments.analysed_run import Tables


def _settings(given: Record) -> dict[str, bool]:
    settings = ContinualSettings.parse(given)
    is_ppo, has_strength = settings.learner == "ppo", settings.remedy not in ("none", "packnet")
    return {"penalty": has_strength, "step_scale": not is_ppo, "ppo_settings": is_ppo}


def _held_out(given: Record, family: Family) -> dict[str, Any]:
    """A sequence as long as the real one. A named one knows its own stand-in."""
    settings, own = ContinualSettings.parse(given), without_test_tasks(given)
    own |= {"transfer": False, "transfer_layers": False}
    if settings.sequence:
        return own
    if settings.tasks:
        is_class = (isinstance(k, str) and k[:1].isalpha() and ":" not in k for k in settings.tasks)
        if family.is_metaworld and settings.learner == "ppo" and all(is_class):
            return own | {"tasks": other_classes(settings.tasks)}
        return own | {"tasks": None, "n_tasks": len(settings.tasks)}
    classes = len(settings.classes or family.classes(settings.split or family.usual_split))
    if settings.goals_per_class or (classes > 1 and not settings.n_tasks):
        return own | {"goals_per_class": None, "n_tasks": classes * (settings.goals_per_class or 1)}
    return own


def _at_the_end(tables: Tables) -> pd.DataFrame:
    matrix = tables["continual_matrix"]
    rows = matrix[matrix["stage"] == matrix["stage"].max()]
    return rows[rows["protocol"] == rows["protocol"].max()]  # Sequential, if it has both.


def _scores(tables: Tables) -> pd.DataFrame:
    """The sequence is one whole, so its tasks are no sample."""
    return _at_the_end(tables).assign(task=0, task_class="sequence")


def _basis(tables: Tables) -> str:
    rows = _at_the_end(tables)
    classes = list(map(figures.written, rows["eval_class"].unique()))
    named = f" ({', '.join(classes)})" if classes[1:] else ""
    return (
        f"at the end of another sequence, of {rows['eval_task'].nunique()} validation tasks{named}"
    )


TUNING = Tuning(_settings, _held_out, _scores, _basis)
