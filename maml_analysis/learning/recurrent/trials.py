"""One iteration's trials: playing them, their advantages, and minibatches of whole ones."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from maml_analysis.envs.family import Family
from maml_analysis.envs.tasks import Task
from maml_analysis.learning.advantages import Advantages, discounted_sum, generalized_advantages
from maml_analysis.learning.batch import Batch
from maml_analysis.learning.method import Method
from maml_analysis.learning.parameters import Params, as_one_task
from maml_analysis.learning.recurrent.group import MemoryGroup, Steps
from maml_analysis.learning.recurrent.lanes import HIDDEN
from maml_analysis.scores import improvement
from maml_analysis.seeding import derive_seed
from maml_analysis.workers.pool import Workers

_FEWEST_IN_A_JOB = 32
"""Fewer lanes would wait on the network, and not on the simulator."""


class Trials(NamedTuple):
    """Whole trials, as one task's `batch` [1, N, ...] of the network's inputs."""

    batch: Batch
    targets: Tensor
    """[N]: of the value, in its own units."""
    value_weight: float
    rows: np.ndarray
    """[time, trial]: each step's place in the batch, or -1 after the trial's end."""

    @property
    def sizes(self) -> list[int]:
        return list((self.rows >= 0).sum(axis=1).tolist())

    def packed(self, trials: np.ndarray) -> Self:
        """Only these, with their steps in the order that `cells.py` describes."""
        lengths = (self.rows[:, trials] >= 0).sum(axis=0)
        rows = self.rows[: lengths.max(), trials[np.argsort(-lengths, kind="stable")]]
        is_step = rows >= 0
        chosen = torch.from_numpy(rows[is_step]).to(self.targets.device)
        batch = self.batch.map(lambda field: field[0].index_select(0, chosen)[None])
        rows[is_step] = np.arange(len(chosen))
        batch = batch._replace(weights=torch.full_like(batch.weights, 1 / len(chosen)))
        return type(self)(batch, self.targets[chosen], self.value_weight, rows)

    def minibatches(self, count: int, epochs: int, rng: np.random.Generator) -> Iterator[Self]:
        trials = self.rows.shape[1]
        for _ in range(epochs):
            yield from map(self.packed, np.array_split(rng.permutation(trials), min(count, trials)))

    def to(self, device: str) -> Self:
        batch = self.batch.map(lambda field: field.to(device))
        return self._replace(batch=batch, targets=self.targets.to(device))


class Played(NamedTuple):
    steps: Steps
    scores: dict[str, np.ndarray]
    """One value for each task: `pre_` is a trial's first episode, and `post_` its last."""


def play(
    method: Method,
    family: Family,
    tasks: Sequence[Task],
    params: Params,
    count: int,
    seed: int,
    workers: Workers,
) -> Played:
    """`count` trials of each task, each from an empty state, in jobs on the workers."""
    size = math.ceil(max(family.episodes_per_job, _FEWEST_IN_A_JOB) / count)
    size = math.ceil(len(tasks) / math.ceil(len(tasks) / size))
    groups = [
        MemoryGroup(method, family, tasks[k : k + size], [derive_seed(seed, k)], k).for_training()
        for k in range(0, len(tasks), size)
    ]
    parts = workers.run([partial(_job, group, params, count) for group in groups])
    return Played(
        _joined([part.steps for part in parts]),
        {k: np.concatenate([part.scores[k] for part in parts]) for k in parts[0].scores},
    )


def _joined(parts: Sequence[Steps]) -> Steps:
    return Steps._make(map(np.concatenate, zip(*parts, strict=True))) if parts[1:] else parts[0]


def _job(group: MemoryGroup, params: Params, count: int) -> Played:
    played, player = group.trials(
        group.start(params), count, group.network.trial_episodes, ["trial"]
    )
    declared, steps = group.family.scores, _joined(player.steps)
    before, after = (played[end].mean_scores(declared) for end in (0, -1))
    scores = {
        **{f"pre_{name}": values for name, values in before.items()},
        **{f"post_{name}": values for name, values in after.items()},
        "gain": improvement(declared.first, before, after),
        "episode_length": played[-1].mean_length(),
        "inner_step_size": player.lanes.state[HIDDEN].norm(dim=1).view(-1, count).mean(1).numpy(),
        "trial_return": np.bincount(steps.lanes // count, steps.rewards) / count,
    }
    return Played(steps._replace(lanes=steps.lanes + group.first * count), scores)


def for_update(method: Method, params: Params, steps: Steps) -> Trials:
    """`params` are those that played the `steps`."""
    order, lengths = np.argsort(steps.lanes, kind="stable"), np.bincount(steps.lanes)
    mask = np.arange(lengths.max()) < lengths[:, None]
    rows = np.full(mask.shape, -1)
    rows[mask] = order
    advantages, targets, value_weight = estimated(method.advantages, steps, rows)
    policy = method.policy
    inputs, heads, actions = (
        torch.from_numpy(x)[None] for x in (steps.inputs, steps.heads, steps.actions)
    )
    outputs = policy.outputs_from(as_one_task(params), heads)
    weights = torch.full((1, len(order)), 1 / len(order))
    log_probs = policy.distribution.log_prob(outputs, actions)
    batch = Batch(
        inputs, actions, torch.from_numpy(advantages).float()[None], weights, outputs, log_probs
    )
    return Trials(batch, torch.from_numpy(targets).float(), value_weight, rows.T)


def estimated(
    estimator: Advantages, steps: Steps, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Standardised advantages [N], the value's targets [N], and the weight of its squared error.

    A trial is one episode to GAE. A value is the batch's mean return at that point of the trial,
    plus the network's output in deviations of the returns about those means. So the network need
    learn neither the rewards' units nor how much of the trial is left. `rows` are [trial, time].
    """
    mask = rows >= 0

    def by_trial(values: np.ndarray) -> np.ndarray:
        return np.where(mask, values[rows], 0.0)

    def by_step(table: np.ndarray) -> np.ndarray:
        values = np.empty(len(steps.rewards))
        values[rows[mask]] = table[mask]
        return values

    rewards = by_trial(steps.rewards)
    returns = by_step(discounted_sum(rewards, estimator.gamma))
    counts = np.bincount(steps.clocks).clip(min=1)
    means = (np.bincount(steps.clocks, returns) / counts)[steps.clocks]
    unit = (returns - means).std()
    if unit <= 1e-12 * np.abs(returns).max():  # All trials paid alike: what is left is rounding.
        return np.zeros(len(returns)), np.zeros(len(returns)), 1.0
    values = by_trial(means + unit * steps.values)
    raw = by_step(generalized_advantages(rewards, values, estimator.gamma, estimator.gae_lambda))
    # With that weight the value's gradient is as large as the policy's, whatever the horizon.
    return (raw - raw.mean()) / raw.std(), steps.values + raw / unit, float(unit / raw.std())
