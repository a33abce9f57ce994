"""Learning one task of a sequence by PPO."""

import math
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import torch

from maml_analysis.envs.episodes import Episodes
from maml_analysis.errors import NumericalError
from maml_analysis.learning.adam import adam, clipped
from maml_analysis.learning.batch import Batch
from maml_analysis.learning.critic import Critic, CriticState
from maml_analysis.learning.distributions import Gaussian
from maml_analysis.learning.experience import Experience
from maml_analysis.learning.learners import Learner, Stream, Update, states_of
from maml_analysis.learning.meta_objective import MetaObjective
from maml_analysis.learning.method import Method
from maml_analysis.learning.outer import PpoOuterStep
from maml_analysis.learning.parameters import (
    Params,
    as_one_task,
    flatten,
    unflatten,
)
from maml_analysis.learning.plateau import has_come_far, is_on_a_plateau
from maml_analysis.learning.remedies.applying import Applied
from maml_analysis.learning.remedies.remedy import GradientStep
from maml_analysis.learning.sampling import Rollout, TaskGroup
from maml_analysis.learning.trajectories import Trajectories
from maml_analysis.workers.pool import Workers

_MOST_EPISODES, _REPLAYS = 2000, 2
_LEAST_PATIENCE = 10
"""In updates. Fewer cannot show a plateau."""
_LAST_TRY = 0.75
"""The share of a task after which too little is left for another try."""


class Trainee(NamedTuple):
    """All that passes from one update to the next."""

    params: Params
    critic: CriticState
    remedy: Applied
    moments: Params


@dataclass
class Budget:
    """Episodes may end early, so their count follows their length in the last update."""

    steps: int
    updates: int
    length: float
    spent: int = 0

    def episodes(self, number: int) -> int:
        """For the update with this number, from 1."""
        wanted = self.steps * number / self.updates - self.spent
        return min(max(round(wanted / self.length), 1), _MOST_EPISODES)

    def spend(self, episodes: Episodes) -> None:
        self.spent += int(episodes.mask.sum())
        self.length = episodes.mean_length().item()


@dataclass(frozen=True)
class PpoLearner(Learner):
    """`steps` environment steps of PPO. Adam starts afresh for each task."""

    method: Method
    """Its outer step holds PPO's settings, and its critic has one output."""
    steps: int
    batch_steps: int
    noise_correlation: float = 0.0
    """Of the actions' noise, from step to step. The loss treats the steps as independent."""
    critic_first: bool = False
    """Whether the critic learns from a batch before it judges it, and not after."""
    patience: int = 0
    """After so many steps on a plateau, it tries again. 0 is never."""
    new_head: Params = field(default_factory=dict)
    """What it tries again with, where each task has its own."""
    reset_moments: bool = True
    """Whether Adam forgets the weights of a unit that a remedy renews."""

    @property
    def updates(self) -> int:
        return max(1, round(self.steps / self.batch_steps))

    def learn(
        self, task: TaskGroup, params: Params, critic: CriticState, remedy: Applied, stream: Stream
    ) -> Iterator[Update]:
        trainee = Trainee(self.exploring(params), critic, remedy, {})
        return self.go_on(task, trainee, self.budget(task), stream, 1)

    def budget(self, task: TaskGroup) -> Budget:
        return Budget(self.steps, self.updates, float(task.family.max_path_length))

    def go_on(
        self, task: TaskGroup, trainee: Trainee, budget: Budget, stream: Stream, first: int
    ) -> Iterator[Update]:
        """From the update with the number `first` to the last."""
        window = self.patience and max(round(self.patience / self.batch_steps), _LEAST_PATIENCE)
        recent: deque[dict[str, np.ndarray]] = deque(maxlen=window)
        scores, of_this_head = task.family.scores, list[dict[str, np.ndarray]]()
        for number in range(first, self.updates + 1):
            is_early = number <= _LAST_TRY * self.updates
            if tries_again := is_early and is_on_a_plateau(recent, scores):
                # A new head might not even get as far as this one in the time that is left.
                renews = bool(self.new_head) and not has_come_far(of_this_head, scores)
                trainee = self._trying_again(trainee, renews)
                of_this_head = [] if renews else of_this_head
                recent.clear()
            episodes, trainee = self.update(task, trainee, budget.episodes(number), stream, number)
            budget.spend(episodes)
            of_this_head.append(episodes.mean_scores(scores))
            recent.append(of_this_head[-1])
            yield Update(episodes, trainee.params, trainee.critic, trainee.remedy, tries_again)

    def _trying_again(self, trainee: Trainee, renews: bool) -> Trainee:
        """A head that other tasks share can only explore more widely."""
        params = trainee.params | (self.new_head if renews else {})
        return trainee._replace(
            params=self.exploring(params, 1 if self.new_head else 2), moments={}
        )

    def exploring(self, params: Params, times: float = 1) -> Params:
        """The actions' noise is raised to at least so many `times` an untrained policy's."""
        name, distribution = self.method.policy.log_std_name, self.method.policy.distribution
        if not isinstance(distribution, Gaussian):
            return params
        return params | {name: params[name].clamp(min=math.log(times * distribution.init_std))}

    def play(self, task: TaskGroup, params: Params, count: int, *stream: int | str) -> Rollout:
        """In millions of steps, a simulator may blow up once. That batch is played anew."""
        exploring = replace(task, noise_correlation=self.noise_correlation)
        for again in range(1, _REPLAYS + 1):
            with suppress(NumericalError):
                return exploring.roll_out(as_one_task(params), count, *stream)
            stream += ("again", again)
        return exploring.roll_out(as_one_task(params), count, *stream)

    def update(
        self, task: TaskGroup, trainee: Trainee, count: int, stream: Stream, number: int
    ) -> tuple[Episodes, Trainee]:
        """Play `count` episodes, and learn from them."""
        rollout = self.play(task, trainee.params, count, "learn", *stream, number)
        (rng,) = task.generators("update", *stream, number)
        batch, critic = self._with_advantages(task, rollout, trainee.critic, rng)
        improved = self._improved(trainee, batch, number / self.updates, rng)
        return rollout.episodes, improved._replace(critic=critic)

    def _with_advantages(
        self, task: TaskGroup, rollout: Rollout, critic: CriticState, rng: np.random.Generator
    ) -> tuple[Batch, CriticState]:
        method, inputs = self.method, self.method.policy.network.inputs
        assert isinstance(method.critic, Critic)
        seen = Trajectories.of(
            rollout.episodes, task.tasks, task.family, inputs, [task.tasks[0].name]
        )
        if self.critic_first:
            # A critic that lags still expects the success that the policy has just begun to lose,
            # and so drives it on. Targets that look further ahead bring it the news sooner.
            further = replace(method.advantages, gae_lambda=(1 + method.advantages.gae_lambda) / 2)
            critic = method.critic.advantages([seen], further, critic, rng)[1]()[0]
        (advantages,), fit = method.critic.advantages([seen], method.advantages, critic, rng)
        if not self.critic_first:
            critic = fit()[0]
        return rollout.batch._replace(advantages=advantages), critic

    def _improved(
        self, trainee: Trainee, batch: Batch, progress: float, rng: np.random.Generator
    ) -> Trainee:
        ppo, (params, _, remedy, moments) = self.method.outer, trainee
        assert isinstance(ppo, PpoOuterStep)
        names, states = self.names(params), states_of(batch)
        objective = MetaObjective(self.method, Experience([batch], []), Workers(1))
        for minibatch in objective.minibatches(ppo.minibatches, ppo.ppo_epochs, rng):
            moving = {name: params[name] for name in names}
            gradient = minibatch(moving)[1]
            own = {} if remedy.is_idle else unflatten(gradient, moving)
            if wanted := remedy.before_step(params, own):
                gradient = flatten(wanted[name] for name in names)
            if extra := remedy.penalty_gradients(params):
                gradient = gradient + flatten(
                    extra.get(k, torch.zeros_like(params[k])) for k in names
                )
            moments, move = adam(moments, clipped(gradient, ppo.max_grad_norm), ppo.outer_lr)
            step = GradientStep(params, states, progress, own)
            params = remedy.after_step(params | objective.moved(moving, move), step)
            if (renewed := remedy.take_renewed(moving)) is not None and self.reset_moments:
                moments |= {k: moments[k].masked_fill(renewed, 0.0) for k in ("mean", "square")}
        if not flatten(params.values()).isfinite().all():
            raise NumericalError(
                "PPO made the parameters non-finite; try a smaller rate or penalty"
            )
        return trainee._replace(params=params, moments=moments)
