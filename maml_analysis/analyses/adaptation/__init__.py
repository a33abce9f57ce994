"""The scores after 0..k inner steps."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field, TypeAdapter, model_validator

from maml_analysis import instruments
from maml_analysis.analyses.adaptation import (
    budget,
    experience,
    figures,
    findings,
    summaries,
    trial,
    validation,
)
from maml_analysis.analyses.adaptation.tuning import SEARCH, best_scale, doubts
from maml_analysis.analyses.analysis import Analysis, Record, Work, adapted_and_scored
from maml_analysis.config.analyses import OverTrainingSettings
from maml_analysis.config.base import Count, Index, NonNegative, Several
from maml_analysis.errors import InputError, NumericalError, RunWarning

if TYPE_CHECKING:
    import pandas as pd

    from maml_analysis.envs.tasks import Task
    from maml_analysis.instruments.analysed_run import AnalysedRun, Row, Tables
    from maml_analysis.learning.parameters import Params
    from maml_analysis.learning.sampling import TaskGroup
    from maml_analysis.scores import Score
    from maml_analysis.workers.pool import Workers

_SEARCHED, _MOST_TASKS_IN_A_SEARCH = "searched", 100


class AdaptationSettings(OverTrainingSettings):
    """The scores after 0..k inner steps on held-out tasks."""

    n_tasks: Count | None = None
    """Tasks, spread evenly over the classes; by default 40 (Meta-World: 20; labelled: 600)."""
    adapt_steps: Index | None = 3
    """Inner steps on each task; or episodes of rl2-ppo, by default all but a trial's last."""
    episodes: Annotated[Count, Field(le=10_000)] | None = None
    """Spend this many on each task, by the steps or the search that does best on validation."""
    step_scales: Several[NonNegative] | None = None
    """Try these step scales on training tasks, and use the best. A baseline searches by default."""
    tuning_tasks: Count | None = None
    """Tasks to try them, or --episodes, on; by default as many as are scored, or up to 100."""
    tune_on: str | None = None
    """The score by which such a candidate is best; by default the main one."""
    metaworld_protocol: bool = False
    """As Meta-World scores: 40 goals a class, a step on 10 whole episodes, 3 with mean actions."""

    def usual_episodes(self, trial_episodes: int) -> int:
        return trial_episodes - 1

    @model_validator(mode="before")
    @classmethod
    def _implied(cls, values: dict[str, Any]) -> dict[str, Any]:
        if count := values.get("episodes"):  # To the tables, the whole budget is one step.
            for key in ("adapt_steps", "adapt_batch_size", "step_scale"):
                if values.get(key) is not None:
                    raise ValueError(f"episodes chooses {key} itself. Give one of the two")
            values = values | {"adapt_steps": 1, "adapt_batch_size": count}
        if not TypeAdapter(bool).validate_python(values.get("metaworld_protocol", False)):
            return values
        goals = {} if values.get("n_tasks") else {"goals_per_class": 40}
        sizes = {
            "adapt_steps": 1,
            "adapt_batch_size": 10,
            "adapt_path_length": 0,
            "eval_episodes": 3,
        }
        return goals | sizes | {"max_path_length": 500, "actions": "mean"} | values


def tasks_of(analysed: AnalysedRun[AdaptationSettings]) -> list[Task]:
    """A labelled task is cheap, and the papers score 600."""
    return analysed.draw_tasks(600 if analysed.config.is_labelled else 40)


def plan(analysed: AnalysedRun[AdaptationSettings]) -> Work:
    analysed = _without_copies(analysed)
    settings, classes = analysed.settings, [task.name for task in tasks_of(analysed)]
    tasks = len(classes)
    if settings.metaworld_protocol and not analysed.family.is_metaworld:
        raise InputError(f"metaworld_protocol does not apply to {analysed.family.name}")
    episodes = tasks * (analysed.episodes_to_adapt + (analysed.steps + 1) * settings.eval_episodes)
    if analysed.config.has_memory:
        episodes += tasks * settings.eval_episodes * trial.episodes_of(analysed)
    elif settings.episodes:
        return _with_a_choice(analysed, Work(tasks, episodes, task_classes=classes))
    if not (rounds := _rounds(analysed)):
        unused = "an analysis that tunes nothing"
        settings.warn_if_given(["tuning_tasks", "tune_on"], unused)
        return Work(tasks, episodes, {"tune_on": None}, task_classes=classes)
    settings.warn_if_given(["step_scale"], "a sweep over step_scales")
    each = sum(
        analysed.episodes_for_scales(len(k)) + len(k) * settings.eval_episodes for k in rounds
    )
    episodes += len(tasks_of(_tuning(analysed))) * each
    scales = list(settings.step_scales or ()) or _SEARCHED
    inputs = {"step_scales": scales, "tune_on": _criterion(analysed).name}
    return Work(tasks, episodes, inputs, task_classes=classes)


def _with_a_choice(analysed: AnalysedRun[AdaptationSettings], work: Work) -> Work:
    settings = analysed.settings
    if analysed.config.is_labelled:
        raise InputError(f"{analysed.family.name} has no episodes. Its budget is set by shots")
    settings.warn_if_given(["halve_rate"], "a budget of episodes")
    episodes = budget.most_episodes(analysed, work.tasks, len(tasks_of(_tuning(analysed))))
    inputs: dict[str, Any] = {"tune_on": _criterion(analysed).name, "halve_rate": False}
    inputs |= {"adapt_path_length": settings.adapt_path_length}  # A search has its own default.
    return work._replace(episodes=episodes, inputs=inputs)


def _rounds(analysed: AnalysedRun[AdaptationSettings]) -> Sequence[Sequence[float]]:
    """Of tuning. A baseline was trained for no inner rate, so by default it searches."""
    settings = analysed.settings
    if settings.step_scales:
        return [list(dict.fromkeys(settings.step_scales))]
    is_open = analysed.steps and not settings.model_fields_set & {"step_scale", "adapt_with"}
    return SEARCH if is_open and not analysed.config.training_steps else ()


def _criterion(analysed: AnalysedRun[AdaptationSettings]) -> Score:
    return analysed.family.score_named(analysed.settings.tune_on or analysed.declared.main.name)


def _without_copies(analysed: AnalysedRun[AdaptationSettings]) -> AnalysedRun[AdaptationSettings]:
    """A Meta-World task always starts alike, so its episodes of mean actions are all the same."""
    are_copies = analysed.family.is_metaworld and analysed.settings.actions == "mean"
    return analysed.with_settings(eval_episodes=1) if are_copies else analysed


def _tuning(analysed: AnalysedRun[AdaptationSettings]) -> AnalysedRun[AdaptationSettings]:
    settings, count = analysed.settings, analysed.settings.tuning_tasks
    tuning = analysed.for_tuning("validation" if settings.episodes else "train")
    if not count and (settings.episodes or not settings.step_scales):
        count = min(len(tasks_of(tuning)), _MOST_TASKS_IN_A_SEARCH)
    return tuning.with_settings(n_tasks=count) if count else tuning


def compute(analysed: AnalysedRun[AdaptationSettings], workers: Workers) -> Tables:
    analysed = _without_copies(analysed)
    if analysed.config.has_memory:
        curves = _curves(analysed, workers)
        return {"adaptation": curves, "trial": trial.table(analysed, tasks_of(analysed), workers)}
    if analysed.settings.episodes:
        return _best_spent(analysed, workers)
    if not (rounds := _rounds(analysed)):
        return {"adaptation": _curves(analysed, workers)}
    tuning, score, best = _tuning(analysed), _criterion(analysed), 1.0
    tried: list[float] = []
    rows: list[Row] = []
    for factors in rounds:
        tried += (scales := [best * factor for factor in factors])
        if not (rows := rows + _sweep(tuning, scales, workers)):
            raise NumericalError("every one of step_scales made the policy non-finite")
        sweep = tuning.table([rows]).sort_values(["step_scale", "task"], ignore_index=True)
        best = best_scale(sweep, score, analysed.declared)
    for doubt in doubts(sweep, tried, score, analysed.declared):
        warnings.warn(f"the best step scale, {best:.3g}, {doubt}", RunWarning, stacklevel=1)
    sweep["chosen"] = sweep["step_scale"] == best
    return {
        "adaptation": _curves(analysed.with_settings(step_scale=best), workers),
        "step_scale": sweep,
    }


def _best_spent(analysed: AnalysedRun[AdaptationSettings], workers: Workers) -> Tables:
    held_out, tasks = _tuning(analysed), tasks_of(analysed)
    way, tried = budget.choose(held_out, tasks_of(held_out), _criterion(analysed), workers)
    job = partial(budget.scored_after, way=way)
    after = analysed.table(budget.taking(analysed, way).for_each_group(job, tasks, workers))
    before = _curves(analysed.with_settings(adapt_steps=0), workers).assign(**way._asdict())
    table = analysed.table(each.to_dict("records") for each in (before, after.assign(step=1)))
    # A study files rows by `split`, and these belong with the result that they chose for.
    tried = tried.assign(tried_on=held_out.split, split=analysed.split)
    return {"adaptation": table.sort_values(["task", "step"], ignore_index=True), "budget": tried}


def _curves(analysed: AnalysedRun[AdaptationSettings], workers: Workers) -> pd.DataFrame:
    table = analysed.table(analysed.for_each_group(_score_steps, tasks_of(analysed), workers))
    table["step_scale"] = analysed.settings.step_scale
    return table.sort_values(["task", "step"], ignore_index=True)


def _score_steps(analysed: AnalysedRun[AdaptationSettings], group: TaskGroup) -> list[Row]:
    start = group.start(analysed.params)
    path = [start, *(step.params for step in analysed.adapting(group, start))]
    return [
        row
        for step, params in enumerate(path)
        for row in _scored(analysed, group, params, step=step)
    ]


def _sweep(
    tuning: AnalysedRun[AdaptationSettings], scales: list[float], workers: Workers
) -> list[Row]:
    """One step at each scale, but for those that blew the policy up in any task."""
    job, tasks = partial(_score_scales, scales=scales), tasks_of(tuning)
    rows = [row for part in tuning.for_each_group(job, tasks, workers) for row in part]
    scored = Counter(row["step_scale"] for row in rows)
    return [row for row in rows if scored[row["step_scale"]] == len(tasks)]


def _score_scales(
    analysed: AnalysedRun[AdaptationSettings], group: TaskGroup, scales: list[float]
) -> list[Row]:
    step_at, rows = analysed.first_step(group, group.start(analysed.params)), []
    for scale in scales:
        with suppress(NumericalError):  # A scale that blows the policy up is not the best.
            rows += _scored(analysed, group, step_at(scale), step=1, step_scale=scale)
    return rows


def _scored(
    analysed: AnalysedRun[AdaptationSettings], group: TaskGroup, params: Params, **labels: float
) -> list[Row]:
    return instruments.task_rows(group, analysed.scores(group, params), **labels)


def _procedure(record: Record) -> str:
    if record.get("episodes") and not record.get("trial_episodes"):
        return budget.procedure(record)
    if not (scales := record.get("step_scales")):
        return adapted_and_scored(record)
    tried = "a search" if scales == _SEARCHED else ", ".join(f"{scale:g}" for scale in scales)
    tuning = f"the best of {tried} on training tasks, by {record['tune_on']}"
    return f"{adapted_and_scored(record)} Each run's steps were scaled by {tuning}."


ANALYSIS = Analysis(
    settings=AdaptationSettings,
    tables=("adaptation", "step_scale", "trial", "budget"),
    plan=plan,
    compute=compute,
    lines=summaries.lines,
    figures=figures.FIGURES | trial.FIGURES,
    summaries=summaries.SUMMARIES | trial.SUMMARIES | budget.SUMMARIES,
    prepare=experience.prepare,
    shown_tables=(experience.BY_EPISODES,),
    questions=findings.QUESTIONS,
    procedure=_procedure,
    tuning=validation.TUNING,
)
