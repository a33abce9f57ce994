"""Keeping the policy's earlier outputs on stored states."""

from functools import cached_property

import torch
from torch import Tensor

from maml_analysis.learning.parameters import Params
from maml_analysis.learning.remedies.remedy import GradientStep, Remedy

_STATES_A_STEP, _FEWEST_OF_A_TASK = 256, 64


class Rehearsal(Remedy):
    """sum over earlier tasks of KL(policy then || policy now), each with that task's own head.

    This is the policy cloning of Rolnick et al. 2019. Each step draws some of the stored states.
    """

    default_penalty, shared_head_penalty = 1.0, 0.01

    def after_task(self, params: Params, states: Tensor) -> None:
        self.memory[f"{self.task}.states"] = states
        self.memory[f"{self.task}.outputs"] = self.outputs(params, states)
        for name in params.keys() - self.names:
            self.memory[f"{self.task}.own.{name}"] = params[name]

    def after_step(self, params: Params, step: GradientStep) -> Params:
        vars(self).pop("_drawn", None)
        return params

    @cached_property
    def _drawn(self) -> tuple[Tensor, Tensor]:
        """States and outputs [earlier task, N, :]."""
        size, states, outputs = max(_STATES_A_STEP // self.task, _FEWEST_OF_A_TASK), [], []
        for task in range(self.task):
            stored = self.memory[f"{task}.states"]
            chosen = torch.from_numpy(self.rng.integers(len(stored), size=size))
            states.append(stored[chosen])
            outputs.append(self.memory[f"{task}.outputs"][chosen])
        return torch.stack(states), torch.stack(outputs)

    @cached_property
    def _own(self) -> Params:
        """What the tasks do not share [earlier task, ...]."""
        names = [key.removeprefix("0.own.") for key in self.memory if key.startswith("0.own.")]
        tasks = range(self.task)
        return {k: torch.stack([self.memory[f"{task}.own.{k}"] for task in tasks]) for k in names}

    def loss(self, params: Params) -> Tensor | None:
        if not self.task:
            return None
        states, then = self._drawn
        shared = {name: params[name].expand(self.task, *params[name].shape) for name in self.names}
        now = self.policy.outputs(shared | self._own, states)
        return self.policy.distribution.kl(then, now).mean(dim=1).sum()
