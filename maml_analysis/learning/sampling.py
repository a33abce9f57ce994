"""Rolling out a policy on a job's tasks, each with its own parameters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from maml_analysis.envs.episodes import Episodes, Simulation
from maml_analysis.envs.family import Family
from maml_analysis.envs.tasks import Task
from maml_analysis.errors import NumericalError
from maml_analysis.learning.batch import Batch, make_batch
from maml_analysis.learning.distributions import correlated
from maml_analysis.learning.method import Method
from maml_analysis.learning.parameters import Params
from maml_analysis.learning.policy import Policy
from maml_analysis.seeding import derive_seed, generator


@dataclass(frozen=True)
class Rollout:
    method: Method
    episodes: Episodes
    behaviour: np.ndarray

    @property
    def inputs(self) -> np.ndarray:
        """[task, episode, time, :]: what the network read."""
        return self.episodes.observations

    def visited(self, task: int = 0) -> np.ndarray:
        """[sample, :]: all the inputs of one task."""
        return np.asarray(self.inputs[task][self.episodes.mask[task]])

    @cached_property
    def batch(self) -> Batch:
        policy, episodes = self.method.policy, self.episodes
        if policy.action_map:
            episodes = replace(episodes, actions=policy.action_map.inverse(episodes.actions))
        inputs = policy.network.inputs
        states = None if inputs.is_plain else inputs.in_numpy()(episodes.observations)
        return make_batch(
            episodes,
            self.behaviour,
            policy.distribution,
            self.method.advantages,
            states,
            inputs.dtype,
        )


@dataclass(frozen=True)
class TaskGroup:
    """The tasks of one job. Each has its own seed, from which all its randomness derives."""

    method: Method
    family: Family
    tasks: Sequence[Task]
    seeds: Sequence[int]
    first: int = 0
    """The first task's number among all the jobs' tasks."""
    noise_correlation: float = 0.0
    """Of continuous actions' noise, from one step to the next."""
    world: tuple[int, ...] = ()
    """Another gives the environment other luck, under the same noise of the actions."""

    @property
    def policy(self) -> Policy:
        return self.method.policy

    def start(self, params: Params) -> Params:
        return self.policy.for_tasks(params, len(self.tasks))

    def generators(self, *stream: int | str) -> list[np.random.Generator]:
        return [generator(seed, *stream) for seed in self.seeds]

    def support(self, params: Params, episodes: int, *stream: int | str) -> Batch:
        """What an inner step learns from."""
        return self.explore(params, episodes, *stream).batch

    def explore(self, params: Params, episodes: int, *stream: int | str) -> Rollout:
        """Episodes to learn from, which end at the method's `adapt_path_length`."""
        family = self.family.cut_short(self.method.adapt_path_length)
        return replace(self, family=family).roll_out(params, episodes, "adapt", *stream)

    def roll_out(
        self,
        params: Params,
        episodes: int,
        *stream: int | str,
        mean_actions: bool = False,
        watch: Callable[[Simulation], None] | None = None,
    ) -> Rollout:
        """Episodes under task parameters [T, ...]. Equal `stream` names give equal noise."""
        policy, distribution = self.policy, self.policy.distribution
        horizon = self.family.max_path_length
        shape = (horizon, episodes, policy.network.outputs)
        noise = np.stack([distribution.noise(rng, shape) for rng in self.generators(*stream)], 1)
        if self.noise_correlation:
            noise = correlated(noise, self.noise_correlation)
        actor = policy.network.actor(params)
        heads: list[np.ndarray] = []

        def act(observations: np.ndarray) -> np.ndarray:
            heads.append(actor(observations))
            actions = distribution.sample(heads[-1], noise[len(heads) - 1])
            return policy.action_map(actions) if policy.action_map else actions

        seeds = [derive_seed(seed, *stream, *self.world) for seed in self.seeds]
        with np.errstate(over="ignore", invalid="ignore"):
            noise[:] *= 0 if mean_actions else policy.noise_scale(params)
            rolled = self.family.rollout(self.tasks, act, episodes, seeds, watch)
        head = torch.from_numpy(np.stack(heads + heads[-1:] * (horizon - len(heads)), axis=2))
        outputs = policy.outputs_from(params, head.flatten(1, 2))
        behaviour = outputs.unflatten(1, (episodes, horizon)).numpy()
        if not np.isfinite(behaviour).all():
            raise NumericalError("the policy's outputs are not finite; try a smaller inner step")
        return Rollout(self.method, rolled, behaviour)
