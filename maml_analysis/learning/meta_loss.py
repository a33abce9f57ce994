"""Each task's meta-loss."""

import torch
from torch import Tensor

from maml_analysis.learning.analytic import AnalyticPolicy
from maml_analysis.learning.batch import Batch
from maml_analysis.learning.experience import Experience
from maml_analysis.learning.method import Method
from maml_analysis.learning.networks.derivatives import BackwardPass
from maml_analysis.learning.objectives import saturation_loss
from maml_analysis.learning.parameters import Params, flatten, shifted
from maml_analysis.user_code.calling import keeping_to


def task_losses(method: Method, params: Params, experience: Experience) -> tuple[Tensor, Tensor]:
    """Each task's meta-loss and KL [T]: adapt on all batches but the last, and score on that."""
    policy, distribution = method.policy, method.policy.distribution
    *supports, query = experience.batches
    params = policy.for_tasks(params, len(query.weights))
    loss = kl = query.weights.new_zeros(())
    if supports and (
        method.unadapted_weight or method.unadapted_entropy or method.outer.bound_unadapted
    ):
        first = experience.unadapted
        outputs = policy.outputs(params, first.observations)
        if method.unadapted_weight:
            loss = method.unadapted_weight * outer_loss(method, outputs, first)
        if method.unadapted_entropy:
            loss = loss - method.unadapted_entropy * first.mean(distribution.entropy(outputs))
        if method.outer.bound_unadapted:
            kl = first.mean(distribution.kl(first.behaviour, outputs.detach()))
    for support, move in zip(supports, experience.moves, strict=True):
        if method.kl_penalty:
            moved = distribution.kl(support.behaviour, policy.outputs(params, support.observations))
            loss = loss + method.kl_penalty * support.mean(moved) / len(supports)
        params = readapted(method, params, support, move)
    outputs = policy.outputs(params, query.observations)
    kl = kl + query.mean(distribution.kl(query.behaviour, outputs.detach()))
    return loss + outer_loss(method, outputs, query), kl


def outer_loss(method: Method, outputs: Tensor, batch: Batch) -> Tensor:
    """[T]: the outer step's own loss of a policy's outputs, with any bonus and penalty."""
    distribution = method.policy.distribution
    with keeping_to("give a loss for each task", method.outer, "loss"):
        loss = method.outer.loss(distribution.log_prob(outputs, batch.actions), batch)
    if method.entropy_bonus:
        loss = loss - method.entropy_bonus * batch.mean(distribution.entropy(outputs))
    if method.saturation_penalty and method.policy.has_std:
        loss = loss + method.saturation_penalty * saturation_loss(outputs.chunk(2, -1)[0], batch)
    return loss


def readapted(method: Method, params: Params, support: Batch, move: Params) -> Params:
    return method.adapt(params, support) if method.inner.differentiable else shifted(params, move)


@torch.enable_grad()
def plain_gradient(method: Method, batch: Batch, params: Params) -> tuple[float, Tensor]:
    """The loss with no inner step and its flat gradient, on observations already scaled."""
    policy = AnalyticPolicy(method.policy.network, method.policy.distribution)
    own = {name: value[None] for name, value in params.items()}
    forward = policy.network.forward_pass(own, batch.observations)
    ends, outputs = policy.from_head(forward, own)
    loss = outer_loss(method, outputs, batch)
    at_head, *others = torch.autograd.grad(loss, ends)
    gradients = BackwardPass(forward, at_head, own).gradients
    gradients |= dict(zip(policy.std_names, others, strict=True))
    each = (gradients[k] if k in gradients else torch.zeros_like(own[k]) for k in params)
    return loss.item(), flatten(each)
