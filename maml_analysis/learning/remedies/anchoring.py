"""Penalties that hold each parameter near its earlier values, as firmly as it matters."""

from collections.abc import Callable
from functools import cached_property, partial

import torch
from torch import Tensor

from maml_analysis.learning.parameters import Params, flatten, unflatten
from maml_analysis.learning.remedies.remedy import Remedy

_STATES, _AT_ONCE = 512, 64
_Pull = Callable[[Tensor], Tensor]
"""A direction in the outputs [N, 1, K] -> each state's own flat gradient [N, P]."""


class L2(Remedy):
    """sum over earlier tasks of w (theta - theta_task)^2 / 2, with the importance w = 1.

    Up to a constant, that sum is one such term with the summed w and a weighted mean as its anchor.
    """

    default_penalty, shared_head_penalty = 0.01, 0.1

    def importance(self, params: Params, states: Tensor) -> Params:
        return {name: torch.ones_like(params[name]) for name in self.names}

    def after_task(self, params: Params, states: Tensor) -> None:
        for name, own in self.importance(params, states[:_STATES]).items():
            total = self.memory.get(f"importance.{name}", 0.0) + own
            anchor = self.memory.get(f"anchor.{name}", params[name])
            self.memory[f"importance.{name}"] = total
            self.memory[f"anchor.{name}"] = anchor.lerp(params[name], (own / total).nan_to_num())

    @cached_property
    def _springs(self) -> dict[str, tuple[Tensor, Tensor]]:
        names = self.names if self.memory else ()
        return {k: (self.memory[f"importance.{k}"], self.memory[f"anchor.{k}"]) for k in names}

    def loss(self, params: Params) -> Tensor | None:
        terms = [(w * (params[k] - at).square()).sum() / 2 for k, (w, at) in self._springs.items()]
        return torch.stack(terms).sum() if terms else None

    def pulled(self, proposed: Params, rates: dict[str, float]) -> Params:
        """In closed form."""
        return proposed | {
            name: proposed[name].lerp(anchor, 1 - 1 / (1 + rates[name] * self.penalty * importance))
            for name, (importance, anchor) in self._springs.items()
        }


class ElasticWeights(L2):
    """w is the diagonal of the Fisher matrix, computed exactly (Kirkpatrick et al. 2017)."""

    default_penalty, shared_head_penalty = 3.0, 0.1

    def importance(self, params: Params, states: Tensor) -> Params:
        def diagonal(outputs: Tensor, pull: _Pull) -> Tensor:
            total = torch.zeros(())
            for unit in torch.eye(outputs.shape[-1], dtype=outputs.dtype):
                basis = unit.expand_as(outputs)
                column = self.policy.distribution.fisher_product(outputs, basis)
                total = total + pull(basis) * pull(column)
            return total.clamp(min=0)

        return _mean_over_states(self, diagonal, params, states)


class MemoryAwareSynapses(L2):
    """w is the mean of |d ||outputs||^2 / d theta| (Aljundi et al. 2018)."""

    default_penalty, shared_head_penalty = 0.1, 0.1

    def importance(self, params: Params, states: Tensor) -> Params:
        return _mean_over_states(self, lambda y, pull: pull(2 * y).abs(), params, states)


@torch.enable_grad()
def _mean_over_states(
    remedy: Remedy, function: Callable[[Tensor, _Pull], Tensor], params: Params, states: Tensor
) -> Params:
    """Of `function(outputs, pull)` [N, P]. Each state is treated as a task of its own."""

    def summed(some: Tensor) -> Tensor:
        each = {name: value.expand(len(some), *value.shape) for name, value in params.items()}
        leaves = {name: each[name].detach().requires_grad_() for name in remedy.names}
        outputs = remedy.policy.outputs(each | leaves, some[:, None])
        gradients = partial(torch.autograd.grad, retain_graph=True, materialize_grads=True)
        return function(
            outputs.detach(), lambda way: flatten(gradients(outputs, [*leaves.values()], way), 1)
        ).sum(0)

    total = torch.stack([summed(some) for some in states.split(_AT_ONCE)]).sum(0)
    return unflatten(total / len(states), {name: params[name] for name in remedy.names})
