"""The controls: a step on shuffled advantages, and an unrelated network."""

from collections.abc import Sequence
from typing import Any

import torch

from maml_analysis.instruments.analysed_run import AnalysedRun, Step
from maml_analysis.learning.parameters import Params, distance, joined, select
from maml_analysis.learning.sampling import TaskGroup


def shuffled_path(
    analysed: AnalysedRun[Any], group: TaskGroup, start: Params, steps: Sequence[Step]
) -> list[Params]:
    """For each real step, where its control leads from the same point, just as far."""
    ends, origin = [], start
    for number, step in enumerate(steps):
        end = analysed.control(group, origin, step, number)
        ends.append(_as_far_as(group, origin, end, step.params))
        origin = step.params
    return ends


def shuffled_total(
    group: TaskGroup, path: Sequence[Params], ends: Sequence[Params], steps: int
) -> Params:
    """The first `steps` shuffled updates added up, as far from the start as the real ones got."""
    total = {
        name: value + sum(ends[k][name] - path[k][name] for k in range(steps))
        for name, value in path[0].items()
    }
    return _as_far_as(group, path[0], total, path[steps])


def unrelated_network(group: TaskGroup) -> Params:
    """A newly initialised network for each task."""
    policy = group.policy
    drawn = [policy.for_tasks(policy.initial_params(rng), 1) for rng in group.generators("random")]
    return joined(drawn)


def _as_far_as(group: TaskGroup, origin: Params, end: Params, real: Params) -> Params:
    """`end`, moved along its line so that each group is as far from `origin` as in `real`."""
    scaled = dict(origin)
    for name in group.method.groups:
        if not (own := select(origin, [name])):  # It is frozen.
            continue
        reached, wanted = distance(own, end), distance(own, real)
        factor = torch.where(reached > 0, wanted / reached, 0.0)
        for key, value in own.items():
            scaled[key] = value + factor.view(-1, *[1] * (value.ndim - 1)) * (end[key] - value)
    return scaled
