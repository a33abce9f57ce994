"""Return and success after 0..k inner steps."""

from __future__ import annotations

import warnings
from collections import Counter
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from pydantic import model_validator

from maml_analysis import instruments
from maml_analysis.analyses.adaptation import figures, findings, summaries
from maml_analysis.analyses.adaptation.tuning import best_scale
from maml_analysis.analyses.analysis import Analysis, Record, Work, adapted_and_scored
from maml_analysis.config.analyses import AnalysisSettings
from maml_analysis.config.base import Count, Index, NonNegative, Several
from maml_analysis.errors import InputError, NumericalError, RunWarning

if TYPE_CHECKING:
    import pandas as pd

    from maml_analysis.instruments.subject import Row, Subject, Tables
    from maml_analysis.learning.parameters import Params
    from maml_analysis.learning.sampling import TaskGroup
    from maml_analysis.workers import Workers


class AdaptationSettings(AnalysisSettings):
    """Return and success after 0..k inner steps on held-out tasks."""

    n_tasks: Count | None = None
    """Tasks to draw, spread evenly over the classes; by default 40 (20 in Meta-World)."""
    adapt_steps: Index | None = 3
    """Inner steps on each task."""
    step_scales: Several[NonNegative] | None = None
    """Try these step scales on training tasks, and use the best after one step."""
    tuning_tasks: Count | None = None
    """Training tasks to try them on; by default as many as are scored."""
    tune_on: Literal["return", "success"] = "return"
    """The score by which a step scale is best. Return breaks a tie in success."""
    metaworld_protocol: bool = False
    """As Meta-World scores: 40 goals a class, one step on 10 episodes, 3 with mean actions."""

    @model_validator(mode="before")
    @classmethod
    def _protocol_defaults(cls, values: dict[str, Any]) -> dict[str, Any]:
        if not values.get("metaworld_protocol"):
            return values
        goals = {} if values.get("n_tasks") else {"goals_per_class": 40}
        sizes = {"adapt_steps": 1, "adapt_batch_size": 10, "eval_episodes": 3}
        return goals | sizes | {"max_path_length": 500, "actions": "mean"} | values


def plan(subject: Subject[AdaptationSettings]) -> Work:
    subject = _without_copies(subject)
    settings, tasks = subject.settings, len(subject.draw_tasks(40))
    if settings.metaworld_protocol and not subject.family.is_metaworld:
        raise InputError(f"metaworld_protocol does not apply to {subject.family.name}")
    episodes = tasks * (subject.episodes_to_adapt + (subject.steps + 1) * settings.eval_episodes)
    if settings.step_scales:
        if settings.tune_on == "success" and not subject.family.has_success:
            raise InputError(f"tune_on cannot be success: {subject.family.name} has none")
        settings.warn_if_given(["step_scale"], "a sweep over step_scales")
        each = subject.episodes_per_step + len(set(settings.step_scales)) * settings.eval_episodes
        episodes += len(_tuning(subject).draw_tasks(40)) * each
    else:
        settings.warn_if_given(["tuning_tasks", "tune_on"], "an analysis without step_scales")
    return Work(tasks, episodes)


def _without_copies(subject: Subject[AdaptationSettings]) -> Subject[AdaptationSettings]:
    """A Meta-World task always starts alike, so its episodes of mean actions are all the same."""
    are_copies = subject.family.is_metaworld and subject.settings.actions == "mean"
    return subject.with_settings(eval_episodes=1) if are_copies else subject


def _tuning(subject: Subject[AdaptationSettings]) -> Subject[AdaptationSettings]:
    tuning, count = subject.for_tuning(), subject.settings.tuning_tasks
    return tuning.with_settings(n_tasks=count) if count else tuning


def compute(subject: Subject[AdaptationSettings], workers: Workers) -> Tables:
    subject = _without_copies(subject)
    if not subject.settings.step_scales:
        return {"adaptation": _curves(subject, workers)}
    sweep = _sweep(subject, subject.settings.step_scales, workers)
    best, doubts = best_scale(sweep, subject.settings.step_scales, subject.settings.tune_on)
    for doubt in doubts:
        warnings.warn(f"the best step scale, {best:g}, {doubt}", RunWarning, stacklevel=1)
    sweep["chosen"] = sweep["step_scale"] == best
    return {
        "adaptation": _curves(subject.with_settings(step_scale=best), workers),
        "step_scale": sweep,
    }


def _curves(subject: Subject[AdaptationSettings], workers: Workers) -> pd.DataFrame:
    table = subject.table(subject.for_each_group(_score_steps, subject.draw_tasks(40), workers))
    table["step_scale"] = subject.settings.step_scale
    return table.sort_values(["task", "step"], ignore_index=True)


def _score_steps(subject: Subject[AdaptationSettings], group: TaskGroup) -> list[Row]:
    start = group.start(subject.params)
    path = [start, *(step.params for step in subject.adapting(group, start))]
    return [
        row
        for step, params in enumerate(path)
        for row in _scored(subject, group, params, step=step)
    ]


def _sweep(
    subject: Subject[AdaptationSettings], scales: tuple[float, ...], workers: Workers
) -> pd.DataFrame:
    """One step at each scale."""
    tuning = _tuning(subject)
    job = partial(_score_scales, scales=list(dict.fromkeys(scales)))
    tasks = tuning.draw_tasks(40)
    rows = [row for part in tuning.for_each_group(job, tasks, workers) for row in part]
    scored = Counter(row["step_scale"] for row in rows)
    if not (whole := [row for row in rows if scored[row["step_scale"]] == len(tasks)]):
        raise NumericalError("every one of step_scales made the policy non-finite")
    return tuning.table([whole]).sort_values(["step_scale", "task"], ignore_index=True)


def _score_scales(
    subject: Subject[AdaptationSettings], group: TaskGroup, scales: list[float]
) -> list[Row]:
    start = group.start(subject.params)
    batch, rows = subject.explore(group, start, 0), []
    for scale in scales:
        with suppress(NumericalError):  # A scale that blows the policy up is not the best.
            params = subject.method.adapt(start, batch, step_scale=scale)
            rows += _scored(subject, group, params, step=1, step_scale=scale)
    return rows


def _scored(
    subject: Subject[AdaptationSettings], group: TaskGroup, params: Params, **labels: float
) -> list[Row]:
    episodes = subject.score(group, params)
    values = instruments.scores_of(episodes) | {"episode_length": episodes.mean_length()}
    return instruments.task_rows(group, values, **labels)


def _procedure(record: Record) -> str:
    tried = ", ".join(f"{scale:g}" for scale in record.get("step_scales") or ())
    score = record["tune_on"]
    tuning = f" Each run's steps were scaled by the best of {tried} on training tasks, by {score}."
    return adapted_and_scored(record) + (tuning if tried else "")


ANALYSIS = Analysis(
    settings=AdaptationSettings,
    tables=("adaptation", "step_scale"),
    plan=plan,
    compute=compute,
    lines=summaries.lines,
    figures=figures.FIGURES,
    summaries=summaries.SUMMARIES,
    questions=findings.QUESTIONS,
    procedure=_procedure,
)
