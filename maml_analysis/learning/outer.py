"""The outer steps: Adam on the policy gradient or the clipped objective, and the trust region."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from maml_analysis.errors import NumericalError
from maml_analysis.learning.meta_objective import Evaluation, MetaObjective
from maml_analysis.learning.natural_gradient import trust_region_step
from maml_analysis.learning.parameters import Params, flatten, unflatten

Optimizer = dict[str, Tensor]
"""Adam's step count and moments; empty before its first step, and for a trust region."""


class Update(NamedTuple):
    params: Params
    optimizer: Optimizer
    metrics: dict[str, float]


def outer_step(
    objective: MetaObjective,
    params: Params,
    optimizer: Optimizer,
    rng: np.random.Generator,
) -> Update:
    if objective.policy.config.outer == "trpo":
        return _trust_region(objective, params, rng)
    return _adam_epochs(objective, params, optimizer)


def adam(optimizer: Optimizer, gradient: Tensor, rate: float) -> tuple[Optimizer, Tensor]:
    """Adam's next state and step (Kingma and Ba 2015, algorithm 1, with its constants)."""
    count = int(optimizer.get("count", 0)) + 1
    mean = 0.9 * optimizer.get("mean", 0.0) + 0.1 * gradient
    square = 0.999 * optimizer.get("square", 0.0) + 0.001 * gradient * gradient
    step = -rate * (mean / (1 - 0.9**count)) / (torch.sqrt(square / (1 - 0.999**count)) + 1e-8)
    return {"count": torch.tensor(count), "mean": mean, "square": square}, step


def _adam_epochs(objective: MetaObjective, params: Params, optimizer: Optimizer) -> Update:
    config = objective.policy.config
    losses = []
    for _ in range(config.ppo_epochs if config.outer == "ppo" else 1):
        evaluation, gradient = _finite_gradient(objective, params)
        losses.append(evaluation.loss)
        optimizer, step = adam(optimizer, gradient, config.outer_lr)
        params = unflatten(flatten(params.values()) + step, params)
    after = objective.evaluate(params)
    if not math.isfinite(after.loss + after.kl):
        raise NumericalError("the meta-loss is not finite after the update; try a smaller outer_lr")
    return Update(params, optimizer, {"loss": losses[0], "kl": after.kl})


def _trust_region(objective: MetaObjective, params: Params, rng: np.random.Generator) -> Update:
    """TRPO (Schulman et al. 2015). A step is taken only if it improves and keeps the KL bound."""
    config = objective.policy.config
    before, gradient = _finite_gradient(objective, params)
    fisher = objective.fisher(params, rng)
    step = trust_region_step(fisher, gradient, config.max_kl, config.cg_iters, config.cg_damping)
    start = flatten(params.values())
    for tries in range(1, config.ls_max_steps + 1):
        candidate = unflatten(start + step, params)
        after = objective.evaluate(candidate)
        if after.loss < before.loss and after.kl <= config.max_kl:
            return Update(candidate, {}, _search_metrics(before, after.kl, tries, accepted=True))
        step = step * _shrinkage(after.kl, config.max_kl, config.ls_backtrack_ratio)
    return Update(params, {}, _search_metrics(before, 0.0, config.ls_max_steps, accepted=False))


def _shrinkage(kl: float, max_kl: float, ratio: float) -> float:
    """KL grows as the step's square, so skip the backtracks that would still be too long."""
    return next((ratio**k for k in range(1, 4) if kl * ratio ** (2 * k) <= max_kl), ratio**4)


def _search_metrics(before: Evaluation, kl: float, tries: int, accepted: bool) -> dict[str, float]:
    return {
        "loss": before.loss,
        "kl": kl,
        "line_search_steps": tries,
        "line_search_accepted": int(accepted),
    }


def _finite_gradient(objective: MetaObjective, params: Params) -> tuple[Evaluation, Tensor]:
    evaluation, gradient = objective.gradient(params)
    if not (math.isfinite(evaluation.loss) and gradient.isfinite().all()):
        raise NumericalError("the meta-loss or its gradient is not finite; try a smaller inner_lr")
    return evaluation, gradient
