"""A scaling and an inner rate for an environment or a network that no preset was tuned for."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from maml_analysis.envs.family import Family
from maml_analysis.errors import NumericalError
from maml_analysis.learning.method import Method
from maml_analysis.learning.parameters import Params, flatten, select
from maml_analysis.learning.sampling import TaskGroup
from maml_analysis.seeding import generator
from maml_analysis.workers.pool import Workers

_TASKS = 4
_TOLERATED = 16.0
"""On navigation, networks up to this sensitivity learn at the perceptron's rate."""
_FACTORS = (0.1, 0.3, 1.0, 3.0, 10.0)
_ENOUGH = 0.5
"""Of the best gain. Meta-training makes a step stronger, and fails from one that overshoots."""
_SCORED_EPISODES = 5


class Scaling(NamedTuple):
    offset: tuple[float, ...]
    scale: tuple[float, ...]


def measured_scaling(groups: Sequence[TaskGroup], params: Params, workers: Workers) -> Scaling:
    """In episodes of the policy `params`."""
    return scaling_of(
        np.concatenate(workers.run([partial(_states, each, params) for each in groups]))
    )


def scaling_of(seen: np.ndarray) -> Scaling:
    """Each column's mean and 1 / std.

    Flags and one-hots are left alone. A constant becomes at most 1 in size and is not centred,
    since weights on a zero would get no gradient.
    """
    mean, std = seen.mean(axis=0, dtype=float), seen.std(axis=0, dtype=float)
    rounding = np.where((seen == seen.astype(np.float32)).all(axis=0), 1e-7, 1e-14)
    varies = (std > rounding * np.abs(mean)) & ~np.isin(seen, (0, 1)).all(axis=0)
    unit = np.where(varies, std, np.abs(mean).clip(min=1))
    # Rounded, to be read in config.json and to be the same on another machine.
    digits = 2 - np.floor(np.log10(unit)).astype(int)
    offset = map(round, np.where(varies, mean, 0.0).tolist(), digits.tolist())
    return Scaling(tuple(x + 0.0 for x in offset), tuple(float(f"{1 / x:.3g}") for x in unit))


def _states(group: TaskGroup, params: Params) -> np.ndarray:
    episodes = group.explore(group.start(params), 2, "scaling").episodes
    return np.asarray(episodes.observations[episodes.mask])


def searched_factor(
    groups: Sequence[TaskGroup], params: Params, episodes: int, workers: Workers
) -> float | None:
    """The least multiple of the inner step that gets half of the best gain, or None if none gains.

    Every multiple adapts on the same `episodes` and is scored with the same noise.
    """
    gains = np.concatenate(workers.run([partial(_gains, g, params, episodes) for g in groups]))
    mean = gains.mean(axis=0)
    best = int(mean.argmax())
    if len(gains) < 2 or mean[best] <= 2 * gains[:, best].std(ddof=1) / np.sqrt(len(gains)):
        return None
    return _FACTORS[int(np.argmax(mean >= _ENOUGH * mean[best]))]


def _gains(group: TaskGroup, params: Params, episodes: int) -> np.ndarray:
    """[T, factor]. A step that blows the policy up gains nothing."""
    start, scored = group.start(params), min(episodes, _SCORED_EPISODES)
    batch = group.explore(start, episodes, "search").batch
    before = group.explore(start, scored, "searched").episodes.mean_return()
    gains = np.zeros((len(before), len(_FACTORS)))
    for column, factor in enumerate(_FACTORS):
        with suppress(NumericalError):
            adapted = group.method.adapt(start, batch, step_scale=factor)
            gains[:, column] = (
                group.explore(adapted, scored, "searched").episodes.mean_return() - before
            )
    return gains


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
        gradients = torch.autograd.grad(
            output.sum(), [*moving.values()], retain_graph=True, materialize_grads=True
        )
        total += flatten(gradients).square().sum().item()
    return total / outputs[:, :8].numel()
