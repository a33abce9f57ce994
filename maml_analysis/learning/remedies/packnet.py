"""Giving each task weights of its own."""

import math
from functools import cached_property

import torch
from torch import Tensor

from maml_analysis.learning.parameters import Params
from maml_analysis.learning.remedies.remedy import GradientStep, Remedy

_PRUNING = (0.4, 0.7)
"""The part of a task over which its weights are thinned out. The rest mends what that cost."""


class PackNet(Remedy):
    """A task trains the free weights, and keeps its share of them for good (Mallya and Lazebnik
    2018). It acts without the weights of later tasks, so it forgets nothing.

    Unlike in the paper, a pruned weight goes back to its value before the sequence and not to zero,
    so that a trained start is not destroyed. Biases and other vectors are kept for each task.
    """

    def before_task(self, params: Params) -> Params:
        for name in self.names:
            if params[name].ndim > 1 and f"start.{name}" not in self.memory:
                self.memory[f"start.{name}"] = params[name]
                # The owner of a free weight is later than any task.
                self.memory[f"owner.{name}"] = torch.full_like(params[name], math.inf)
        self._training = {name: owner.isinf() for name, owner in self._owners.items()}
        self._thinned = 0.0
        return params

    @cached_property
    def _owners(self) -> Params:
        return {k: self.memory[f"owner.{k}"] for k in self.names if f"owner.{k}" in self.memory}

    def after_step(self, params: Params, step: GradientStep) -> Params:
        params = params | {
            k: params[k].where(own, step.before[k]) for k, own in self._training.items()
        }
        begins, ends = _PRUNING
        if (thinned := min((step.progress - begins) / (ends - begins), 1.0)) > self._thinned:
            self._thinned = thinned
            share = max(self.tasks - self.task, 1) ** -thinned
            params = params | {k: self._pruned(k, params[k], share) for k in self._training}
        return params

    def _pruned(self, name: str, weights: Tensor, share: float) -> Tensor:
        """Only the `share` of the free weights that has moved the most goes on training."""
        start, free = self.memory[f"start.{name}"], self._owners[name].isinf()
        moved = (weights - start).abs().where(self._training[name], -1.0).flatten()
        most = moved.topk(math.ceil(share * int(free.sum()))).indices
        kept = torch.zeros_like(moved, dtype=torch.bool).index_fill(0, most, True).view_as(free)
        self._training[name] = kept
        return weights.where(kept | ~free, start)

    def after_task(self, params: Params, states: Tensor) -> None:
        for name in self.names:
            if name in self._owners:
                self.memory[f"owner.{name}"] = self._owners[name].masked_fill(
                    self._training[name], self.task
                )
            else:
                self.memory[f"{self.task}.{name}"] = params[name]

    def recall(self, params: Params, task: int) -> Params:
        return params | {
            name: params[name].where(
                self.memory[f"owner.{name}"] <= task, self.memory[f"start.{name}"]
            )
            if f"owner.{name}" in self.memory
            else self.memory[f"{task}.{name}"]
            for name in self.names
        }
