"""An inner rate for a network that no preset was tuned for."""

import torch

from maml_analysis.envs.family import Family
from maml_analysis.learning.method import Method
from maml_analysis.learning.parameters import flatten, select
from maml_analysis.seeding import generator

_TASKS = 4
_TOLERATED = 16.0
"""On navigation, networks up to this sensitivity learn at the perceptron's rate."""


def calibrated_rate(rate: float, method: Method, family: Family) -> float:
    """`rate`, lowered in proportion for a network whose outputs a step would move too far."""
    return float(f"{rate * min(1.0, _TOLERATED / max(sensitivity(method, family), 1.0)):.2g}")


@torch.enable_grad()
def sensitivity(method: Method, family: Family) -> float:
    """The mean of ||d output / d adapting parameters||^2 at the first observation of a few tasks.

    A gradient step moves the outputs in proportion to this (the neural tangent kernel's diagonal).
    It is 1 for a bias alone, and over 64 for a linear head on 64 normalised units.
    """
    policy, tasks = method.policy, family.sample_tasks(_TASKS)
    first = torch.from_numpy(family.first_observations(tasks))[:, None]
    params = policy.for_tasks(policy.initial_params(generator(0)), _TASKS)
    moving = {
        k: value.clone().requires_grad_() for k, value in select(params, method.groups).items()
    }
    outputs = policy.network.forward(params | moving, first)[:, 0]
    total = 0.0
    for output in outputs.T[:8] if outputs.requires_grad else ():
        slopes = torch.autograd.grad(
            output.sum(), [*moving.values()], retain_graph=True, materialize_grads=True
        )
        total += flatten(slopes).square().sum().item()
    return total / outputs[:, :8].numel()
