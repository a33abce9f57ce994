"""Each checkpoint against the first and the one before it, with its gain from adapting."""

from functools import partial

from maml_analysis.analyses.layers import (
    ProbeStates,
    chosen_layers,
    chosen_measures,
    measured,
    visited,
)
from maml_analysis.analyses.subject import Row, Subject, Tables, Work, task_rows
from maml_analysis.config.analyses import ThroughTrainingSettings
from maml_analysis.learning.sampling import TaskGroup
from maml_analysis.measures.representation import Representation
from maml_analysis.store.run import state_of
from maml_analysis.workers import Workers

_Subject = Subject[ThroughTrainingSettings]
TABLES = ("through_training", "training_gain")


def plan(subject: _Subject) -> Work:
    settings, tasks = subject.settings, len(subject.draw_tasks())
    chosen_layers(subject), chosen_measures(settings.measures, settings.n_states)
    each = len(_iterations(subject)) * (subject.episodes_to_adapt + 2 * settings.eval_episodes)
    return Work(tasks, tasks * (settings.eval_episodes + each))


def _iterations(subject: _Subject) -> list[int]:
    return [saved for saved in subject.checkpoints if saved <= subject.checkpoint]


def analyse(subject: _Subject, workers: Workers) -> Tables:
    job = partial(_job, iterations=_iterations(subject))
    similarity, gains = zip(
        *subject.for_each_group(job, subject.draw_tasks(), workers), strict=True
    )
    tables = {"through_training": subject.table(similarity), "training_gain": subject.table(gains)}
    # Here a row's checkpoint is the one it measures.
    return {name: table.assign(checkpoint=table["iteration"]) for name, table in tables.items()}


def _job(subject: _Subject, group: TaskGroup, iterations: list[int]) -> tuple[list[Row], list[Row]]:
    policy, measures = subject.policy, chosen_measures(subject.settings.measures)
    last = subject.score(group, group.start(subject.params))
    probes = [
        ProbeStates.draw(visited(task, last), subject.settings.n_states, rng)
        for task, rng in enumerate(group.generators("states"))
    ]
    similarity: list[Row] = []
    gains: list[Row] = []
    references: dict[str, list[dict[str, Representation]]] = {}
    for iteration in iterations:
        start = group.start(state_of(subject.run, iteration).params)
        before, after = (subject.score(group, p) for p in (start, subject.adapted(group, start)))
        scores = {
            "pre_return": before.mean_return(),
            "post_return": after.mean_return(),
            "gain": after.mean_return() - before.mean_return(),
            "success_gain": after.success_rate() - before.success_rate(),
        }
        gains += task_rows(group, scores, iteration=iteration)
        now = [states.layers(policy, start, task) for task, states in enumerate(probes)]
        references.setdefault("initial", now)
        for against, then in references.items():
            similarity += [
                labels | {"layer": name} | row
                for task, labels in enumerate(
                    task_rows(group, {}, iteration=iteration, against=against)
                )
                for name in chosen_layers(subject)
                for row in measured(measures, then[task][name], now[task][name])
            ]
        references["previous"] = now
    return similarity, gains
