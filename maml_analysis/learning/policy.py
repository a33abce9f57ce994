"""The policy: a network and an action distribution."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from maml_analysis.errors import InputError
from maml_analysis.learning.batch import Batch
from maml_analysis.learning.distributions import Distribution, Gaussian
from maml_analysis.learning.networks.network import Network
from maml_analysis.learning.parameters import RATES, Params, group_of, task_gradients

_MIN_LOG_STD = math.log(1e-6)
_NO_REAL_BOUND = 1e9
"""Spaces often say "unbounded" by the largest float."""


class ActionMap(NamedTuple):
    """From the policy's own units, in which the box is -1 to 1, to the environment's."""

    centre: Any
    radius: Any

    @classmethod
    def to_box(cls, low: np.ndarray, high: np.ndarray) -> Self:
        """A dimension that lacks a bound, or has no width, keeps its units."""
        bounded = (np.abs(low) < _NO_REAL_BOUND) & (np.abs(high) < _NO_REAL_BOUND) & (low < high)
        low, high = np.where(bounded, np.array([low, high], dtype=float), [[-1.0], [1.0]])
        return cls((high + low) / 2, (high - low) / 2)

    def __call__(self, actions: Any) -> Any:
        return self.centre + self.radius * actions

    def inverse(self, actions: np.ndarray) -> np.ndarray:
        return np.asarray((actions - self.centre) / self.radius)


@dataclass(frozen=True)
class Policy:
    """It holds no parameters. A Gaussian's log standard deviation is one more, of the head's."""

    network: Network
    distribution: Distribution
    action_map: ActionMap | None = field(default=None, compare=False)
    batch_size: int | None = None
    """Where the network uses a batch's statistics, the samples that are scored together."""

    @property
    def has_std(self) -> bool:
        return isinstance(self.distribution, Gaussian)

    @property
    def log_std_name(self) -> str:
        return f"{self.network.head}.log_std"

    def initial_params(self, rng: np.random.Generator) -> Params:
        params = self.network.initial_params(rng)
        if isinstance(self.distribution, Gaussian):
            log_std = math.log(self.distribution.init_std)
            params[self.log_std_name] = torch.full((self.network.outputs,), log_std)
        return params

    def check_params(self, params: Params, source: object, family: str) -> None:
        """Refuse meta-parameters that are not this policy's, and say why."""
        if misfit := self._misfit(params):
            raise InputError(f"the policy of {source} does not fit {family}: {misfit}")

    def _misfit(self, params: Params) -> str | None:
        found = {k: tuple(v.shape) for k, v in params.items() if group_of(k) != RATES}
        for name, shape in self.network.shapes.items():
            if (given := found.pop(name, None)) != shape:
                return f"{name} is {'missing' if given is None else given}, where {shape} is needed"
        if (found.pop(self.log_std_name, None) is None) == self.has_std:
            return "one has discrete actions and the other continuous ones"
        return f"it has {min(found)}, which this network lacks" if found else None

    def for_tasks(self, params: Params, tasks: int) -> Params:
        """Each task's starting point: the meta-parameters and first state, under a task axis."""
        like = next(iter(params.values()))
        params = params | {
            name: zeros.to(like) for name, zeros in self.network.first_state().items()
        }
        return {name: value.expand(tasks, *value.shape) for name, value in params.items()}

    def outputs(self, params: Params, observations: Tensor) -> Tensor:
        """The action distribution's parameters [T, N, K], for observations [T, N, :]."""
        return self.outputs_from(params, self.network.forward(params, observations))

    def log_probs(self, params: Params, batch: Batch) -> Tensor:
        """log pi(action | observation) [T, N]."""
        return self.distribution.log_prob(self.outputs(params, batch.observations), batch.actions)

    def gradients(
        self,
        loss: Callable[[Tensor], Tensor],
        params: Params,
        batch: Batch,
        names: Sequence[str],
        first_order: bool = False,
    ) -> Params:
        """Each task's gradient of a `loss` [T] of the batch's log-probabilities [T, N]."""
        return task_gradients(lambda p: loss(self.log_probs(p, batch)), params, names, first_order)

    def outputs_from(self, params: Params, head: Tensor) -> Tensor:
        if not self.has_std:
            return head
        return torch.cat([head, self._log_std(params)[:, None].expand_as(head)], dim=-1)

    def noise_scale(self, params: Params) -> np.ndarray:
        """[T, 1, action]: what the distribution's unit noise is multiplied by."""
        if not self.has_std:
            return np.ones((1, 1, 1), dtype=np.float32)
        return self._log_std(params).detach().exp()[:, None].cpu().numpy()

    def _log_std(self, params: Params) -> Tensor:
        return params[self.log_std_name].clamp(min=_MIN_LOG_STD)
