"""The meta-loss on labelled data: adapt on each task's support set, and take its query loss."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from maml_analysis.envs.labelled import LabelledFamily
from maml_analysis.envs.tasks import Task
from maml_analysis.errors import InputError
from maml_analysis.learning.batch import Batch
from maml_analysis.learning.experience import Experience
from maml_analysis.learning.meta_objective import MetaObjective, analytic
from maml_analysis.learning.method import Method
from maml_analysis.learning.natural_gradient import Product
from maml_analysis.learning.objectives import score_loss
from maml_analysis.learning.outer_step import Gradient
from maml_analysis.learning.parameters import RATES, Params, detached, distance, flatten, select
from maml_analysis.learning.supervised.batches import batches_of
from maml_analysis.learning.supervised.heads import head_alone
from maml_analysis.workers.pool import Workers

_CHUNK_ACTIVATIONS = 400_000
"""A chunk of tasks is sized to stay in the processor's cache."""


class LabelledObjective(MetaObjective):
    """The first pass over it also gives the iteration's scores, so no task adapts twice."""

    def __init__(
        self,
        method: Method,
        family: LabelledFamily,
        tasks: Sequence[Task],
        steps: int,
        workers: Workers,
        device: str = "cpu",
    ) -> None:
        super().__init__(method, Experience(batches_of(family, tasks, 1), []).to(device), workers)
        self.family, self.tasks, self.steps = family, tasks, steps
        self._noted: dict[int, list[Tensor]] = {}

    def _chunks(self, samples: int) -> list[slice]:
        most = max(len(batch.weights[0]) for batch in self.experience.batches)
        size = max(_CHUNK_ACTIVATIONS * self._room // self._activations(most), 1)
        return [slice(first, first + size) for first in range(0, self._tasks, size)]

    def minibatches(self, n: int, epochs: int, rng: np.random.Generator) -> Iterator[Gradient]:
        if n > 1:
            raise InputError(
                "labelled data has no minibatches: they would change a batch's statistics"
            )
        return super().minibatches(n, epochs, rng)

    def fisher(self, params: Params, rng: np.random.Generator, fraction: float = 1.0) -> Product:
        raise InputError("an outer step on labelled data has no Fisher matrix")

    def _adapted(self, params: Params, tasks: slice) -> tuple[Method, Params, Params, Batch]:
        """The method as it is applied, the parameters before and after, and the query batch."""
        method, (support, query) = self.method, self.experience.of_tasks(tasks).batches
        if head := head_alone(method):  # The body runs once, whatever the number of steps.
            features = method.policy.network.shared_features
            support, query = (
                k._replace(observations=features(params, k.observations)) for k in (support, query)
            )
            method, params = replace(method, policy=head), select(params, ["head", RATES])
        else:  # The analytic derivatives take their inputs as constants, which features are not.
            method = analytic(method)
        adapted = start = method.policy.for_tasks(params, len(query.weights))
        for _ in range(self.steps):
            adapted = method.adapt(adapted, support)
        return method, start, adapted, query

    def _query_losses(
        self, params: Params, tasks: slice
    ) -> tuple[Tensor, Method, Params, Params, Batch]:
        method, start, adapted, query = self._adapted(params, tasks)
        outputs = method.policy.outputs(adapted, query.observations)
        if tasks.start not in self._noted:
            moved = distance(detached(select(start, method.groups)), detached(adapted))
            self._noted[tasks.start] = [outputs.detach(), moved]
        log_probs = method.policy.distribution.log_prob(outputs, query.actions)
        return score_loss(log_probs, query), method, start, adapted, query

    def _losses(self, params: Params, tasks: slice) -> Tensor:
        loss = self._query_losses(params, tasks)[0].sum() / self._tasks
        return torch.stack([loss, torch.zeros_like(loss)])

    def summed(self, function: Callable[[slice], Tensor]) -> Tensor:
        """Over the chunks of tasks, in their order."""
        return self._summed(function, self._samples)

    def mean_move(self, params: Params) -> tuple[float, Tensor]:
        """The query loss, and how far the tasks move by their inner steps and one on the query."""

        def of_chunk(tasks: slice) -> Tensor:
            losses, method, start, adapted, query = self._query_losses(detached(params), tasks)
            end = method.adapt(adapted, query)
            return flatten(
                [
                    losses.sum()[None],
                    *((end[k] - start[k]).sum(0) if k in end else 0 * v for k, v in params.items()),
                ]
            )

        total = self.summed(of_chunk) / self._tasks
        return total[0].item(), total[1:]

    def scores(self, params: Params, before: int | None = None) -> dict[str, np.ndarray]:
        """[task] for each, at the `params` that were first evaluated.

        Scoring `before` adapting is extra work, which can be limited to so many tasks.
        """
        query, score = self.experience.batches[-1], self.family.scores.main
        with torch.no_grad():
            if not self._noted:
                self.evaluate(params)
            noted = (self._noted[first] for first in sorted(self._noted))
            outputs, moved = (torch.cat(own).cpu().numpy() for own in zip(*noted, strict=True))
            policy, some = self.method.policy, query.observations[:before]
            unadapted = policy.outputs(policy.for_tasks(params, len(some)), some).cpu().numpy()
        labels = query.actions.cpu().numpy()
        pre = self.family.scored(unadapted, labels[:before]).mean(axis=1)
        post = self.family.scored(outputs, labels).mean(axis=1)
        return {
            f"pre_{score.name}": pre,
            f"post_{score.name}": post,
            "gain": score.sign * (post - pre.mean()),
            "inner_step_size": moved,
        }
