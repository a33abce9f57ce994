"""Synaptic Intelligence (Zenke, Poole and Ganguli 2017, equations 3 to 5)."""

import torch
from torch import Tensor

from maml_analysis.learning.parameters import Params
from maml_analysis.learning.remedies.remedy import GradientStep, Remedy

_DAMPING = 1e-3


class SynapticIntelligence(Remedy):
    """sum of W (theta - theta_last)^2, where theta_last ended the last task.

    Each task adds w / (its whole move^2 + damping) to W. w = -sum of gradient x step is the fall in
    the task's loss that the parameter brought about, or 0 if it raised the loss.
    """

    default_penalty, shared_head_penalty = 0.03, 0.01

    def before_task(self, params: Params) -> Params:
        self._start = params
        self._earned = {name: torch.zeros_like(params[name]) for name in self.names}
        return params

    def after_step(self, params: Params, step: GradientStep) -> Params:
        for name, earned in self._earned.items():
            earned -= step.gradient[name] * (params[name] - step.before[name])
        return params

    def after_task(self, params: Params, states: Tensor) -> None:
        for name, earned in self._earned.items():
            own = earned.clamp(min=0) / ((params[name] - self._start[name]).square() + _DAMPING)
            self.memory[name] = self.memory.get(name, 0.0) + own

    def loss(self, params: Params) -> Tensor | None:
        terms = [(w * (params[k] - self._start[k]).square()).sum() for k, w in self.memory.items()]
        return torch.stack(terms).sum() if terms else None
