"""A perceptron's first and second derivatives, written out.

Autograd finds the same numbers, with about three times the passes over the activations. Second
derivatives are by Pearlmutter 1994, "Fast exact multiplication by the Hessian", section 4.1.
"""

from collections.abc import Callable, Collection, Sequence

import torch
from torch import Tensor

from maml_analysis.learning.parameters import Params

_NARROW = 16


class ForwardPass:
    """Of parameters [T, ...] on inputs [T, N, :]. Nothing here is recorded by autograd.

    A `tangent` is a direction in the parameters, and may leave out whole layers.
    """

    def __init__(self, layers: Sequence[str], is_tanh: bool, params: Params, x: Tensor) -> None:
        self.names = [(f"{layer}.weight", f"{layer}.bias") for layer in layers]
        self.weights = [params[weight].detach() for weight, _ in self.names]
        self.is_tanh = is_tanh
        self.inputs: list[Tensor] = []
        for weight, (_, bias) in zip(self.weights, self.names, strict=True):
            if self.inputs:
                x = _tanh_in_place(x) if is_tanh else x.relu_()
            self.inputs.append(x)
            x = _affine(x, weight, params[bias].detach())
        self.head = x

    def through_activation(self, x: Tensor, layer: int, in_place: bool = True) -> Tensor:
        """x times the derivative of the activation that feeds `layer`, in one pass."""
        out, aten = x if in_place else torch.empty_like(x), torch.ops.aten
        if self.is_tanh:
            aten.tanh_backward.grad_input(x, self.inputs[layer], grad_input=out)
        else:
            aten.threshold_backward.grad_input(x, self.inputs[layer], 0, grad_input=out)
        return out

    def moves(self, tangent: Params) -> tuple[dict[int, Tensor], Tensor]:
        """How the layers' inputs move along `tangent`, where they do, and the head [T, N, :]."""
        moves: dict[int, Tensor] = {}
        x = None
        for layer, (weight, bias) in enumerate(self.names):
            if x is not None:
                moves[layer] = self.through_activation(x, layer)
            if weight in tangent:
                x = _affine(self.inputs[layer], tangent[weight], tangent[bias])
                if layer in moves:
                    x.baddbmm_(moves[layer], self.weights[layer].mT)
            elif layer in moves:
                x = moves[layer].bmm(self.weights[layer].mT)
        return moves, torch.zeros_like(self.head) if x is None else x

    def down_to(self, names: Collection[str]) -> range:
        """The layers from the head to the first with a parameter in `names`."""
        wanted = [layer for layer, (weight, _) in enumerate(self.names) if weight in names]
        return range(len(self.names) - 1, min(wanted, default=len(self.names)) - 1, -1)


class BackwardPass:
    """The `gradients` of a loss for the parameters `names`, from its gradient `at_head`.

    Only with `second_order` does it keep what `hessian_product` needs.
    """

    def __init__(
        self,
        forward: ForwardPass,
        at_head: Tensor,
        names: Collection[str],
        second_order: bool = False,
    ) -> None:
        self._forward = forward
        self.gradients: Params = {}
        # The loss's gradients at each layer's outputs before the activation, and at its inputs.
        self._errors: dict[int, Tensor] = {}
        self._input_errors: dict[int, Tensor] = {}
        self._curvatures: dict[int, Tensor] = {}
        is_curved = second_order and forward.is_tanh
        error, layers = at_head, forward.down_to(names)
        for layer in layers:
            if second_order and layer:
                self._errors[layer] = error
            weight, bias = forward.names[layer]
            if weight in names:
                self.gradients[weight] = _outer_sum(error, forward.inputs[layer])
                self.gradients[bias] = error.sum(1)
            if layer - 1 in layers:
                error = error.bmm(forward.weights[layer])
                if is_curved:
                    self._input_errors[layer] = error
                error = forward.through_activation(error, layer, in_place=not is_curved)

    def hessian_product(
        self, tangent: Params, names: Collection[str], gradient_move: Callable[[Tensor], Tensor]
    ) -> Params:
        """How the gradients for `names` move along `tangent`. One of the two is within this pass's.

        `gradient_move` says how the loss's gradient moves when the head does, both [T, N, :].
        """
        forward, product = self._forward, {}
        moves, head_move = forward.moves(tangent)
        move, layers = gradient_move(head_move), forward.down_to(names)
        for layer in layers:
            weight, bias = forward.names[layer]
            if weight in names:
                product[weight] = _outer_sum(move, forward.inputs[layer])
                product[bias] = move.sum(1)
                if layer in moves:
                    product[weight] += _outer_sum(self._errors[layer], moves[layer])
            if layer - 1 in layers:
                move = move.bmm(forward.weights[layer])
                if weight in tangent:
                    move.baddbmm_(self._errors[layer], tangent[weight])
                move = forward.through_activation(move, layer)
                if forward.is_tanh and layer in moves:
                    move.addcmul_(self._curvature(layer), moves[layer], value=-2)
        return product

    def _curvature(self, layer: int) -> Tensor:
        """tanh' = 1 - y^2 moves by -2 y dy. This is y times the error that tanh' multiplies."""
        if layer not in self._curvatures:
            self._curvatures[layer] = self._input_errors.pop(layer).mul_(
                self._forward.inputs[layer]
            )
        return self._curvatures[layer]


def _tanh_in_place(x: Tensor) -> Tensor:
    """As 2 sigmoid(2x) - 1, which is within 2e-7 and takes a third of PyTorch's time on AMD."""
    return torch.add(x.new_full((), -1), x.mul_(2).sigmoid_(), alpha=2, out=x)


def _affine(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """A narrow result keeps its samples adjacent in memory, which the loss runs through quickly."""
    if weight.shape[1] < _NARROW:
        return torch.baddbmm(bias[..., None], weight, x.mT).mT
    return torch.baddbmm(bias[:, None], x, weight.mT)


def _outer_sum(errors: Tensor, x: Tensor) -> Tensor:
    """[T, N, a], [T, N, b] -> [T, a, b]. BLAS is far quicker with a narrow factor on the left."""
    return x.mT.bmm(errors).mT if x.shape[-1] < _NARROW else errors.mT.bmm(x)
