"""One iteration's samples, as an outer step sees them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from maml_analysis.learning.batch import Batch
from maml_analysis.learning.parameters import Params, joined, of_tasks, on_device


class Experience(NamedTuple):
    """What adapting to some tasks left behind."""

    batches: Sequence[Batch]
    """One for each inner step, then one from the adapted policies."""
    moves: Sequence[Params]
    """What each inner step added to the adapted groups [T, ...]."""
    first_advantages: Tensor | None = None
    """A critic's, for the first batch. The inner step never sees them."""

    @property
    def unadapted(self) -> Batch:
        """The first batch, with the advantages that the outer step uses."""
        first, own = self.batches[0], self.first_advantages
        return first if own is None else first._replace(advantages=own)

    def with_advantages(self, advantages: Sequence[Tensor]) -> Self:
        """With a critic's advantages [T, N] for each batch."""
        *supports, query = self.batches
        batches = [*supports, query._replace(advantages=advantages[-1])]
        return type(self)(batches, self.moves, advantages[0] if supports else None)

    def of_tasks(self, tasks: slice | Tensor) -> Self:
        batches, first = [batch.of_tasks(tasks) for batch in self.batches], self.first_advantages
        moves = [of_tasks(move, tasks) for move in self.moves]
        return type(self)(batches, moves, None if first is None else first[tasks])

    def to(self, device: str) -> Self:
        batches = [batch.map(lambda field: field.to(device)) for batch in self.batches]
        moves, first = [on_device(move, device) for move in self.moves], self.first_advantages
        return type(self)(batches, moves, None if first is None else first.to(device))

    def split(self, count: int, rng: np.random.Generator) -> Iterator[Self]:
        """`count` random minibatches that hold each of the last batch's samples once.

        An inner step needs all of its task's episodes, so with one, whole tasks are dealt out. Only
        if there are too few for that are the adapted policy's samples divided as well.
        """
        *supports, query = self.batches
        if not supports:
            yield from (type(self)([part], []) for part in query.split(count, rng))
            return
        groups = np.array_split(rng.permutation(len(query.weights)), min(count, len(query.weights)))
        for number, tasks in enumerate(groups):
            own = self.of_tasks(torch.from_numpy(tasks))
            *supports, query = own.batches
            shares = len(range(number, count, len(groups)))
            for part in query.split(shares, rng) if shares > 1 else [query]:
                yield own._replace(batches=[*supports, part])

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        batches = [Batch.join(step) for step in zip(*(p.batches for p in parts), strict=True)]
        return cls(batches, [joined(step) for step in zip(*(p.moves for p in parts), strict=True)])
