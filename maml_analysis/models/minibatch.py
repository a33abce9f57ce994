"""Linear CKA from the sum of each batch's unbiased HSIC (Nguyen et al. 2021)."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from maml_analysis.errors import InputError
from maml_analysis.measures.catalogue import Value
from maml_analysis.models.accumulating import MINIBATCH_CKA, Layer, Pair
from maml_analysis.models.grams import gram_of, is_safe, precision_of

_WIDE, _STRIP = 4096, 64


@dataclass(frozen=True)
class Gram:
    products: Tensor

    def __len__(self) -> int:
        return len(self.products)


def as_small(x: Tensor) -> Tensor | Gram:
    """All that is needed of a batch [sample, unit], in memory of its own."""
    return Gram(gram_of([x])) if x.shape[1] > max(4 * len(x), _WIDE) else x.clone()


class MinibatchCka:
    """It holds nothing but one batch, however wide the layers. Batches must be random."""

    def __init__(self, pairs: Sequence[Pair]) -> None:
        self._pairs = pairs
        self._layers = list(dict.fromkeys(layer for pair in pairs for layer in pair))
        self._hsic = np.zeros((len(self._layers),) * 2)

    def add(self, batch: Mapping[Layer, Tensor | Gram]) -> None:
        if len(sizes := {len(batch[layer]) for layer in self._layers}) > 1:
            raise InputError(f"{MINIBATCH_CKA} needs as many samples in every layer")
        if (n := sizes.pop()) < 4:
            return
        by_width, grams = defaultdict[int, dict[int, Tensor]](dict), {}
        for place, x in enumerate(batch[layer] for layer in self._layers):
            if isinstance(x, Gram):
                grams[place] = x.products
            else:
                by_width[x.shape[1]][place] = x
        groups = [list(own.values()) for own in by_width.values()]
        dtype = precision_of(*chain(*groups))
        hsic, squares = _unbiased_hsic(n, groups, list(grams.values()), dtype)
        if dtype != torch.float64 and not is_safe(squares):
            hsic, _ = _unbiased_hsic(n, groups, list(grams.values()), torch.float64)
        places = [*chain(*by_width.values()), *grams]
        # Weighted by its size, so that a short last batch counts for less.
        self._hsic[np.ix_(places, places)] += hsic.numpy() / (n - 3)

    def values(self) -> dict[Pair, list[Value]]:
        if not np.isfinite(hsic := self._hsic).all():
            raise InputError("the activations hold NaN or infinite values")
        found, places = {}, {layer: place for place, layer in enumerate(self._layers)}
        for pair in self._pairs:
            x, y = (places[layer] for layer in pair)
            if min(own := (hsic[x, x], hsic[y, y])) > 0:
                found[pair] = [Value(hsic[x, y] / math.sqrt(own[0] * own[1]), "similarity")]
            else:
                found[pair] = [Value(math.nan, "similarity", "no batch has 4 samples that differ")]
        return found


def _unbiased_hsic(
    n: int, groups: Sequence[Sequence[Tensor]], grams: Sequence[Tensor], dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """n (n - 3) HSIC_1 of every two layers (Song et al. 2007), and the samples' squared norms.

    The layers of a group are equally wide. Those that are given by their `grams` come last.
    """
    device = next(chain(*groups, grams)).device
    stacks = [torch.stack([x.to(device, dtype) for x in own]) for own in groups]
    for x in stacks:
        x -= x.mean(1, keepdim=True)
    whole = [torch.stack([x.to(device, dtype) for x in grams])] if grams else []
    step, products, diagonals = _STRIP * math.ceil(n / (4 * _STRIP)), [], []
    # A Gram matrix is symmetric, so only strips of its lower half are worked out.
    for start in range(0, n, step):
        parts = [x[:, start:] @ x[:, start : start + step].mT for x in stacks]
        parts += [x[:, start:, start : start + step] for x in whole]
        strips = torch.cat(parts) if whole or parts[1:] else parts[0]
        diagonals.append(strips.diagonal(0, 1, 2).clone())
        strips[:, :step] *= 0.5**0.5
        products.append(strips.flatten(1) @ strips.flatten(1).T)
    # With centred features, the estimator needs only the Gram matrices and their diagonals.
    norms = torch.cat(diagonals, 1).cpu().double()
    traces = torch.outer(norms.sum(1), norms.sum(1)) / ((n - 1) * (n - 2))
    hsic = 2 * torch.stack(products).cpu().double().sum(0) + traces - n / (n - 2) * norms @ norms.T
    return hsic, norms
