"""The policy: a multilayer perceptron, as a function of its parameters."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from torch import Tensor

from maml_analysis.config.training import TrainConfig
from maml_analysis.envs.family import Family
from maml_analysis.errors import InputError
from maml_analysis.learning.distributions import Categorical, Distribution, Gaussian
from maml_analysis.learning.parameters import CONTEXT, RATES, Params, select

_MIN_LOG_STD = math.log(1e-6)


@dataclass(frozen=True)
class Policy:
    """A network's shape, with the settings that say how it learns. It holds no parameters."""

    config: TrainConfig
    observation_size: int
    action_size: int
    discrete: bool

    @classmethod
    def for_family(cls, config: TrainConfig, family: Family) -> Self:
        size = family.observation_size
        for name in ("input_offset", "input_scale"):
            if (count := len(getattr(config, name))) > size:
                raise InputError(f"{name} has {count} numbers, and {family.name} observes {size}")
        return cls(config, size, family.action_size, family.discrete)

    @property
    def layer_shapes(self) -> dict[str, tuple[int, int]]:
        """Each layer's numbers of inputs and outputs."""
        config = self.config
        sizes = (
            self.observation_size + config.context_size,
            *config.hidden_sizes,
            self.action_size,
        )
        return dict(zip(config.layers, pairwise(sizes), strict=True))

    def check_fit(self, params: Params, source: object, family: str) -> None:
        """Refuse meta-parameters that are not this network's, and say why."""
        if misfit := self._misfit(params):
            raise InputError(f"the policy of {source} does not fit {family}: {misfit}")

    def _misfit(self, params: Params) -> str | None:
        found = {name: value.shape[::-1] for name, value in params.items() if "weight" in name}
        for layer, shape in self.layer_shapes.items():
            if (given := tuple(found.get(f"{layer}.weight", ()))) != shape:
                return f"{layer} has (inputs, outputs) = {given or 'none'} where {shape} is needed"
        if f"hidden{len(self.config.layers)}.weight" in params:
            return f"it has more than {len(self.config.hidden_sizes)} hidden layers"
        if ("head.log_std" in params) == self.discrete:
            return "one has discrete actions and the other continuous ones"
        return None

    @property
    def distribution(self) -> Distribution:
        return Categorical() if self.discrete else Gaussian()

    def initial_params(self, rng: np.random.Generator) -> Params:
        """Meta-parameters: Glorot-uniform weights [out, in] and zero biases."""
        config = self.config
        params = {}
        for layer, (fan_in, fan_out) in self.layer_shapes.items():
            bound = math.sqrt(6 / (fan_in + fan_out))
            weight = rng.uniform(-bound, bound, (fan_out, fan_in))
            params[f"{layer}.weight"] = torch.from_numpy(weight).float()
            params[f"{layer}.bias"] = torch.zeros(fan_out)
        if not self.discrete:
            params["head.log_std"] = torch.full((self.action_size,), math.log(config.init_std))
        if config.learn_rates:
            adapted = select(params | self._zero_context(params), config.adapted_groups)
            for name, value in adapted.items():
                params[f"{RATES}.{name}"] = torch.full_like(value, config.inner_lr)
        return params

    def for_tasks(self, params: Params, tasks: int) -> Params:
        """Each task's starting point: the meta-parameters under a task axis, and a zero context."""
        start = params | self._zero_context(params)
        return {name: value.expand(tasks, *value.shape) for name, value in start.items()}

    def _zero_context(self, params: Params) -> Params:
        size = self.config.context_size
        return {CONTEXT: params["head.bias"].new_zeros(size)} if size else {}

    def input_scaling(self, like: Tensor) -> tuple[Tensor, Tensor]:
        """An offset and a scale for each observed number, in the dtype of `like`."""
        offset, scale = self.config.input_offset, self.config.input_scale
        return (
            like.new_tensor(offset + (0.0,) * (self.observation_size - len(offset))),
            like.new_tensor(scale + (1.0,) * (self.observation_size - len(scale))),
        )

    def inputs(self, observations: Tensor) -> Tensor:
        """Observations [..., :] as the first layer reads them."""
        if not (self.config.input_offset or self.config.input_scale):
            return observations
        offset, scale = self.input_scaling(observations)
        return (observations - offset) * scale

    def activations(self, params: Params, observations: Tensor) -> dict[str, Tensor]:
        """Each layer's output [T, N, units]. The head's is the action mean or the logits."""
        config, x, layers = self.config, self.inputs(observations), {}
        activate = torch.tanh_ if config.activation == "tanh" else torch.relu_
        if config.context_size:
            x = torch.cat([x, params[CONTEXT][:, None].expand(-1, x.shape[1], -1)], dim=-1)
        for name in config.layers:
            x = torch.baddbmm(params[f"{name}.bias"][:, None], x, params[f"{name}.weight"].mT)
            layers[name] = x = x if name == "head" else activate(x)
        return layers

    def outputs(self, params: Params, observations: Tensor) -> Tensor:
        """The action distribution's parameters [T, N, K], for observations [T, N, :]."""
        return self.outputs_from(params, self.activations(params, observations)["head"])

    def outputs_from(self, params: Params, head: Tensor) -> Tensor:
        if self.discrete:
            return head
        return torch.cat([head, _log_std(params)[:, None].expand_as(head)], dim=-1)

    def noise_scale(self, params: Params) -> np.ndarray:
        """[T, 1, action]: what the distribution's unit noise is multiplied by."""
        if self.discrete:
            return np.ones((1, 1, 1), dtype=np.float32)
        return _log_std(params).detach().exp()[:, None].cpu().numpy()


def _log_std(params: Params) -> Tensor:
    return params["head.log_std"].clamp(min=_MIN_LOG_STD)
