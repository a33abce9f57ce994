"""The gradients of an Adam outer step, minibatch by minibatch."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from maml_analysis.learning.batch import Batch
from maml_analysis.learning.meta_objective import MetaObjective, outer_loss
from maml_analysis.learning.method import Method
from maml_analysis.learning.networks.derivatives import BackwardPass
from maml_analysis.learning.parameters import Params, flatten
from maml_analysis.learning.written_out import WrittenOutPolicy

Slope = Callable[[Params], tuple[float, Tensor]]
"""Meta-parameters -> a minibatch's loss and its flat gradient."""


def minibatch_slopes(
    objective: MetaObjective, count: int, epochs: int, rng: np.random.Generator
) -> Iterator[Slope]:
    """`count` for each epoch, as `objective.minibatches` deals them."""
    method, (*supports, query) = objective.method, objective.experience.batches
    network = method.policy.network
    if supports or count == 1 or not network.has_forward_pass:
        for _ in range(epochs):
            yield from (partial(_slope, part) for part in objective.minibatches(count, rng))
        return
    # Plain PPO takes many small steps, so all that they share is done once.
    pool = query.pooled()
    pool = pool._replace(observations=network.inputs.scaled(pool.observations, pool.weights.dtype))
    for _ in range(epochs):
        yield from (partial(_plain_slope, method, part) for part in pool.split(count, rng))


def _slope(objective: MetaObjective, params: Params) -> tuple[float, Tensor]:
    evaluation, gradient = objective.gradient(params)
    return evaluation.loss, gradient


@torch.enable_grad()
def _plain_slope(method: Method, batch: Batch, params: Params) -> tuple[float, Tensor]:
    """Of one task's samples, whose observations are scaled already."""
    policy = WrittenOutPolicy(method.policy.network, method.policy.distribution)
    own = {name: value[None] for name, value in params.items()}
    forward = policy.network.forward_pass(own, batch.observations)
    ends, outputs = policy.from_head(forward, own)
    loss = outer_loss(method, outputs, batch)
    at_head, *others = torch.autograd.grad(loss, ends)
    gradients = BackwardPass(forward, at_head, own).gradients
    gradients |= dict(zip(policy.spread, others, strict=True))
    each = (gradients[k] if k in gradients else torch.zeros_like(own[k]) for k in params)
    return loss.item(), flatten(each)
