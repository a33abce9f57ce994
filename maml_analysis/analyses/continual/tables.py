"""The continual analysis: one pass for each protocol and order, and the metrics of each."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from maml_analysis.analyses.analysis import Work
from maml_analysis.analyses.continual.learner import Pass
from maml_analysis.analyses.continual.sequence import fresh_task, orders, task_sequence
from maml_analysis.analyses.continual.settings import ContinualSettings
from maml_analysis.envs.family import Task
from maml_analysis.instruments.subject import Row, Subject, Tables
from maml_analysis.learning.sampling import TaskGroup
from maml_analysis.measures.continual import continual_metrics
from maml_analysis.seeding import derive_seed
from maml_analysis.workers import Workers

_TABLES = ("matrix", "progress", "recovery", "plasticity", "drift")


def plan(subject: Subject[ContinualSettings]) -> Work:
    settings, sequence = subject.settings, task_sequence(subject)
    if settings.tasks:
        subject.family.check_tasks(sequence)
        settings.warn_if_given(["n_tasks", "goals_per_class"], "a sequence that --tasks lists")
    if settings.remedy == "none":
        settings.warn_if_given(["penalty"], "continual without a remedy")
    n, scored, adapting = len(sequence), settings.eval_episodes, subject.episodes_to_adapt
    episodes = len(set(settings.protocol)) * n * (adapting + (n + subject.steps - 1) * scored)
    if "sequential" in settings.protocol:
        plasticity, recovery = adapting + 2 * scored, subject.episodes_per_step + scored
        episodes += (n + 1) * plasticity + (n - 1) * recovery
    return Work(n, n * scored + episodes * len(orders(subject, n)))


def compute(subject: Subject[ContinualSettings], workers: Workers) -> Tables:
    settings, tasks = subject.settings, task_sequence(subject)

    def alone(task: Task, number: int, stream: str) -> TaskGroup:
        seed = derive_seed(settings.seed, stream, number)
        return TaskGroup(subject.method, subject.family, [task], [seed], number)

    # A repeated task keeps its first number, and with it the noise that it is scored under.
    names = [repr(task) for task in tasks]
    groups = [alone(task, names.index(repr(task)), "episodes") for task in tasks]
    # Every pass begins with the same scores.
    distinct = {group.first: group for group in groups}
    jobs = [partial(subject.score, each, each.start(subject.params)) for each in distinct.values()]
    first_scores = {[*distinct][index]: episodes for index, episodes in workers.as_finished(jobs)}
    passes = [
        Pass(
            subject,
            [groups[index] for index in order],
            [first_scores[groups[index].first] for index in order],
            alone(fresh_task(subject, order_id, tasks), order_id, "fresh"),
            protocol,
            number,
            order_id,
        )
        for protocol in dict.fromkeys(settings.protocol)
        for number, (order_id, order) in enumerate(orders(subject, len(tasks)).items())
    ]
    parts = workers.run(passes)
    tables = {name: subject.table(part.get(name, []) for part in parts) for name in _TABLES}
    tables["matrix"]["trained_task"] = tables["matrix"]["trained_task"].astype("Int64")
    tables["metrics"] = subject.table([_metric_rows(tables["matrix"], settings.normalize)])
    return {
        f"continual_{name}": table.assign(remedy=settings.remedy) for name, table in tables.items()
    }


def _metric_rows(matrix: pd.DataFrame, normalize: bool) -> Iterator[Row]:
    keys = ["protocol", "order", "order_id"]
    for (protocol, *order), rows in matrix.groupby(keys, sort=False):
        scores = {
            score: rows.pivot(index="stage", columns="eval_task", values=score).to_numpy()
            for score in ("return", "success")
        }
        if normalize:
            largest = np.abs(scores["return"]).max(axis=0)
            scores["normalized_return"] = scores["return"] / np.where(largest > 0, largest, 1.0)
        for score, values in scores.items():
            missing = np.isnan(values).all()
            values = np.nan_to_num(values)
            for metric, value in continual_metrics(values[1:], values[0]).items():
                # A learner that is reset has kept nothing that it could forget.
                meaningless = protocol == "reset" and metric.startswith(("forgetting", "dr_rem"))
                labels = dict(zip(keys, (protocol, *order), strict=True))
                labels |= {"score": score, "metric": metric}
                yield labels | {"value": math.nan if missing or meaningless else value}
