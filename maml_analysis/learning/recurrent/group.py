"""A job's tasks, played by a policy with memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from maml_analysis.envs.episodes import Episodes, Simulation
from maml_analysis.errors import NumericalError
from maml_analysis.learning.batch import Batch
from maml_analysis.learning.inner import InnerStep
from maml_analysis.learning.parameters import Params
from maml_analysis.learning.policy import Policy
from maml_analysis.learning.recurrent.lanes import steps_of
from maml_analysis.learning.recurrent.network import VALUE, RecurrentNetwork
from maml_analysis.learning.sampling import Rollout, TaskGroup
from maml_analysis.seeding import derive_seed


class Steps(NamedTuple):
    """What lanes did, with a row [N, ...] for each step of each."""

    lanes: np.ndarray
    clocks: np.ndarray
    """The episode's number times the longest episode, plus the time in it."""
    inputs: np.ndarray
    heads: np.ndarray
    values: np.ndarray
    actions: np.ndarray
    """In the policy's own units."""
    rewards: np.ndarray
    changes: np.ndarray


class Player:
    """The policy as the `Agent` of a family's trials. `noise` is [episode, time, lane, :]."""

    def __init__(self, policy: Policy, params: Params, noise: np.ndarray) -> None:
        assert isinstance(policy.network, RecurrentNetwork)
        tasks, count = len(next(iter(params.values()))), noise.shape[2]
        self.lanes, self.steps = policy.network.lanes(params, count // tasks), list[Steps]()
        self._policy, self._noise, self._episode = policy, noise, 0
        self._numbers = np.arange(count)

    def act(self, observations: np.ndarray) -> np.ndarray:
        lanes, policy = self.lanes, self._policy
        found = lanes.see(observations.reshape(len(self._numbers), -1)[lanes.running])
        self._outputs = found["input"].numpy(), found["head"].numpy(), found[VALUE].numpy()[:, 0]
        noise = self._noise[self._episode, lanes.time, lanes.running]
        self._chosen = chosen = policy.distribution.sample(self._outputs[1], noise)
        if not np.isfinite(self._outputs[1]).all():
            raise NumericalError("the policy's outputs are not finite")
        actions = np.zeros((len(self._numbers), *chosen.shape[1:]), chosen.dtype)
        actions[lanes.running] = chosen
        actions = actions.reshape(*observations.shape[:2], *chosen.shape[1:])
        return policy.action_map(actions) if policy.action_map else actions

    def hear(self, rewards: np.ndarray, running: np.ndarray) -> None:
        own, clock = self.lanes.running, self._episode * self._noise.shape[1] + self.lanes.time
        numbers, earned = self._numbers[own], rewards.flatten()[own]
        changes = self.lanes.hear(self._chosen, earned, running.ravel()[own])
        clocks = np.full(len(numbers), clock)
        self.steps.append(Steps(numbers, clocks, *self._outputs, self._chosen, earned, changes))

    def end_episode(self) -> None:
        self.lanes.end_episode()
        self._episode += 1


@dataclass(frozen=True)
class MemoryRollout(Rollout):
    """Its inputs are the `steps` of `lanes.py`, since an observation alone decides nothing."""

    @cached_property
    def inputs(self) -> np.ndarray:
        return recorded(self.method.policy, self.episodes)

    @cached_property
    def batch(self) -> Batch:
        """It has no advantages, and no gradient is taken on it."""
        steps, mask = (torch.from_numpy(x).flatten(1, 2) for x in (self.inputs, self.episodes.mask))
        actions = torch.from_numpy(self.episodes.actions).flatten(1, 2)
        none = torch.zeros(mask.shape)
        return Batch(steps, actions, none, mask / mask.sum(1, keepdim=True), none, none)


def recorded(policy: Policy, episodes: Episodes) -> np.ndarray:
    """The `steps` [task, episode, time, :]."""
    actions = policy.action_map.inverse(episodes.actions) if policy.action_map else episodes.actions
    return steps_of(episodes.observations, actions, episodes.rewards)


@dataclass(frozen=True)
class MemoryGroup(TaskGroup):
    @property
    def network(self) -> RecurrentNetwork:
        assert isinstance(self.policy.network, RecurrentNetwork)
        return self.policy.network

    def explore(self, params: Params, episodes: int, *stream: int | str) -> Rollout:
        """One episode, since the next would be played from another state."""
        return super().explore(params, 1, *stream)

    def roll_out(
        self,
        params: Params,
        episodes: int,
        *stream: int | str,
        mean_actions: bool = False,
        watch: Callable[[Simulation], None] | None = None,
    ) -> Rollout:
        """Each of the `episodes` is the next one that its task's state could play."""
        (played,), _ = self.trials(params, episodes, 1, stream, mean_actions, watch)
        return MemoryRollout(self.method, played, np.zeros(0))

    def trials(
        self,
        params: Params,
        count: int,
        episodes: int,
        stream: Sequence[int | str],
        mean_actions: bool = False,
        watch: Callable[[Simulation], None] | None = None,
    ) -> tuple[list[Episodes], Player]:
        """`count` trials of each task, from its state. A group with one seed shares it."""
        policy, tasks = self.policy, len(self.tasks) // len(self.seeds)
        shape = (episodes, self.family.max_path_length, tasks * count, policy.network.outputs)
        noise = np.concatenate(
            [policy.distribution.noise(rng, shape) for rng in self.generators(*stream)], axis=2
        )
        noise *= 0 if mean_actions else policy.noise_scale(params)[0]
        player = Player(policy, params, noise)
        seeds = [derive_seed(seed, *stream) for seed in self.seeds]
        return self.family.trials(self.tasks, player, count, episodes, seeds, watch), player

    def for_training(self) -> "MemoryGroup":
        return replace(self, family=self.family.cut_short(self.method.adapt_path_length))


class MemoryStep(InnerStep):
    """The state after one more episode."""

    def step(
        self, policy: Policy, params: Params, batch: Batch, names: Sequence[str], scale: float
    ) -> Params:
        assert isinstance(policy.network, RecurrentNetwork)
        lanes = policy.network.lanes(params)
        lanes.read(batch.observations.numpy(), batch.weights.numpy() > 0)
        return lanes.state

    def describe(self) -> str:
        return "carrying its state from one episode to the next"

    def describe_meta_gradient(self) -> str:
        return "taken back through the whole trial"
