"""A job's tasks, where they are labelled: what an analysis adapts on, and is scored on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from maml_analysis.envs.episodes import Episodes, Simulation
from maml_analysis.envs.labelled import LabelledFamily
from maml_analysis.errors import NumericalError
from maml_analysis.learning.batch import Batch
from maml_analysis.learning.parameters import Params
from maml_analysis.learning.sampling import Rollout, TaskGroup
from maml_analysis.learning.supervised.batches import LabelledBatch, batches_of


@dataclass(frozen=True)
class LabelledRollout(Rollout):
    """Each of its episodes is one batch, whose samples take the place of the steps."""

    first: LabelledBatch

    @property
    def batch(self) -> Batch:
        return self.first


@dataclass(frozen=True)
class LabelledGroup(TaskGroup):
    family: LabelledFamily

    def support(self, params: Params, episodes: int, *stream: int | str) -> Batch:
        """Every inner step learns from the same support set, and never from a query."""
        return batches_of(self.family, self.tasks, 0)[0]

    def explore(self, params: Params, episodes: int, *stream: int | str) -> Rollout:
        return self._predicted(params, batches_of(self.family, self.tasks, 0))

    def roll_out(
        self,
        params: Params,
        episodes: int,
        *stream: int | str,
        mean_actions: bool = False,
        watch: Callable[[Simulation], None] | None = None,
    ) -> Rollout:
        return self._predicted(params, batches_of(self.family, self.tasks, episodes)[1:])

    @torch.no_grad()
    def _predicted(self, params: Params, batches: Sequence[LabelledBatch]) -> Rollout:
        """Batch by batch, so that each has its own statistics, as in training."""
        outputs = np.stack([self.policy.outputs(params, each.observations) for each in batches], 1)
        if not np.isfinite(outputs).all():
            raise NumericalError("the network's outputs are not finite; try a smaller inner step")
        x, y = (np.stack([each[field] for each in batches], 1) for field in (0, 1))
        scores, name = self.family.scored(outputs, y), self.family.scores.main.name
        whole = np.ones(scores.shape, dtype=bool)
        episodes = Episodes(x, y, scores, None, whole, outcomes={name: scores.mean(axis=2)})
        return LabelledRollout(self.method, episodes, outputs, batches[0])
