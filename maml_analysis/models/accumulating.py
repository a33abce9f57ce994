"""Measures over batches: from the activations while they are few, and from sums beyond that."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from maml_analysis.errors import InputError
from maml_analysis.learning.memory import memory_limit
from maml_analysis.measures.catalogue import Measure, Value
from maml_analysis.measures.geometry import MAX_PAIRWISE_SAMPLES, PAIRWISE
from maml_analysis.measures.moments import FROM_SUMS
from maml_analysis.measures.representation import Representation, Undefined
from maml_analysis.models.grams import gram_of, precision_of
from maml_analysis.models.summing import Sums

MINIBATCH_CKA = "cka_minibatch"
_MOST_HELD = 2_000_000
_OF_GRAMS = {"cka_linear", "cka_linear_debiased", "relative_change"}
_MOST_SUMS, _WIDEST = 100_000_000, 4096


class Layer(NamedTuple):
    model: int
    name: str


Pair = tuple[Layer, Layer]


def by_width(pairs: Sequence[Pair], batch: Mapping[Layer, Tensor]) -> list[list[Pair]]:
    """Those whose sums are small, and the rest: one wide layer must not have all of them held."""
    too_wide = {layer for layer, x in batch.items() if x.shape[1] > _WIDEST}
    narrow = [pair for pair in pairs if too_wide.isdisjoint(pair)]
    wide = [pair for pair in pairs if not too_wide.isdisjoint(pair)]
    return [own for own in (narrow, wide) if own]


class Accumulator:
    def __init__(self, pairs: Sequence[Pair], measures: Sequence[Measure]) -> None:
        self._pairs, self._measures = pairs, measures
        self._held: dict[Layer, list[Tensor]] = {layer: [] for pair in pairs for layer in pair}
        self._widths: dict[Layer, int] = {}
        self._rows = Counter[Layer]()
        self._sums: Sums | None = None

    def add(self, batch: Mapping[Layer, Tensor]) -> None:
        for layer, held in self._held.items():
            if (width := batch[layer].shape[1]) != self._widths.setdefault(layer, width):
                advice = "Use pool='mean'; or drop_last, if the model squeezes a batch of one"
                sizes = f"{self._widths[layer]} units in one batch and {width} in another"
                raise InputError(f"the layer {layer.name!r} has {sizes}. {advice}")
            held.append(batch[layer].cpu())
            self._rows[layer] += len(batch[layer])
        if self._numbers() > _MOST_HELD:
            self._add_to_sums() if self._sums or self._sums_pay() else self._check_room()

    @property
    def has_more_units_than_samples(self) -> bool:
        return any(width > self._rows[layer] for layer, width in self._widths.items())

    def _sums_pay(self) -> bool:
        """A layer's sums are as large as the activations of as many samples as it has units."""
        entries = sum(self._widths[x] * self._widths[y] for x, y in self._pairs)
        entries += sum(width**2 for width in self._widths.values())
        are_possible = all(m.kind != "custom" and m.name in FROM_SUMS for m in self._measures)
        return (
            are_possible and entries < _MOST_SUMS and self._samples() > max(self._widths.values())
        )

    def _samples(self) -> int:
        return min(self._rows.values())

    def _numbers(self) -> int:
        return sum(width * self._rows[layer] for layer, width in self._widths.items())

    def _check_room(self) -> None:
        if self._samples() > MAX_PAIRWISE_SAMPLES and (
            names := [m.name for m in self._measures if m.name in PAIRWISE]
        ):
            limit = f"its limit is {MAX_PAIRWISE_SAMPLES} samples"
            raise InputError(f"{names[0]} compares every pair of samples, so {limit}; pass fewer")
        if 4 * self._numbers() > memory_limit() / 3:
            advice = f"Use pool='mean', fewer layers or samples, or the measure {MINIBATCH_CKA}"
            raise InputError(
                f"these activations are too wide to sum and too many to hold. {advice}"
            )

    def _add_to_sums(self) -> None:
        held, self._held = self._held, {layer: [] for layer in self._held}
        if self._sums is None:
            # A few rows give a layer's scale and centre well enough.
            rows = ((layer, torch.cat(own)) for layer, own in held.items())
            first = {k: Representation(x[:: len(x) // 64 + 1], k.name) for k, x in rows}
            self._sums = Sums(first, self._pairs, [measure.name for measure in self._measures])
        for batch in zip(*held.values(), strict=True):
            self._sums.add(dict(zip(held, batch, strict=True)))

    def values(self) -> dict[Pair, list[Value]]:
        """Of each measure."""
        if self._sums is None:
            return self._from_activations()
        self._sums.flush()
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
        by_grams = all(m.kind != "custom" and m.name in _OF_GRAMS for m in self._measures)
        known, found = dict[Layer, Representation](), dict[Pair, list[Value]]()
        for pair in self._pairs:
            wide = [k for k in pair if by_grams and self._widths[k] > max(_WIDEST, self._rows[k])]
            for layer in set(pair) - known.keys():
                held = self._held[layer]
                x = _narrowed(held, layer.name) if layer in wide else torch.cat(held)
                known[layer] = Representation(x, layer.name)
            are_alike, found[pair] = self._have_same_units(pair), []
            for measure in self._measures:
                sides = known[pair[0]], known[pair[1]]
                if wide and are_alike and measure.needs_same_units:
                    sides = _sizes(*(self._held[layer] for layer in pair))
                found[pair].append(measure(*sides, are_alike))
            for layer in (layer for layer in pair if last[layer] == pair):
                del known[layer], self._held[layer]
        return found


def _narrowed(batches: Sequence[Tensor], name: str) -> Tensor:
    """[sample, sample + 1], with the same inner products about the mean, and the same norm."""
    if not (gram := gram_of(batches)).isfinite().all():
        raise InputError(f"{name} holds NaN or infinite values")
    (squares, directions), dtype = torch.linalg.eigh(gram), precision_of(*batches)
    mean = torch.stack([x.sum(0, dtype=dtype) for x in batches]).double().sum(0) / len(gram)
    rows = directions * squares.clamp(min=0).sqrt()
    return torch.nn.functional.pad(rows, (0, 1), value=mean.norm().item()).to(dtype)


def _sizes(
    ours: Sequence[Tensor], theirs: Sequence[Tensor]
) -> tuple[Representation, Representation]:
    """Two small arrays, whose first has the norm of ours and is as far from the second."""
    rows = (row for x, y in zip(ours, theirs, strict=True) for row in zip(x, y, strict=True))
    norms = np.array([[x.double().norm(), (y.double() - x).norm()] for x, y in rows])
    return Representation(norms * [1, 0]), Representation(norms)
