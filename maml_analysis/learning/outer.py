"""Outer steps: Adam on the policy gradient or the clipped objective, and the trust region."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from maml_analysis.errors import NumericalError
from maml_analysis.learning.batch import Batch
from maml_analysis.learning.meta_objective import Evaluation, MetaObjective
from maml_analysis.learning.natural_gradient import trust_region_step
from maml_analysis.learning.objectives import clipped_loss, ratio_loss, score_loss
from maml_analysis.learning.parameters import Params
from maml_analysis.learning.part import Part

OuterState = dict[str, Tensor]
"""What an outer step carries between iterations, such as Adam's moments. It starts empty."""


class Update(NamedTuple):
    params: Params
    state: OuterState
    metrics: dict[str, float]


class OuterStep(Part):
    """Subclass this and write `step`. docs/extending.md has an example."""

    def loss(self, log_probs: Tensor, batch: Batch) -> Tensor:
        """Each task's meta-loss [T], from its adapted policy's log pi(a|s) [T, N]."""
        return ratio_loss(log_probs, batch)

    def step(
        self, objective: MetaObjective, params: Params, state: OuterState, rng: np.random.Generator
    ) -> tuple[Params, OuterState, dict[str, float]]:
        """New meta-parameters, the state for the next iteration, and numbers for metrics.csv.

        Only `state` is saved in a checkpoint, so keep nothing in `self`.
        """
        raise NotImplementedError


def adam(state: OuterState, gradient: Tensor, rate: float) -> tuple[OuterState, Tensor]:
    """Adam's next state and step (Kingma and Ba 2015, algorithm 1, with its constants)."""
    count = int(state.get("count", 0)) + 1
    mean = 0.9 * state.get("mean", 0.0) + 0.1 * gradient
    square = 0.999 * state.get("square", 0.0) + 0.001 * gradient * gradient
    step = -rate * (mean / (1 - 0.9**count)) / (torch.sqrt(square / (1 - 0.999**count)) + 1e-8)
    return {"count": torch.tensor(count), "mean": mean, "square": square}, step


def _adam_epochs(
    objective: MetaObjective, params: Params, state: OuterState, epochs: int, rate: float
) -> Update:
    losses = []
    for _ in range(epochs):
        evaluation, gradient = objective.gradient(params)
        losses.append(evaluation.loss)
        state, step = adam(state, gradient, rate)
        params = objective.moved(params, step)
    after = objective.evaluate(params)
    if not math.isfinite(after.loss + after.kl):
        raise NumericalError("the meta-loss is not finite after the update; try a smaller outer_lr")
    return Update(params, state, {"loss": losses[0], "kl": after.kl})


@dataclass(frozen=True)
class VpgOuterStep(OuterStep):
    outer_lr: float = 1e-3

    def loss(self, log_probs: Tensor, batch: Batch) -> Tensor:
        return score_loss(log_probs, batch)

    def step(
        self, objective: MetaObjective, params: Params, state: OuterState, rng: np.random.Generator
    ) -> Update:
        return _adam_epochs(objective, params, state, 1, self.outer_lr)

    def describe(self) -> str:
        return f"the policy gradient with Adam at rate {self.outer_lr:g}"


@dataclass(frozen=True)
class PpoOuterStep(OuterStep):
    outer_lr: float = 1e-3
    ppo_epochs: int = 3
    ppo_clip_ratio: float = 0.2

    def loss(self, log_probs: Tensor, batch: Batch) -> Tensor:
        return clipped_loss(log_probs, batch, self.ppo_clip_ratio)

    def step(
        self, objective: MetaObjective, params: Params, state: OuterState, rng: np.random.Generator
    ) -> Update:
        return _adam_epochs(objective, params, state, self.ppo_epochs, self.outer_lr)

    def describe(self) -> str:
        return f"{self.ppo_epochs} epochs of PPO with Adam at rate {self.outer_lr:g}"


@dataclass(frozen=True)
class TrpoOuterStep(OuterStep):
    """TRPO (Schulman et al. 2015). A step is taken only if it improves and keeps the KL bound."""

    max_kl: float = 0.01
    fisher_fraction: float = 0.2
    cg_iters: int = 10
    cg_damping: float = 1e-5
    ls_max_steps: int = 15
    ls_backtrack_ratio: float = 0.8

    def step(
        self, objective: MetaObjective, params: Params, state: OuterState, rng: np.random.Generator
    ) -> Update:
        before, gradient = objective.gradient(params)
        fisher = objective.fisher(params, rng, self.fisher_fraction)
        step = trust_region_step(fisher, gradient, self.max_kl, self.cg_iters, self.cg_damping)
        for tries in range(1, self.ls_max_steps + 1):
            candidate = objective.moved(params, step)
            after = objective.evaluate(candidate)
            if after.loss < before.loss and after.kl <= self.max_kl:
                return Update(
                    candidate, {}, _search_metrics(before, after.kl, tries, accepted=True)
                )
            step = step * self._shrinkage(after.kl)
        return Update(params, {}, _search_metrics(before, 0.0, self.ls_max_steps, accepted=False))

    def _shrinkage(self, kl: float) -> float:
        """KL grows as the step's square, so skip the backtracks that would still be too long."""
        ratio = self.ls_backtrack_ratio
        return next(
            (ratio**k for k in range(1, 4) if kl * ratio ** (2 * k) <= self.max_kl), ratio**4
        )

    def describe(self) -> str:
        fisher = f"a Fisher fraction of {self.fisher_fraction:g}"
        return f"TRPO with a KL bound of {self.max_kl:g} and {fisher}"


def _search_metrics(before: Evaluation, kl: float, tries: int, accepted: bool) -> dict[str, float]:
    return {
        "loss": before.loss,
        "kl": kl,
        "line_search_steps": tries,
        "line_search_accepted": int(accepted),
    }
