"""Your own inner step: the policy gradient, scaled to a fixed length.

maml-analysis train --inner examples/normalized_step.py:NormalizedStep --out runs/normalized
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

import maml_analysis as ma

Params = dict[str, torch.Tensor]


@dataclass
class NormalizedStep(ma.InnerStep):
    inner_lr: float  # Named as a setting, so it gets the run's value.

    def step(
        self, policy: Any, params: Params, batch: Any, names: Sequence[str], scale: float
    ) -> Params:
        def loss(point: Params) -> torch.Tensor:
            return -batch.mean(policy.log_probs(point, batch) * batch.advantages)

        gradients = self.gradients(loss, params, names)
        # The first axis is the task, and each task has its own length.
        squares = sum(each.square().flatten(1).sum(1) for each in gradients.values())
        rate = scale * self.inner_lr / torch.sqrt(squares + 1e-12)
        return {
            name: params[name] - torch.einsum("t,t...->t...", rate, gradient)
            for name, gradient in gradients.items()
        }

    def describe(self) -> str:
        return f"a policy-gradient step of length {self.inner_lr:g}"
