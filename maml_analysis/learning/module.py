"""A policy with fixed parameters, as a plain `torch.nn.Module`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from maml_analysis.learning.parameters import CONTEXT, Params
from maml_analysis.learning.policy import ActionMap, Policy
from maml_analysis.learning.recurrent.module import MemoryModule


class PolicyModule(nn.Module):
    """Observations -> the action mean or logits. Its children are named as the layers.

    Observations may be flat or in their space's own form, with any leading axes. Actions are in the
    environment's units.
    """

    context: Tensor
    input_offset: Tensor
    input_scale: Tensor

    def __init__(
        self, policy: Policy, params: Params, flatten: Callable[[Any], Any], seed: int = 0
    ) -> None:
        """`params` are one task's, without the task axis."""
        super().__init__()
        self._inputs, self._distribution = policy.network.inputs, policy.distribution
        self._action_map = policy.action_map
        self._flatten, self._rng = flatten, np.random.default_rng(seed)
        # The network's children become this module's, so that they keep their own names.
        network = policy.network.module(params)
        self._run = network.forward
        self._modules, self._parameters = network._modules, network._parameters
        self._buffers = network._buffers
        self.register_buffer("context", params.get(CONTEXT, torch.zeros(0)).clone())
        offset, scale = self._inputs.scaling(self.context)
        self.register_buffer("input_offset", offset)
        self.register_buffer("input_scale", scale)
        if policy.has_std:
            self.log_std = nn.Parameter(params[policy.log_std_name].clone())
        self.eval()

    def forward(self, observations: Any) -> Tensor:
        head = self._head(observations)
        return (
            ActionMap(*map(head.new_tensor, self._action_map))(head) if self._action_map else head
        )

    def _head(self, observations: Any) -> Tensor:
        x = torch.as_tensor(self._flatten(observations), device=self.context.device)
        if self._inputs.is_plain:
            x = (x.to(self.context) - self.input_offset) * self.input_scale
        else:
            x = self._inputs.scaled(x, self.context.dtype)
        shaped = self._inputs.shaped(x.reshape(1, -1, x.shape[-1]), self.context[None])
        return self._run(shaped[0]).reshape(*x.shape[:-1], -1)

    @torch.no_grad()
    def act(self, observations: Any, sample: bool = False) -> np.ndarray:
        """The most likely actions, or sampled ones. It serves as `act` in `family.rollout`."""
        head, distribution = self._head(observations).cpu().numpy(), self._distribution
        scale = self.log_std.exp().cpu().numpy() if hasattr(self, "log_std") else 1.0
        noise = scale * distribution.noise(self._rng, head.shape)
        actions = distribution.sample(head, noise if sample else np.zeros_like(noise))
        return self._action_map(actions).astype(actions.dtype) if self._action_map else actions


def as_module(
    policy: Policy, params: Params, flatten: Callable[[Any], Any], seed: int = 0
) -> PolicyModule | MemoryModule:
    return (MemoryModule if policy.network.has_memory else PolicyModule)(
        policy, params, flatten, seed
    )
