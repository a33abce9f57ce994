"""Return and success after 0..k inner steps."""

from contextlib import suppress
from dataclasses import replace

import pandas as pd

from maml_analysis.analyses.subject import Row, Subject, Tables, scores_of, task_rows
from maml_analysis.config.analyses import AdaptationSettings
from maml_analysis.errors import InputError, NumericalError
from maml_analysis.learning.sampling import TaskGroup
from maml_analysis.seeding import derive_seed
from maml_analysis.workers import Workers


def analyse(subject: Subject[AdaptationSettings], workers: Workers) -> Tables:
    if subject.settings.metaworld_protocol and not subject.family.costly:
        raise InputError(f"metaworld_protocol does not apply to {subject.family.name}")
    if not subject.settings.step_scales:
        return {"adaptation": _curves(subject, workers)}
    sweep = _sweep(subject, subject.settings.step_scales, workers)
    best = float(sweep.groupby("step_scale")["return"].mean().idxmax())
    sweep["chosen"] = sweep["step_scale"] == best
    return {"adaptation": _curves(_with(subject, step_scale=best), workers), "step_scale": sweep}


def _curves(subject: Subject[AdaptationSettings], workers: Workers) -> pd.DataFrame:
    table = subject.table(subject.for_each_group(_score_steps, subject.draw_tasks(40), workers))
    table["step_scale"] = subject.settings.step_scale
    return table.sort_values(["task", "step"], ignore_index=True)


def _score_steps(subject: Subject[AdaptationSettings], group: TaskGroup) -> list[Row]:
    start = group.start(subject.params)
    path = [start, *(step.params for step in subject.adapting(group, start))]
    rows = []
    for step, params in enumerate(path):
        episodes = subject.score(group, params)
        values = scores_of(episodes) | {"episode_length": episodes.mean_length()}
        rows += task_rows(group, values, step=step)
    return rows


def _sweep(
    subject: Subject[AdaptationSettings], scales: tuple[float, ...], workers: Workers
) -> pd.DataFrame:
    """One step at each scale, on training tasks that are not the ones reported."""
    seed = derive_seed(subject.settings.seed, "tuning")
    classes = subject.settings.classes if subject.split == "train" else None
    tuning = _with(subject, split="train", classes=classes, seed=seed, adapt_steps=1)
    tables = []
    for scale in dict.fromkeys(scales):
        with suppress(NumericalError):  # A scale that blows the policy up is not the best.
            tables.append(_curves(_with(tuning, step_scale=scale), workers).query("step == 1"))
    if not tables:
        raise NumericalError("every one of step_scales made the policy non-finite")
    return pd.concat(tables, ignore_index=True)


def _with(subject: Subject[AdaptationSettings], **changes: object) -> Subject[AdaptationSettings]:
    return replace(subject, settings=subject.settings.model_copy(update=changes))
