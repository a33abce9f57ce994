"""The controls: a step on shuffled advantages, and an unrelated network."""

from collections.abc import Sequence

import torch

from maml_analysis.instruments.analysed_run import Control, Step
from maml_analysis.learning.parameters import Params, distance, joined, select
from maml_analysis.learning.sampling import TaskGroup


def shuffled(group: TaskGroup, start: Params, steps: Sequence[Step]) -> Control:
    """Each step again, from the same point and just as far, on its shuffled experience."""
    path, ends = [start, *(step.params for step in steps)], []
    for number, (origin, step) in enumerate(zip(path, steps, strict=False)):
        batch = step.batch.shuffled(group.generators("shuffle", number))
        end = group.method.adapt(origin, batch, step_scale=step.scale)
        ends.append(_as_far_as(group, origin, end, step.params))
    return Control([_added_up(group, path, ends, k + 1) for k in range(len(steps))], ends)


def _added_up(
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
