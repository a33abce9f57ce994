"""A GRU and an LSTM over packed sequences, which have no padding.

The sequences are sorted from the longest, and their rows [N, :] come time step after time step.
`sizes` has the number of sequences that reach each step. `weights` are in PyTorch's order and
layout: those on the input and on the state, and then their biases.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def gru(x: Tensor, weights: Sequence[Tensor], sizes: Sequence[int]) -> Tensor:
    """[N, inputs] -> [N, units], from a state of zeros (Cho et al. 2014, in PyTorch's form)."""
    on_input, on_state, input_bias, state_bias = weights
    projected = torch.addmm(input_bias, x, on_input.T)
    states: Tensor = _Gru.apply(projected, on_state, state_bias, sizes)
    return states


def lstm(x: Tensor, weights: Sequence[Tensor], sizes: Sequence[int]) -> Tensor:
    """The same for an LSTM. Its fused kernel wants padding, which follows all that is read."""
    is_step = torch.arange(sizes[0], device=x.device) < x.new_tensor(sizes)[:, None]
    rows = is_step.flatten().nonzero()[:, 0]
    padded = x.new_zeros(is_step.numel(), x.shape[1]).index_copy(0, rows, x)
    zeros = x.new_zeros(1, sizes[0], weights[1].shape[1])
    states = _fused_lstm(padded.unflatten(0, is_step.shape), (zeros, zeros), weights)[0]
    return torch.index_select(states.flatten(0, 1), 0, rows)


def lstm_step(x: Tensor, weights: Sequence[Tensor], state: Tensor) -> Tensor:
    """[B, 2 units]: the outputs, and then the cells."""
    halves = [half.contiguous() for half in state[None].chunk(2, dim=2)]
    return torch.cat(_fused_lstm(x[None], halves, weights)[1:], dim=2)[0]


def _fused_lstm(
    x: Tensor, state: Sequence[Tensor], weights: Sequence[Tensor]
) -> tuple[Tensor, ...]:
    """With biases, one layer, no dropout, one direction, and time first."""
    return torch.lstm(
        x, tuple(state), tuple(weights), True, 1, 0.0, torch.is_grad_enabled(), False, False
    )


def _earlier(steps: Sequence[Tensor], sizes: Sequence[int]) -> list[Tensor]:
    """For each step after the first, the rows of the step before whose sequences go on."""
    return [
        rows if size == before else rows[:size]
        for rows, before, size in zip(steps, sizes, sizes[1:], strict=False)
    ]


class _Gru(torch.autograd.Function):
    """r, z = sigmoid(x_rz + W_rz h), n = tanh(x_n + r W_n h), h' = (1 - z) n + z h.

    All that the way back multiplies by is known beforehand, so a step back is three operations.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, sizes: Sequence[int]) -> Tensor:
        units = weight.shape[1]
        # tanh(a) = 2 sigmoid(2 a) - 1, and PyTorch's sigmoid can be eight times as fast.
        gates, candidates, minus_one = x + bias, 2 * x[:, 2 * units :], x.new_tensor(-1)
        gates[:, 2 * units :] = bias[2 * units :]
        states, transposed = torch.empty_like(candidates), weight.T.contiguous()
        after = states.split(sizes)
        before = [x.new_zeros(sizes[0], units), *_earlier(after, sizes)]
        wholes = (gates, gates[:, : 2 * units], *gates.chunk(3, dim=1), candidates)
        steps = zip(before, after, *(each.split(sizes) for each in wholes), strict=True)
        for old, new, all_three, first_two, reset, keep, read, candidate in steps:
            all_three.addmm_(old, transposed)
            first_two.sigmoid_()
            candidate.addcmul_(reset, read, value=2).sigmoid_()
            torch.lerp(torch.add(minus_one, candidate, alpha=2, out=candidate), old, keep, out=new)
        ctx.save_for_backward(weight, gates, candidates, torch.cat(before))
        ctx.sizes = sizes
        return states

    @staticmethod
    def backward(ctx: Any, at_outputs: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        (weight, gates, candidates, before), sizes = ctx.saved_tensors, ctx.sizes
        reset, keep, read = gates.chunk(3, dim=1)
        # The derivatives of h' by the candidate's argument, and by the three products with h.
        by_candidate = torch.ops.aten.tanh_backward(1 - keep, candidates)
        at_gates = torch.empty_like(gates)
        by_reset, by_keep, by_read = at_gates.chunk(3, dim=1)
        sigmoid_backward = torch.ops.aten.sigmoid_backward.grad_input
        sigmoid_backward(by_candidate * read, reset, grad_input=by_reset)
        sigmoid_backward(before - candidates, keep, grad_input=by_keep)
        torch.mul(by_candidate, reset, out=by_read)

        at_states = at_outputs.clone(memory_format=torch.contiguous_format)
        own = at_states.split(sizes)
        wholes = (at_states[:, None], at_gates.unflatten(1, (3, -1)), at_gates, keep)
        steps = zip(
            [None, *_earlier(own, sizes)], own, *(w.split(sizes) for w in wholes), strict=True
        )
        for earlier, at_state, as_one_gate, each_gate, all_three, kept in reversed(list(steps)):
            each_gate.mul_(as_one_gate)
            if earlier is not None:
                earlier.addcmul_(at_state, kept).addmm_(all_three, weight)
        at_weight, at_bias = at_gates.T @ before, at_gates.sum(0)
        torch.mul(by_candidate, at_states, out=by_read)  # An input is not multiplied by r.
        return at_gates, at_weight, at_bias, None
