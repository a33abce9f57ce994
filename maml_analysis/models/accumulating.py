"""Measures over batches: from the activations while they are few, and from sums beyond that."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from maml_analysis.errors import InputError
from maml_analysis.learning.memory import memory_limit
from maml_analysis.measures.catalogue import Measure, Value
from maml_analysis.measures.geometry import MAX_PAIRWISE_SAMPLES, PAIRWISE
from maml_analysis.measures.moments import FROM_SUMS, Sums
from maml_analysis.measures.representation import Representation, Undefined

MINIBATCH_CKA = "cka_minibatch"
_NUMBERS_IN_A_CHUNK = 8_000_000
_MOST_SUMS = 100_000_000


class Layer(NamedTuple):
    model: int
    name: str


Pair = tuple[Layer, Layer]


class Accumulator:
    def __init__(self, pairs: Sequence[Pair], measures: Sequence[Measure]) -> None:
        self._pairs, self._measures = pairs, measures
        self._held: dict[Layer, list[Tensor]] = {layer: [] for pair in pairs for layer in pair}
        self._widths: dict[Layer, int] = {}
        self._numbers = 0
        self._sums: Sums | None = None

    def add(self, batch: Mapping[Layer, Tensor]) -> None:
        for layer, held in self._held.items():
            if (width := batch[layer].shape[1]) != self._widths.setdefault(layer, width):
                advice = "Use pool='mean'; or drop_last, if the model squeezes a batch of one"
                sizes = f"{self._widths[layer]} units in one batch and {width} in another"
                raise InputError(f"the layer {layer.name!r} has {sizes}. {advice}")
            held.append(batch[layer])
            self._numbers += batch[layer].numel()
        if self._numbers > _NUMBERS_IN_A_CHUNK:
            self._add_to_sums() if self._sums or self._sums_pay() else self._check_room()

    def _sums_pay(self) -> bool:
        """A layer's sums are as large as the activations of as many samples as it has units."""
        entries = sum(self._widths[x] * self._widths[y] for x, y in self._pairs)
        entries += sum(width**2 for width in self._widths.values())
        are_possible = all(m.kind != "custom" and m.name in FROM_SUMS for m in self._measures)
        return (
            are_possible and entries < _MOST_SUMS and self._samples() > max(self._widths.values())
        )

    def _samples(self) -> int:
        return min(sum(map(len, held)) for held in self._held.values())

    def _check_room(self) -> None:
        if self._samples() > MAX_PAIRWISE_SAMPLES and (
            names := [m.name for m in self._measures if m.name in PAIRWISE]
        ):
            limit = f"its limit is {MAX_PAIRWISE_SAMPLES} samples"
            raise InputError(f"{names[0]} compares every pair of samples, so {limit}; pass fewer")
        if 4 * self._numbers > memory_limit() / 3:
            advice = f"Use pool='mean', fewer layers or samples, or the measure {MINIBATCH_CKA}"
            raise InputError(
                f"these activations are too wide to sum and too many to hold. {advice}"
            )

    def _add_to_sums(self) -> None:
        chunk = {layer: torch.cat(held) for layer, held in self._held.items()}
        self._held, self._numbers = {layer: [] for layer in chunk}, 0
        if self._sums is None:
            # A few rows give a layer's scale and centre well enough.
            first = {
                layer: Representation(x[:: len(x) // 256 + 1], layer.name)
                for layer, x in chunk.items()
            }
            self._sums = Sums(first, self._pairs, [measure.name for measure in self._measures])
        self._sums.add(
            {k: (x if x.dtype == torch.float64 else x.float()).numpy() for k, x in chunk.items()}
        )

    def values(self) -> dict[Pair, list[Value]]:
        """Of each measure."""
        if self._sums is None:
            return self._from_activations()
        if self._numbers:
            self._add_to_sums()
        for layer, sums in self._sums.layers.items():
            if not np.isfinite(sums.own).all():
                raise InputError(f"{layer.name} holds NaN or infinite values")
        return {pair: [self._from_sums(pair, m) for m in self._measures] for pair in self._pairs}

    def _from_sums(self, pair: Pair, measure: Measure) -> Value:
        assert self._sums
        if measure.needs_same_units and not self._have_same_units(pair):
            return Value(math.nan, measure.kind, "the units do not match")
        try:
            return Value(FROM_SUMS[measure.name](self._sums.pairs[pair]), measure.kind)
        except Undefined as reason:
            return Value(math.nan, measure.kind, str(reason))

    def _have_same_units(self, pair: Pair) -> bool:
        return self._widths[pair[0]] == self._widths[pair[1]]

    def _from_activations(self) -> dict[Pair, list[Value]]:
        """A layer is converted once, and let go after its last pair."""
        last = {layer: pair for pair in self._pairs for layer in pair}
        known, found = dict[Layer, Representation](), {}
        for pair in self._pairs:
            for layer in set(pair) - known.keys():
                known[layer] = Representation(torch.cat(self._held.pop(layer)), layer.name)
            sides = known[pair[0]], known[pair[1]]
            found[pair] = [
                measure(*sides, self._have_same_units(pair)) for measure in self._measures
            ]
            known = {layer: x for layer, x in known.items() if last[layer] != pair}
        return found


class MinibatchCka:
    """Linear CKA from the sum of each batch's unbiased HSIC (Nguyen et al. 2021).

    It holds nothing but one batch's Gram matrices, however wide the layers. Batches must be random.
    """

    def __init__(self, pairs: Sequence[Pair]) -> None:
        self._pairs = pairs
        self._layers = list(dict.fromkeys(layer for pair in pairs for layer in pair))
        self._hsic = np.zeros((len(self._layers),) * 2)

    def add(self, batch: Mapping[Layer, Tensor]) -> None:
        if len(sizes := {len(batch[layer]) for layer in self._layers}) > 1:
            raise InputError(f"{MINIBATCH_CKA} needs as many samples in every layer")
        if (n := sizes.pop()) < 4:
            return
        # In PyTorch, since NumPy's threads would compete with those that run the models.
        is_double = any(batch[layer].dtype == torch.float64 for layer in self._layers)
        grams = torch.empty(
            len(self._layers), n, n, dtype=torch.float64 if is_double else torch.float32
        )
        for gram, layer in zip(grams, self._layers, strict=True):
            x = batch[layer].to(gram)
            x = x - x.mean(0)
            torch.mm(x, x.T, out=gram)
        # With centred features, the estimator needs only the Gram matrices and their diagonals.
        flat, norms = grams.flatten(1), grams.diagonal(0, 1, 2).double()
        traces = torch.outer(norms.sum(1), norms.sum(1)) / ((n - 1) * (n - 2))
        hsic = flat @ flat.T + traces - n / (n - 2) * norms @ norms.T
        # Weighted by its size, so that a short last batch counts for less.
        self._hsic += hsic.numpy() / (n - 3)

    def values(self) -> dict[Pair, list[Value]]:
        if not np.isfinite(self._hsic).all():
            raise InputError("the activations hold NaN or infinite values")
        found = {}
        for pair in self._pairs:
            x, y = map(self._layers.index, pair)
            if min(own := (self._hsic[x, x], self._hsic[y, y])) > 0:
                found[pair] = [Value(self._hsic[x, y] / math.sqrt(own[0] * own[1]), "similarity")]
            else:
                found[pair] = [Value(math.nan, "similarity", "no batch has 4 samples that differ")]
        return found
