"""Every layer of one meta-policy against every layer of another, on states that both visit."""

from dataclasses import replace
from functools import partial

from maml_analysis.analyses.controls import unrelated_network
from maml_analysis.analyses.layers import (
    ProbeStates,
    chosen_layers,
    chosen_measures,
    measured,
    visited,
)
from maml_analysis.analyses.subject import Row, Snapshot, Subject, Tables, Work, task_rows
from maml_analysis.config.analyses import BetweenRunsSettings
from maml_analysis.learning.parameters import Params
from maml_analysis.learning.policy import Policy
from maml_analysis.learning.sampling import TaskGroup
from maml_analysis.store.checkpoints import parameters_digest
from maml_analysis.workers import Workers

_Subject = Subject[BetweenRunsSettings]
TABLES = ("between_runs",)


def plan(subject: _Subject) -> Work:
    settings, other = subject.settings, _other(subject)
    chosen_layers(subject), chosen_measures(settings.measures, settings.n_states)
    of_adapting = "adapt_steps", "adapt_batch_size", "step_scale", "halve_rate"
    settings.warn_if_given(of_adapting, "between_runs, which does not adapt")
    policy = Policy.for_family(other.run.config, subject.family)
    policy.check_fit(other.params, other.run.path, subject.family.name)
    tasks = len(subject.draw_tasks())
    inputs = {
        "other_checkpoint": other.iteration,
        "other_parameters": parameters_digest(other.params),
    }
    return Work(tasks, tasks * 2 * settings.eval_episodes, inputs)


def _other(subject: _Subject) -> Snapshot:
    return subject.snapshots(
        subject.settings.other or subject.run, subject.settings.other_checkpoint
    )


def analyse(subject: _Subject, workers: Workers) -> Tables:
    other = _other(subject)
    policy = Policy.for_family(other.run.config, subject.family)
    job = partial(_job, policy=policy, params=other.params)
    table = subject.table(subject.for_each_group(job, subject.draw_tasks(), workers))
    name = other.run.path.resolve().name
    return {"between_runs": table.assign(other=name, other_checkpoint=other.iteration)}


def _job(subject: _Subject, group: TaskGroup, policy: Policy, params: Params) -> list[Row]:
    measures, other_group = (
        chosen_measures(subject.settings.measures),
        replace(group, policy=policy),
    )
    ours, theirs = group.start(subject.params), other_group.start(params)
    sources = subject.score(group, ours), subject.score(other_group, theirs)
    networks = {"other": theirs, "random_network": unrelated_network(other_group)}
    rows = []
    for task, rng in enumerate(group.generators("states")):
        states = ProbeStates.draw(visited(task, *sources), subject.settings.n_states, rng)
        own = states.layers(subject.policy, ours, task)
        for condition, network in networks.items():
            labels = task_rows(group, {}, condition=condition)[task]
            rows += [
                labels | {"layer": name, "other_layer": other_name} | row
                for other_name, other in states.layers(policy, network, task).items()
                for name in chosen_layers(subject)
                for row in measured(measures, own[name], other, name == other_name)
            ]
    return rows
