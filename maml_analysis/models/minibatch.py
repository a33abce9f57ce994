"""Linear CKA from the sum of each batch's unbiased HSIC (Nguyen et al. 2021)."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from maml_analysis.errors import InputError
from maml_analysis.measures.catalogue import Value
from maml_analysis.models.accumulating import MINIBATCH_CKA, Layer, Pair
from maml_analysis.models.grams import gram_of, is_safe, precision_of

_WIDE, _STRIP = 4096, 64


@dataclass
class _Stack:
    """One batch of the layers that have one shape. Its memory is used again for the next."""

    values: Tensor
    """[layer, sample, unit]; or, of wide layers, their Gram matrices."""
    holds_grams: bool
    count: int = 0


@dataclass(frozen=True)
class Kept:
    stack: _Stack
    place: int

    def __len__(self) -> int:
        return self.stack.values.shape[1]


class MinibatchCka:
    """It holds nothing but one batch, however wide the layers. Batches must be random."""

    def __init__(self) -> None:
        self._stacks: dict[tuple[object, ...], _Stack] = {}
        self._layers: list[Layer] = []
        self._hsic = np.zeros((0, 0))

    def keep(self, x: Tensor) -> Kept:
        """A copy of all that is needed of a layer's batch [sample, unit]."""
        if is_wide := x.shape[1] > max(4 * len(x), _WIDE):
            x = gram_of([x])
        if not (stack := self._stacks.get(key := (x.shape, x.dtype, x.device, is_wide))):
            stack = self._stacks[key] = _Stack(
                x.new_empty((1, *x.shape), dtype=precision_of(x)), is_wide
            )
        if stack.count == len(stack.values):
            stack.values = torch.cat([stack.values, torch.empty_like(stack.values)])
        stack.values[stack.count] = x
        stack.count += 1
        return Kept(stack, stack.count - 1)

    def add(self, batch: Mapping[Layer, Kept]) -> None:
        if len(sizes := set(map(len, batch.values()))) > 1:
            raise InputError(f"{MINIBATCH_CKA} needs as many samples in every layer")
        if not self._layers:
            self._layers, self._hsic = list(batch), np.zeros((len(batch),) * 2)
        self._stacks = {key: stack for key, stack in self._stacks.items() if stack.count}
        if (n := sizes.pop()) >= 4:
            stacks = list({id(kept.stack): kept.stack for kept in batch.values()}.values())
            starts = dict(
                zip(map(id, stacks), np.cumsum([0, *(k.count for k in stacks)]), strict=False)
            )
            places = [starts[id(batch[k].stack)] + batch[k].place for k in self._layers]
            dtype = precision_of(*(each.values for each in stacks if not each.holds_grams))
            hsic, squares = _unbiased_hsic(n, stacks, dtype)
            if dtype != torch.float64 and not is_safe(squares):
                hsic, _ = _unbiased_hsic(n, stacks, torch.float64)
            # Weighted by its size, so that a short last batch counts for less.
            self._hsic += hsic.numpy()[np.ix_(places, places)] / (n - 3)
        for stack in self._stacks.values():
            stack.count = 0

    def values(self, pairs: Sequence[Pair]) -> dict[Pair, Value]:
        if not np.isfinite(hsic := self._hsic).all():
            raise InputError("the activations hold NaN or infinite values")
        found, places = {}, {layer: place for place, layer in enumerate(self._layers)}
        for pair in pairs:
            x, y = (places[layer] for layer in pair)
            if min(own := (hsic[x, x], hsic[y, y])) > 0:
                found[pair] = Value(hsic[x, y] / math.sqrt(own[0] * own[1]), "similarity")
            else:
                found[pair] = Value(math.nan, "similarity", "no batch has 4 samples that differ")
        return found


def _unbiased_hsic(n: int, stacks: Sequence[_Stack], dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """n (n - 3) HSIC_1 of every two layers (Song et al. 2007), and the samples' squared norms."""
    device, step = stacks[0].values.device, _STRIP * math.ceil(n / (4 * _STRIP))
    layers = [(each.values[: each.count].to(device, dtype), each.holds_grams) for each in stacks]
    for x in (x for x, is_a_gram in layers if not is_a_gram):
        x -= x.mean(1, keepdim=True)
    products, diagonals = [], []
    # A Gram matrix is symmetric, so only strips of its lower half are worked out.
    for start in range(0, n, step):
        own = slice(start, start + step)
        parts = [
            x[:, start:, own].clone() if is_a_gram else x[:, start:] @ x[:, own].mT
            for x, is_a_gram in layers
        ]
        strips = torch.cat(parts) if parts[1:] else parts[0]
        diagonals.append(strips.diagonal(0, 1, 2).clone())
        strips[:, :step] *= 0.5**0.5
        products.append(strips.flatten(1) @ strips.flatten(1).T)
    # With centred features, the estimator needs only the Gram matrices and their diagonals.
    norms = torch.cat(diagonals, 1).cpu().double()
    traces = torch.outer(norms.sum(1), norms.sum(1)) / ((n - 1) * (n - 2))
    hsic = 2 * torch.stack(products).cpu().double().sum(0) + traces - n / (n - 2) * norms @ norms.T
    return hsic, norms
