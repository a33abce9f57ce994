"""Your own outer step: the sign of the meta-gradient's running mean.

maml-analysis train --outer examples/momentum_step.py:SignMomentum --outer-lr 0.003 --out runs/sign
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

import maml_analysis as ma

Tensors = dict[str, torch.Tensor]


@dataclass
class SignMomentum(ma.OuterStep):
    outer_lr: float  # Named as a setting, so it gets the run's value.
    decay: float = 0.8

    def step(
        self, objective: Any, params: Tensors, state: Tensors, rng: np.random.Generator
    ) -> tuple[Tensors, Tensors, dict[str, float]]:
        before, gradient = objective.gradient(params)
        # `state` is empty at first, and is saved in each checkpoint.
        mean = self.decay * state.get("mean", 0.0) + (1 - self.decay) * gradient
        moved = objective.moved(params, -self.outer_lr * mean.sign())
        metrics = {"loss": before.loss, "gradient_norm": gradient.norm().item()}
        return moved, {"mean": mean}, metrics

    def describe(self) -> str:
        return f"sign steps of {self.outer_lr:g} with momentum {self.decay:g}"
