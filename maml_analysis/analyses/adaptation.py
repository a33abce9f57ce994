"""Return and success after 0..k inner steps."""

import warnings
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import partial

import pandas as pd

from maml_analysis.analyses.subject import Row, Subject, Tables, Work, scores_of, task_rows
from maml_analysis.config.analyses import AdaptationSettings
from maml_analysis.errors import InputError, NumericalError, RunWarning
from maml_analysis.learning.inner import adapt
from maml_analysis.learning.parameters import Params
from maml_analysis.learning.sampling import TaskGroup
from maml_analysis.seeding import derive_seed
from maml_analysis.workers import Workers

TABLES = ("adaptation", "step_scale")


def plan(subject: Subject[AdaptationSettings]) -> Work:
    settings, tasks = subject.settings, len(subject.draw_tasks(40))
    if settings.metaworld_protocol and not subject.family.is_metaworld:
        raise InputError(f"metaworld_protocol does not apply to {subject.family.name}")
    episodes = tasks * (subject.episodes_to_adapt + (subject.steps + 1) * settings.eval_episodes)
    if settings.step_scales:
        settings.warn_if_given(["step_scale"], "a sweep over step_scales")
        each = subject.adapt_episodes + len(set(settings.step_scales)) * settings.eval_episodes
        episodes += len(_tuning(subject).draw_tasks(40)) * each
    return Work(tasks, episodes)


def analyse(subject: Subject[AdaptationSettings], workers: Workers) -> Tables:
    if not subject.settings.step_scales:
        return {"adaptation": _curves(subject, workers)}
    sweep = _sweep(subject, subject.settings.step_scales, workers)
    best = float(sweep.groupby("step_scale")["return"].mean().idxmax())
    if best == max(subject.settings.step_scales) and len(set(subject.settings.step_scales)) > 1:
        message = f"the best step scale, {best:g}, is the largest tried; try larger ones too"
        warnings.warn(message, RunWarning, stacklevel=1)
    sweep["chosen"] = sweep["step_scale"] == best
    return {"adaptation": _curves(_with(subject, step_scale=best), workers), "step_scale": sweep}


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


def _tuning(subject: Subject[AdaptationSettings]) -> Subject[AdaptationSettings]:
    """On training tasks, drawn independently of those that are reported."""
    seed = derive_seed(subject.settings.seed, "tuning")
    classes = subject.settings.classes if subject.split == "train" else None
    return _with(subject, split="train", classes=classes, seed=seed)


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
            params = adapt(subject.policy, start, batch, step_scale=scale)
            rows += _scored(subject, group, params, step=1, step_scale=scale)
    return rows


def _scored(
    subject: Subject[AdaptationSettings], group: TaskGroup, params: Params, **labels: float
) -> list[Row]:
    episodes = subject.score(group, params)
    values = scores_of(episodes) | {"episode_length": episodes.mean_length()}
    return task_rows(group, values, **labels)


def _with(subject: Subject[AdaptationSettings], **changes: object) -> Subject[AdaptationSettings]:
    return replace(subject, settings=subject.settings.model_copy(update=changes))
