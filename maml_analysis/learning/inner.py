"""The inner step: the one `adapt` behind sampling, the meta-loss and every analysis."""

from collections.abc import Callable, Collection

import torch
from torch import Tensor

from maml_analysis.learning.batch import Batch
from maml_analysis.learning.natural_gradient import fisher_operator, trust_region_step
from maml_analysis.learning.objectives import clipped_loss, ratio_loss, score_loss
from maml_analysis.learning.parameters import (
    RATES,
    Params,
    detached,
    flatten,
    select,
    shifted,
    unflatten,
)
from maml_analysis.learning.policy import Policy

Penalty = Callable[[Params], Params]
"""A penalty's proximal operator: it pulls the parameters that a step proposes."""

# One task's few episodes give a far noisier Fisher matrix than a meta-batch does.
_NATURAL_DAMPING = 1e-2


@torch.enable_grad()
def adapt(
    policy: Policy,
    params: Params,
    batch: Batch,
    *,
    step_scale: float = 1.0,
    groups: Collection[str] | None = None,
    penalty: Penalty | None = None,
) -> Params:
    """One inner step for each task: parameters [T, ...] in, new parameters out.

    Only `groups` (by default those the method adapts) change; the others are the same tensors.
    If `params` require gradients, the result can be differentiated with respect to them, exactly
    unless the method is first-order. A trpo step is always a constant to the meta-gradient.
    """
    config = policy.config
    names = list(select(params, config.adapted_groups if groups is None else groups))
    if step_scale == 0 or not names:
        return params
    if config.inner == "trpo":
        step = _natural_step(policy, detached(params), batch, names)
        params = shifted(params, {name: step_scale * change for name, change in step.items()})
    else:
        for _ in range(config.ppo_epochs if config.inner == "ppo" else 1):
            params = _gradient_step(policy, params, batch, names, step_scale)
    return penalty(params) if penalty else params


def inner_loss(policy: Policy, outputs: Tensor, batch: Batch) -> Tensor:
    config = policy.config
    log_probs = policy.distribution.log_prob(outputs, batch.actions)
    if config.inner == "ppo":
        return clipped_loss(log_probs, batch, config.ppo_clip_ratio)
    if config.inner == "trpo" or config.curvature:
        return ratio_loss(log_probs, batch)
    return score_loss(log_probs, batch)


def _gradient_step(
    policy: Policy, params: Params, batch: Batch, names: list[str], step_scale: float
) -> Params:
    second_order = params["head.bias"].requires_grad and not policy.config.first_order
    point = params if second_order else detached(params)
    point = point | {name: _differentiable(point[name]) for name in names}
    # Tasks share no parameters here, so the gradient of the sum is each task's own.
    loss = inner_loss(policy, policy.outputs(point, batch.observations), batch).sum()
    gradients = torch.autograd.grad(
        loss, [point[name] for name in names], create_graph=second_order
    )
    stepped = dict(params)
    for name, gradient in zip(names, gradients, strict=True):
        rate = params.get(f"{RATES}.{name}", policy.config.inner_lr)
        stepped[name] = params[name] - (step_scale * rate) * gradient
    return stepped


def _differentiable(value: Tensor) -> Tensor:
    return value if value.requires_grad else value.detach().requires_grad_()


def _natural_step(policy: Policy, params: Params, batch: Batch, names: list[str]) -> Params:
    """Each task's natural-gradient step, shortened until it improves and keeps `inner_max_kl`."""
    config = policy.config
    moving = {name: _differentiable(params[name]) for name in names}
    inputs = list(moving.values())
    outputs = policy.outputs(params | moving, batch.observations)
    loss = inner_loss(policy, outputs, batch)
    gradient = flatten(torch.autograd.grad(loss.sum(), inputs, retain_graph=True), keep=1)
    fisher = fisher_operator(policy.distribution, outputs, batch.weights, inputs, keep=1)
    step = trust_region_step(
        fisher, gradient, config.inner_max_kl, config.cg_iters, _NATURAL_DAMPING
    )
    with torch.no_grad():
        start = flatten(inputs, keep=1)
        for _ in range(config.ls_max_steps):
            tried = policy.outputs(params | unflatten(start + step, moving), batch.observations)
            kl = batch.mean(policy.distribution.kl(outputs, tried))
            accepted = (kl <= config.inner_max_kl) & (inner_loss(policy, tried, batch) <= loss)
            if accepted.all():
                break
            step = torch.where(accepted[:, None], step, step * config.ls_backtrack_ratio)
        return unflatten(torch.where(accepted[:, None], step, 0.0), moving)
