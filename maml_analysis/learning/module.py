"""A policy with fixed parameters, as a plain `torch.nn.Module`."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from maml_analysis.learning.parameters import CONTEXT, Params
from maml_analysis.learning.policy import Policy


class PolicyModule(nn.Module):
    """Observations [..., :] -> the action mean or logits. Its children are named as the layers."""

    context: Tensor
    input_offset: Tensor
    input_scale: Tensor

    def __init__(self, policy: Policy, params: Params, seed: int = 0) -> None:
        """`params` are one task's, without the task axis."""
        super().__init__()
        self._policy, self._rng = policy, np.random.default_rng(seed)
        self.register_buffer("context", params.get(CONTEXT, torch.zeros(0)).clone())
        offset, scale = policy.input_scaling(self.context)
        self.register_buffer("input_offset", offset)
        self.register_buffer("input_scale", scale)
        if not policy.discrete:
            self.log_std = nn.Parameter(params["head.log_std"].clone())
        activation = nn.Tanh if policy.config.activation == "tanh" else nn.ReLU
        for layer, shape in policy.layer_shapes.items():
            linear = nn.Linear(*shape, device="meta")
            linear.weight = nn.Parameter(params[f"{layer}.weight"].clone())
            linear.bias = nn.Parameter(params[f"{layer}.bias"].clone())
            self.add_module(
                layer, linear if layer == "head" else nn.Sequential(linear, activation())
            )

    def forward(self, observations: Any) -> Tensor:
        x = (torch.as_tensor(observations).to(self.context) - self.input_offset) * self.input_scale
        x = torch.cat([x, self.context.expand(*x.shape[:-1], -1)], dim=-1)
        for layer in self.children():
            x = layer(x)
        return x

    @torch.no_grad()
    def act(self, observations: Any, sample: bool = False) -> np.ndarray:
        """The most likely actions, or sampled ones. It serves as `act` in `family.rollout`."""
        head, distribution = self(observations).cpu().numpy(), self._policy.distribution
        scale = 1.0 if self._policy.discrete else self.log_std.exp().cpu().numpy()
        return distribution.sample(head, sample * scale * distribution.noise(self._rng, head.shape))
