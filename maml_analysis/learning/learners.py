"""How one task of a sequence is learned: by a run's inner steps, or by PPO.

Both minimise the task's policy loss plus `penalty` times a remedy's loss. Parameters are one
learner's, without a task axis.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from maml_analysis.envs.episodes import Episodes
from maml_analysis.errors import NumericalError
from maml_analysis.learning.adam import adam, clipped
from maml_analysis.learning.batch import Batch
from maml_analysis.learning.critic import Critic, CriticState
from maml_analysis.learning.distributions import Gaussian
from maml_analysis.learning.experience import Experience
from maml_analysis.learning.inner import policy_gradients
from maml_analysis.learning.meta_objective import MetaObjective
from maml_analysis.learning.method import Method
from maml_analysis.learning.outer import PpoOuterStep
from maml_analysis.learning.parameters import Params, as_one_task, flatten, of_one_task, select
from maml_analysis.learning.remedies.remedy import GradientStep, Remedy
from maml_analysis.learning.sampling import Rollout, TaskGroup
from maml_analysis.learning.trajectories import Trajectories
from maml_analysis.workers.pool import Workers

Stream = Sequence[int | str]
_MOST_EPISODES = 2000


class Update(NamedTuple):
    episodes: Episodes
    """Those that it learned from, played by the parameters before it."""
    params: Params
    critic: CriticState


class Learner(ABC):
    method: Method

    @property
    @abstractmethod
    def updates(self) -> int:
        """For each task."""

    @abstractmethod
    def learn(
        self, task: TaskGroup, params: Params, critic: CriticState, remedy: Remedy, stream: Stream
    ) -> Iterator[Update]: ...

    def names(self, params: Params) -> tuple[str, ...]:
        """The parameters that learn."""
        return tuple(select(params, self.method.groups))


@dataclass(frozen=True)
class InnerLearner(Learner):
    """The method's own inner steps, one for each of `scales`."""

    method: Method
    scales: Sequence[float]
    episodes: int

    @property
    def updates(self) -> int:
        return len(self.scales)

    def learn(
        self, task: TaskGroup, params: Params, critic: CriticState, remedy: Remedy, stream: Stream
    ) -> Iterator[Update]:
        for number, scale in enumerate(self.scales):
            rollout = task.explore(as_one_task(params), self.episodes, number, *stream)
            before, batch = params, rollout.batch
            params = of_one_task(self.method.adapt(as_one_task(before), batch, step_scale=scale))
            if remedy.gradients(params) is not None:
                params = remedy.pulled(params, self.rates(before, params, batch, remedy.names))
            step = GradientStep(before, _states(batch), (number + 1) / self.updates)
            params = remedy.after_step(params, step)
            yield Update(rollout.episodes, params, critic)

    def rates(
        self, before: Params, after: Params, batch: Batch, names: Sequence[str]
    ) -> dict[str, float]:
        """For each tensor, the step's length over the policy gradient's.

        That is a plain step's own rate. It lets a penalty weigh the same against any other step.
        """
        gradients = policy_gradients(self.method.policy, as_one_task(before), batch, names)
        ratios = {k: (after[k] - before[k]).norm() / gradients[k].norm() for k in names}
        return {name: ratio.nan_to_num(0.0, 0.0).item() for name, ratio in ratios.items()}


@dataclass(frozen=True)
class PpoLearner(Learner):
    """`steps` environment steps of PPO. Adam starts afresh for each task."""

    method: Method
    """Its outer step holds PPO's settings, and its critic has one output."""
    steps: int
    batch_steps: int

    @property
    def updates(self) -> int:
        return max(1, round(self.steps / self.batch_steps))

    def learn(
        self, task: TaskGroup, params: Params, critic: CriticState, remedy: Remedy, stream: Stream
    ) -> Iterator[Update]:
        params, moments = self._exploring(params), Params()
        done, length = 0, float(task.family.max_path_length)
        for number in range(1, self.updates + 1):
            # Episodes may end early, so their count follows their length in the last update.
            wanted = self.steps * number / self.updates - done
            count = min(max(round(wanted / length), 1), _MOST_EPISODES)
            rollout = task.roll_out(as_one_task(params), count, "learn", *stream, number)
            done += int(rollout.episodes.mask.sum())
            length = rollout.episodes.mean_length().item()
            (rng,) = task.generators("update", *stream, number)
            batch, critic = self._with_advantages(task, rollout, critic, rng)
            step = GradientStep(params, _states(batch), number / self.updates)
            params, moments = self._improved(step, moments, batch, remedy, rng)
            yield Update(rollout.episodes, params, critic)

    def _exploring(self, params: Params) -> Params:
        """The actions' noise is raised to at least an untrained policy's."""
        name, distribution = self.method.policy.log_std_name, self.method.policy.distribution
        if not isinstance(distribution, Gaussian):
            return params
        return params | {name: params[name].clamp(min=math.log(distribution.init_std))}

    def _with_advantages(
        self, task: TaskGroup, rollout: Rollout, critic: CriticState, rng: np.random.Generator
    ) -> tuple[Batch, CriticState]:
        method, inputs = self.method, self.method.policy.network.inputs
        assert isinstance(method.critic, Critic)
        seen = Trajectories.of(
            rollout.episodes, task.tasks, task.family, inputs, [task.tasks[0].name]
        )
        (advantages,), fit = method.critic.advantages([seen], method.advantages, critic, rng)
        return rollout.batch._replace(advantages=advantages), fit()[0]

    def _improved(
        self,
        step: GradientStep,
        moments: Params,
        batch: Batch,
        remedy: Remedy,
        rng: np.random.Generator,
    ) -> tuple[Params, Params]:
        ppo, params, names = self.method.outer, step.before, self.names(step.before)
        assert isinstance(ppo, PpoOuterStep)
        objective = MetaObjective(self.method, Experience([batch], []), Workers(1))
        for minibatch in objective.minibatches(ppo.minibatches, ppo.ppo_epochs, rng):
            moving = {name: params[name] for name in names}
            gradient = minibatch(moving)[1]
            if extra := remedy.gradients(params):
                gradient += flatten(extra.get(k, torch.zeros_like(params[k])) for k in names)
            moments, move = adam(moments, clipped(gradient, ppo.max_grad_norm), ppo.outer_lr)
            moved = params | objective.moved(moving, move)
            params = remedy.after_step(moved, step._replace(before=params))
        if not flatten(params.values()).isfinite().all():
            raise NumericalError(
                "PPO made the parameters non-finite; try a smaller rate or penalty"
            )
        return params, moments


def _states(batch: Batch) -> Tensor:
    return batch.observations[batch.weights > 0]
