"""The meta-loss of one iteration's episodes, with its gradient and Fisher matrix."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial, reduce

import numpy as np
import torch
from torch import Tensor

from maml_analysis.errors import NumericalError
from maml_analysis.learning.analytic import AnalyticPolicy
from maml_analysis.learning.experience import Experience
from maml_analysis.learning.inner import PpoInnerStep, VpgInnerStep
from maml_analysis.learning.meta_loss import plain_gradient, readapted, task_losses
from maml_analysis.learning.method import Method
from maml_analysis.learning.natural_gradient import Product, fisher_operator
from maml_analysis.learning.outer_step import Evaluation, Gradient
from maml_analysis.learning.parameters import Params, detached, flatten, shifted, unflatten
from maml_analysis.workers.pool import Workers

# Both count hidden activations. A chunk of tasks is sized to stay in the processor's cache; the
# Fisher product keeps the graphs of its first chunks, about 400 MB, and rebuilds the others.
_CHUNK_ACTIVATIONS = 1_300_000
_KEPT_ACTIVATIONS = 12_000_000
_MORE_ON_A_GPU = 20
"""Both are that much larger there, where launching an operation is most of its cost."""
_MIN_FISHER_SAMPLES = 200


class MetaObjective:
    """The mean of `task_losses`, computed chunk by chunk on threads and summed in task order.

    Gradients and steps are flat vectors, in the parameters' order.
    """

    def __init__(self, method: Method, experience: Experience, workers: Workers) -> None:
        self.method, self.experience, self._workers = method, experience, workers
        self._tasks, self._samples = experience.batches[0].weights.shape
        self._room = 1 if experience.batches[0].weights.is_cpu else _MORE_ON_A_GPU

    @staticmethod
    def moved(params: Params, step: Tensor) -> Params:
        return unflatten(flatten(params.values()) + step, params)

    def minibatches(self, n: int, epochs: int, rng: np.random.Generator) -> Iterator[Gradient]:
        """The gradient of each of `n` random parts of the experience, for each epoch."""
        method, (*supports, query) = self.method, self.experience.batches
        network = method.policy.network
        if supports or n == 1 or not network.has_forward_pass:
            for _ in range(epochs):
                for part in self.experience.split(n, rng) if n > 1 else [self.experience]:
                    yield MetaObjective(method, part, self._workers)._loss_and_gradient
            return
        # Plain PPO takes many small steps, so all that they share is done once.
        pool = query.pooled()
        scaled = network.inputs.scaled(pool.observations, pool.weights.dtype)
        for _ in range(epochs):
            for batch in pool._replace(observations=scaled).split(n, rng):
                yield partial(plain_gradient, method, batch)

    def _loss_and_gradient(self, params: Params) -> tuple[float, Tensor]:
        evaluation, gradient = self.gradient(params)
        return evaluation.loss, gradient

    def _activations(self, samples: int) -> int:
        return samples * max(self.method.policy.network.units, 32)

    def _chunks(self, samples: int) -> list[slice]:
        full = self._tasks * self._activations(samples) / (_CHUNK_ACTIVATIONS * self._room)
        # An even number of equal chunks keeps two threads busy, if there is work enough for two.
        count = min(self._tasks, 2 * math.ceil(full / 2)) if full > 0.2 else 1
        edges = [self._tasks * index // count for index in range(count + 1)]
        return [slice(*edges[index : index + 2]) for index in range(count)]

    def _losses(self, params: Params, tasks: slice) -> Tensor:
        values = task_losses(analytic(self.method), params, self.experience.of_tasks(tasks))
        return torch.stack(values).sum(dim=1) / self._tasks

    def _summed(self, function: Callable[[slice], Tensor], samples: int) -> Tensor:
        chunks = self._chunks(samples)
        each = self._workers.on_threads if len(chunks) > 1 and self._room == 1 else map
        return reduce(torch.add, each(function, chunks))

    def evaluate(self, params: Params) -> Evaluation:
        return Evaluation(*self._summed(partial(self._losses, params), self._samples).tolist())

    def gradient(self, params: Params) -> tuple[Evaluation, Tensor]:
        """The evaluation at `params`, and the flattened meta-gradient."""

        @torch.enable_grad()
        def of_chunk(tasks: slice) -> Tensor:
            leaves = _leaves(params)
            values = self._losses(leaves, tasks)
            gradients = torch.autograd.grad(values[0], [*leaves.values()], materialize_grads=True)
            return flatten([values.detach(), *gradients])

        total = self._summed(of_chunk, self._samples)
        if not (total[0].isfinite() and total[2:].isfinite().all()):
            raise NumericalError(
                "the meta-loss or its gradient is not finite; try a smaller inner_lr"
            )
        return Evaluation(*total[:2].tolist()), total[2:]

    def fisher(self, params: Params, rng: np.random.Generator, fraction: float = 1.0) -> Product:
        """v -> the mean over tasks of J' F J v, at the parameters that gathered the experience.

        A `fraction` of the samples gives the derivatives, but at the points that all led to.
        """
        batches, moves, _ = self.experience
        size = max(math.ceil(fraction * self._samples), _MIN_FISHER_SAMPLES)
        size = min(size, self._samples)
        subsample = Experience([batch.subsample(size, rng) for batch in batches], moves)
        kept: dict[int, Product] = {}

        @torch.enable_grad()
        def build(tasks: slice) -> Product:
            (*supports, query), moves, _ = subsample.of_tasks(tasks)
            leaves, method = _leaves(params), analytic(self.method)
            policy = method.policy
            adapted = start = policy.for_tasks(leaves, len(query.weights))
            for support, move in zip(supports, moves, strict=True):
                reached = shifted(detached(adapted), move)
                adapted = readapted(method, adapted, support, move)
                adapted = shifted(adapted, {k: reached[k] - adapted[k].detach() for k in move})
            outputs = policy.outputs(adapted, query.observations)
            weights = query.weights / self._tasks
            if supports and self.method.outer.bound_unadapted:
                outputs = torch.cat([outputs, policy.outputs(start, supports[0].observations)], 1)
                weights = torch.cat([weights, supports[0].weights / self._tasks], 1)
            return fisher_operator(policy.distribution, outputs, weights, [*leaves.values()])

        def of_chunk(vector: Tensor, tasks: slice) -> Tensor:
            product = kept.get(tasks.start) or build(tasks)
            if (
                tasks.stop * self._activations(size) * len(batches)
                <= _KEPT_ACTIVATIONS * self._room
            ):
                kept[tasks.start] = product
            return product(vector)

        return lambda vector: self._summed(partial(of_chunk, vector), size)


def analytic(method: Method) -> Method:
    """A user's inner step may ask for any derivative, so it keeps autograd."""
    policy = method.policy
    is_ours = type(method.inner).__module__.startswith("maml_analysis.")
    if (
        policy.network.has_forward_pass
        and is_ours
        and isinstance(method.inner, VpgInnerStep | PpoInnerStep)
    ):
        return replace(method, policy=AnalyticPolicy(policy.network, policy.distribution))
    return method


def _leaves(params: Params) -> Params:
    return {name: value.requires_grad_() for name, value in detached(params).items()}
