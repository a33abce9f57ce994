"""Episodes made ready for a loss."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol, Self

import numpy as np
import torch
from torch import Tensor

from maml_analysis.envs.episodes import Episodes
from maml_analysis.learning.advantages import Advantages
from maml_analysis.learning.distributions import Distribution


class Support(Protocol):
    """What an inner step learns from: a `Batch`, unless the step gathers its own."""

    def shuffled(self, rngs: Sequence[np.random.Generator]) -> Self:
        """The same experience, saying nothing of the task."""


class Batch(NamedTuple):
    """Samples [T, N, ...]. A task's weights sum to 1 and are zero on padding."""

    observations: Tensor
    actions: Tensor
    advantages: Tensor
    weights: Tensor
    behaviour: Tensor
    """The outputs of the policy that acted."""
    behaviour_log_probs: Tensor

    def mean(self, values: Tensor) -> Tensor:
        """[T, N] -> [T]: the mean over each task's valid steps."""
        return (values * self.weights).sum(dim=1)

    def map(self, function: Callable[[Tensor], Tensor]) -> Self:
        return type(self)(*map(function, self))

    def of_tasks(self, tasks: slice | Tensor) -> Self:
        return self.map(lambda field: field[tasks])

    def pooled(self) -> Self:
        """The valid samples of all tasks, as one task's."""
        valid = self.weights > 0
        pool = self.map(lambda field: field[valid][None])
        return pool._replace(weights=pool.weights / len(valid))

    def split(self, count: int, rng: np.random.Generator) -> Iterator[Self]:
        """One task's samples, dealt at random into `count` minibatches, or one for each sample."""
        pool = self if len(self.weights) == 1 and self.weights.all() else self.pooled()
        order = torch.from_numpy(rng.permutation(pool.weights.shape[1])).to(pool.weights.device)
        parts = (
            field[0].index_select(0, order)[None].tensor_split(min(count, len(order)), 1)
            for field in pool
        )
        for fields in zip(*parts, strict=True):
            part = type(self)(*fields)
            yield part._replace(weights=part.weights / part.weights.sum())

    def subsample(self, size: int, rng: np.random.Generator) -> Self:
        """`size` samples of each task, without replacement and valid ones first."""
        if size >= self.weights.shape[1]:
            return self
        keys = rng.random(self.weights.shape) + (self.weights == 0).cpu().numpy()
        chosen = torch.from_numpy(np.argpartition(keys, size, axis=1)[:, :size])
        tasks = torch.arange(len(chosen))[:, None]
        part = self.map(lambda field: field[tasks, chosen])
        return part._replace(weights=part.weights / part.weights.sum(dim=1, keepdim=True))

    def shuffled(self, rngs: Sequence[np.random.Generator]) -> Self:
        """The same samples with each task's advantages dealt out at random."""
        advantages = self.advantages.numpy().copy()
        for row, valid, rng in zip(advantages, self.weights.numpy() > 0, rngs, strict=True):
            row[valid] = rng.permutation(row[valid])
        return self._replace(advantages=torch.from_numpy(advantages))

    @classmethod
    def join(cls, batches: Sequence[Self]) -> Self:
        return cls._make(torch.cat(fields) for fields in zip(*batches, strict=True))


def make_batch(
    episodes: Episodes,
    behaviour: np.ndarray,
    distribution: Distribution,
    estimator: Advantages,
    states: np.ndarray | None = None,
    dtype: type = np.float32,
) -> Batch:
    """From episodes, and the policy's outputs [task, episode, time, K] that drew their actions.

    The baseline reads `states`, by default the observations. Those are kept as `dtype`.
    """
    mask = episodes.mask
    tasks = zip(
        episodes.observations if states is None else states, episodes.rewards, mask, strict=True
    )
    advantages = np.stack([estimator.of_task(*task) for task in tasks])
    weights = estimator.weights(mask)

    def samples(array: np.ndarray, real: type = np.float32) -> Tensor:
        # Pictures stay bytes, at a quarter of the memory.
        array = array.astype({"f": real, "u": np.uint8}.get(array.dtype.kind, np.int64), "C")
        array[~mask] = 0
        return torch.from_numpy(array).flatten(1, 2)

    actions, outputs = samples(episodes.actions), samples(behaviour)
    return Batch(
        samples(episodes.observations, dtype),
        actions,
        samples(advantages),
        samples(weights),
        outputs,
        distribution.log_prob(outputs, actions),
    )
