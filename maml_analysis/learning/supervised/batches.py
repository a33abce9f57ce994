"""Labelled samples as a `Batch`.

A label takes an action's place, and every advantage is 1. So the policy-gradient loss is the
cross-entropy or the squared error, and an inner step that was written for a policy works as it is.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from maml_analysis.envs.labelled import LabelledFamily, Samples
from maml_analysis.envs.tasks import Task
from maml_analysis.learning.batch import Batch


class LabelledBatch(Batch):
    """No policy acted, so its `behaviour` is empty."""

    @classmethod
    def of(cls, samples: Sequence[Samples]) -> Self:
        """From one batch of each task."""
        x, y = (torch.from_numpy(np.stack(field)) for field in zip(*samples, strict=True))
        ones = torch.ones(y.shape[:2])
        return cls(x.flatten(2), y, ones, ones / ones.shape[1], ones[..., None][..., :0], 0 * ones)

    def shuffled(self, rngs: Sequence[np.random.Generator]) -> Self:
        """The same samples with each task's labels dealt out at random."""
        orders = torch.from_numpy(
            np.stack([rng.permutation(self.weights.shape[1]) for rng in rngs])
        )
        labels: Tensor = self.actions[torch.arange(len(orders))[:, None], orders]
        return self._replace(actions=labels)


def batches_of(family: LabelledFamily, tasks: Sequence[Task], count: int) -> list[LabelledBatch]:
    """The support sets, and then so many query batches."""
    drawn = (family.batches(task, count) for task in tasks)
    return [LabelledBatch.of(own) for own in zip(*drawn, strict=True)]
