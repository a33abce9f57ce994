"""A policy whose network's derivatives are written out, as steps of autograd's graph.

Losses, rates and chains of inner steps stay with autograd, where they cost little.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from maml_analysis.learning.batch import Batch
from maml_analysis.learning.networks.derivatives import BackwardPass, ForwardPass
from maml_analysis.learning.parameters import Params
from maml_analysis.learning.policy import Policy

_Map = Callable[..., Sequence[Tensor]]


class _Linearised(torch.autograd.Function):
    """`value(*inputs)`, with `pull` as its transposed Jacobian and `push` as its Jacobian.

    Those two are constants: this serves gradients and Fisher products, and no further derivative.
    """

    @staticmethod
    def forward(ctx: Any, value: _Map, pull: _Map, push: _Map, *inputs: Tensor) -> Any:
        ctx.maps = pull, push
        return tuple(each.detach() for each in value(*inputs))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        pull, push = ctx.maps
        return None, None, None, *_linearised(pull, push, pull, *gradients)


_linearised: Callable[..., tuple[Tensor, ...]] = _Linearised.apply


@dataclass(frozen=True)
class AnalyticPolicy(Policy):
    """For one evaluation of a meta-loss. Terms that follow one another share a forward pass."""

    _last: list[tuple[list[Tensor], ForwardPass]] = field(default_factory=list, compare=False)

    def _forward(self, params: Params, observations: Tensor) -> ForwardPass:
        given = [observations, *(params[name] for name in self.network.shapes)]
        if not (self._last and all(map(operator.is_, self._last[0][0], given))):
            self._last.clear()
            x = self.network.inputs.prepared(params, observations)
            self._last.append((given, self.network.forward_pass(params, x)))
        return self._last[0][1]

    def outputs(self, params: Params, observations: Tensor) -> Tensor:
        forward, names = self._forward(params, observations), list(self.network.shapes)

        def pull(at_head: Tensor) -> list[Tensor]:
            gradients = BackwardPass(forward, at_head, names).gradients
            return [gradients[name] for name in names]

        def push(*tangent: Tensor) -> list[Tensor]:
            return [forward.moves(dict(zip(names, tangent, strict=True)))[1]]

        (head,) = _linearised(lambda *_: [forward.head], pull, push, *map(params.get, names))
        return self.outputs_from(params, head)

    def outputs_from(self, params: Params, head: Tensor) -> Tensor:
        if not self.has_std:
            return head
        return torch.cat([head.mT, self._log_std(params)[..., None].expand_as(head.mT)], 1).mT

    @property
    def std_names(self) -> list[str]:
        """The parameters that shape the outputs without passing through the network."""
        return [self.log_std_name] if self.has_std else []

    def from_head(self, forward: ForwardPass, params: Params) -> tuple[list[Tensor], Tensor]:
        """The head and any log_std as the leaves of a new graph, and the outputs from them."""
        head = forward.head.detach().requires_grad_()
        log_std = {name: params[name].detach().requires_grad_() for name in self.std_names}
        return [head, *log_std.values()], self.outputs_from(log_std, head)

    def gradients(
        self,
        loss: Callable[[Tensor], Tensor],
        params: Params,
        batch: Batch,
        names: Sequence[str],
        first_order: bool = False,
    ) -> Params:
        second_order = not first_order and any(value.requires_grad for value in params.values())
        forward, log_std = self._forward(params, batch.observations), self.std_names
        ends, outputs = self.from_head(forward, params)
        total = loss(self.distribution.log_prob(outputs, batch.actions)).sum()
        at_ends = torch.autograd.grad(total, ends, create_graph=second_order)
        backward = BackwardPass(forward, at_ends[0].detach(), names, second_order)
        gradients = backward.gradients | dict(zip(log_std, at_ends[1:], strict=True))
        if not second_order:
            return {name: gradients[name] for name in names}

        def hessian(given: Sequence[str], wanted: Sequence[str], *vectors: Tensor) -> list[Tensor]:
            tangent, product = dict(zip(given, vectors, strict=True)), Params()

            def gradient_move(head_move: Tensor) -> Tensor:
                moves = [tangent.get(name, torch.zeros_like(params[name])) for name in log_std]
                found = torch.autograd.grad(at_ends, ends, [head_move, *moves], retain_graph=True)
                product.update(zip(log_std, found[1:], strict=True))
                return found[0]

            product |= backward.hessian_product(tangent, wanted, gradient_move)
            return [product[name] for name in wanted]

        every = [*self.network.shapes, *log_std]
        found = _linearised(
            lambda *_: [gradients[name] for name in names],
            partial(hessian, names, every),
            partial(hessian, every, names),
            *map(params.get, every),
        )
        return dict(zip(names, found, strict=True))
