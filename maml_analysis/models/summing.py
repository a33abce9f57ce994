"""Adding up the products that `measures.moments` needs, a chunk of samples at a time."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate, product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from maml_analysis.measures.moments import FINE_IN_FLOAT32, OF_CHANGES, LayerSums, PairSums
from maml_analysis.measures.representation import Representation
from maml_analysis.models.grams import products

_SAMPLES_IN_A_CHUNK, _MOST_NUMBERS = 1536, 8_000_000


class Sums:
    """For `pairs` of layers. `first` has some activations of each, for its centre and scale."""

    def __init__(
        self, first: Mapping[Any, Representation], pairs: Sequence[Any], measures: Sequence[str]
    ) -> None:
        # Products are the whole cost, and take half the time in single precision.
        is_single = FINE_IN_FLOAT32.issuperset(measures) and all(
            x.tolerance > 1e-9 for x in first.values()
        )
        dtype = np.float32 if is_single else np.float64
        enough = 0 if is_single else 2 * max(x.values.shape[1] for x in first.values()) + 1
        self.layers = {key: LayerSums(x, dtype, enough) for key, x in first.items()}
        self.pairs = {pair: PairSums(*(self.layers[key] for key in pair)) for pair in pairs}
        self._has_changes = bool(OF_CHANGES.intersection(measures))
        partners, together = defaultdict(list), defaultdict(list)
        for x, y in pairs:
            partners[x].append(y)
        for x, own in partners.items():
            together[tuple(own)].append(x)
        # Each layer's rows follow those of the others that have the same partners.
        order = dict.fromkeys(key for ys, xs in together.items() for key in (*xs, *ys))
        ends = list(accumulate((self.layers[key].width + 2 for key in order), initial=0))
        self._rows = dict(zip(order, map(slice, ends, ends[1:]), strict=True))
        length = min(max(_MOST_NUMBERS // ends[-1], _SAMPLES_IN_A_CHUNK // 4), _SAMPLES_IN_A_CHUNK)
        self._chunk = torch.from_numpy(np.empty((ends[-1], length), dtype))
        self._filled = dict.fromkeys(order, 0)
        self._blocks = [
            block for ys, xs in together.items() for block in product(*map(self._runs, (xs, ys)))
        ]

    def _runs(self, keys: Sequence[Any]) -> list[list[Any]]:
        """Of layers whose rows are adjacent: one large product is faster than many small ones."""
        runs: list[list[Any]] = []
        for key in keys:
            if not runs or self._rows[runs[-1][-1]].stop != self._rows[key].start:
                runs.append([])
            runs[-1].append(key)
        return runs

    def add(self, batch: Mapping[Any, Tensor]) -> None:
        """Each is [sample, unit]. A pair has as many samples, and two pairs need not."""
        for (x, y), pair in self.pairs.items() if self._has_changes else ():
            if pair.x.width == pair.y.width:
                change = (batch[y].double() - batch[x]) / pair.x.scale
                pair.change += change.sum(0).numpy()
                pair.squared_change += change.square().sum().item()
        left, length = {key: batch[key] for key in self._rows}, self._chunk.shape[1]
        while left:
            for key, x in left.items():
                start, count = self._filled[key], min(len(x), length - self._filled[key])
                self._chunk[self._rows[key]][:-2, start : start + count] = x[:count].T
                self._filled[key], left[key] = start + count, x[count:]
            if left := {key: x for key, x in left.items() if len(x)}:
                self.flush()

    def flush(self) -> None:
        """Below a layer's units come each sample's squared norm and a 1. The products of such
        columns hold the means, and the debiased estimator's fourth moments."""
        for key, layer in self.layers.items():
            rows, count = self._chunk[self._rows[key]], self._filled[key]
            units = rows[:-2].sub_(torch.from_numpy(layer.offset)[:, None]).div_(layer.scale)
            rows[-2], rows[-1], rows[:, count:] = torch.linalg.vecdot(units, units, dim=0), 1, 0
            torch.from_numpy(layer.own).add_(products(rows, rows))
            layer.note_norms(rows[-2, :count].numpy())
            self._filled[key] = 0
        for xs, ys in self._blocks:
            sides = (self._chunk[self._rows[k[0]].start : self._rows[k[-1]].stop] for k in (xs, ys))
            found = products(*sides)
            for x, y in product(xs, ys):
                own = found[self._within(x, xs), self._within(y, ys)]
                torch.from_numpy(self.pairs[x, y].cross).add_(own)

    def _within(self, key: Any, run: Sequence[Any]) -> slice:
        start = self._rows[run[0]].start
        return slice(self._rows[key].start - start, self._rows[key].stop - start)
