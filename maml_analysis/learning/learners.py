"""How one task of a sequence is learned, and the learner that takes a run's inner steps.

All minimise the task's policy loss plus `penalty` times a remedy's loss. Parameters are one
learner's, without a task axis.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from maml_analysis.envs.episodes import Episodes
from maml_analysis.learning.batch import Batch
from maml_analysis.learning.critic import CriticState
from maml_analysis.learning.hill_climb import HillClimb
from maml_analysis.learning.inner import policy_gradients
from maml_analysis.learning.method import Method
from maml_analysis.learning.parameters import Params, as_one_task, of_one_task, select
from maml_analysis.learning.remedies.applying import Applied
from maml_analysis.learning.remedies.remedy import GradientStep
from maml_analysis.learning.sampling import TaskGroup

Stream = Sequence[int | str]


class Update(NamedTuple):
    episodes: Episodes
    """Those that it learned from, played by the parameters before it."""
    params: Params
    critic: CriticState
    remedy: Applied
    """The one that has followed these parameters."""
    is_a_new_try: bool = False


class Learner(ABC):
    method: Method

    @property
    @abstractmethod
    def updates(self) -> int:
        """For each task."""

    @abstractmethod
    def learn(
        self, task: TaskGroup, params: Params, critic: CriticState, remedy: Applied, stream: Stream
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
        self, task: TaskGroup, params: Params, critic: CriticState, remedy: Applied, stream: Stream
    ) -> Iterator[Update]:
        for number, scale in enumerate(self.scales):
            rollout = task.explore(as_one_task(params), self.episodes, number, *stream)
            before, batch = params, rollout.batch
            params = of_one_task(self.method.adapt(as_one_task(before), batch, step_scale=scale))
            if not remedy.is_idle:
                step = GradientStep(before, states_of(batch), (number + 1) / self.updates)
                params = self._remedied(params, step, batch, remedy)
            yield Update(rollout.episodes, params, critic, remedy)

    def _remedied(
        self, params: Params, step: GradientStep, batch: Batch, remedy: Applied
    ) -> Params:
        """An inner step may be any function, so `before_step` gets the way that it went, at the
        gradient's length. For a plain step, that is the gradient."""
        before, names = step.before, self.names(params)
        gradient = of_one_task(
            policy_gradients(self.method.policy, as_one_task(before), batch, names)
        )
        rates = step_rates(before, params, gradient)
        way = {k: (before[k] - params[k]) / (rates[k] or 1.0) for k in names}
        if wanted := remedy.before_step(before, way):
            params = params | {k: params[k] - rates[k] * (wanted[k] - way[k]) for k in names}
        if remedy.penalty_gradients(params) is not None:
            params = remedy.remedy.pulled(params, {k: rates[k] for k in remedy.remedy.names})
        return remedy.after_step(params, step._replace(gradient=gradient))


@dataclass(frozen=True)
class SearchLearner(InnerLearner):
    """Hill-climbing. It has no gradient that a remedy could be weighed against."""

    def learn(
        self, task: TaskGroup, params: Params, critic: CriticState, remedy: Applied, stream: Stream
    ) -> Iterator[Update]:
        inner, names = self.method.inner, self.names(params)
        assert isinstance(inner, HillClimb)
        for number, scale in enumerate(self.scales):
            start = as_one_task(params)
            found = inner.search(task, start, self.episodes, names, scale, number, *stream)
            params = of_one_task(self.method.adapt(start, found, step_scale=scale))
            yield Update(found.episodes, params, critic, remedy)


def step_rates(before: Params, after: Params, gradient: Params) -> dict[str, float]:
    """For each tensor, the step's length over the policy gradient's.

    That is a plain step's own rate. It lets a penalty weigh the same against any other step.
    """
    ratios = {k: (after[k] - before[k]).norm() / own.norm() for k, own in gradient.items()}
    return {name: ratio.nan_to_num(0.0, 0.0).item() for name, ratio in ratios.items()}


def states_of(batch: Batch) -> Tensor:
    return batch.observations[batch.weights > 0]
