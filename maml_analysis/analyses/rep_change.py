"""How far each layer's representation moves with each inner step, beside three controls."""

import math
from collections.abc import Iterator, Mapping, Sequence

from maml_analysis.analyses.controls import shuffled_path, shuffled_total, unrelated_network
from maml_analysis.analyses.layers import (
    ProbeStates,
    chosen_layers,
    chosen_measures,
    measured,
    value_columns,
    visited,
)
from maml_analysis.analyses.subject import Row, Subject, Tables, Work, task_rows
from maml_analysis.config.analyses import RepChangeSettings
from maml_analysis.learning.parameters import Params
from maml_analysis.learning.sampling import TaskGroup
from maml_analysis.measures.catalogue import Measure, Value
from maml_analysis.workers import Workers

_Subject = Subject[RepChangeSettings]
_KL = "kl"
TABLES = ("rep_change",)


def plan(subject: _Subject) -> Work:
    chosen_layers(subject), _layer_measures(subject)
    tasks, actors = len(subject.draw_tasks()), 2 if subject.settings.states == "both" else 1
    return Work(
        tasks, tasks * (subject.episodes_to_adapt + actors * subject.settings.eval_episodes)
    )


def analyse(subject: _Subject, workers: Workers) -> Tables:
    return {
        "rep_change": subject.table(subject.for_each_group(_job, subject.draw_tasks(), workers))
    }


def _layer_measures(subject: _Subject) -> list[Measure]:
    settings = subject.settings
    return chosen_measures([each for each in settings.measures if each != _KL], settings.n_states)


def _job(subject: _Subject, group: TaskGroup) -> list[Row]:
    start = group.start(subject.params)
    steps = list(subject.adapting(group, start))
    path = [start, *(step.params for step in steps)]
    shuffled = shuffled_path(group, start, steps)
    networks = {"random_network": unrelated_network(group), "step0": start}
    for step in range(1, len(path)):
        networks[f"step{step}"] = path[step]
        networks[f"previous{step}"] = shuffled[step - 1]
        networks[f"initial{step}"] = shuffled_total(group, path, shuffled, step)
    actors = {"initial": [start], "adapted": [path[-1]], "both": [start, path[-1]]}
    sources = [subject.score(group, params) for params in actors[subject.settings.states]]
    rows = []
    for task, rng in enumerate(group.generators("states")):
        states = ProbeStates.draw(visited(task, *sources), subject.settings.n_states, rng)
        identity = task_rows(group, {})[task]
        rows += [identity | row for row in _task_rows(subject, states, networks, task)]
    return rows


def _comparisons(steps: int) -> Iterator[tuple[Row, str, str]]:
    """Each row's labels, with the names of its reference and of what is compared with it."""
    for step in range(1, steps + 1):
        for against, reference in (("initial", "step0"), ("previous", f"step{step - 1}")):
            conditions = {"adapted": f"step{step}", "shuffled": f"{against}{step}"}
            conditions |= {"random_network": "random_network", "input": "input"}
            for condition, other in conditions.items():
                yield {"step": step, "against": against, "condition": condition}, reference, other


def _task_rows(
    subject: _Subject, states: ProbeStates, networks: Mapping[str, Params], task: int
) -> Iterator[Row]:
    policy, measures, names = subject.policy, _layer_measures(subject), chosen_layers(subject)
    layers = {name: states.layers(policy, params, task) for name, params in networks.items()}
    layers["input"] = dict.fromkeys(names, states.inputs(policy))
    known: dict[tuple[str, str], Sequence[Row]] = {}
    for labels, reference, other in _comparisons(subject.steps):
        if (reference, other) not in known:
            rows = [
                {"layer": name} | row
                for name in names
                for row in measured(
                    measures, layers[reference][name], layers[other][name], other != "input"
                )
            ]
            if _KL in subject.settings.measures:
                value = _kl(subject, states, networks[reference], networks.get(other), task)
                rows.append({"layer": "head", "measure": _KL} | value_columns(value))
            known[reference, other] = rows
        yield from (labels | row for row in known[reference, other])


def _kl(
    subject: _Subject, states: ProbeStates, reference: Params, other: Params | None, task: int
) -> Value:
    """The mean over states of KL(reference || other)."""
    if other is None:
        return Value(math.nan, "distance", "the input is not a policy")
    old, new = (states.outputs(subject.policy, p, task).double() for p in (reference, other))
    return Value(float(subject.policy.distribution.kl(old, new).mean()), "distance")
