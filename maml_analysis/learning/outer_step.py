"""What an outer step is, and what it may ask of the meta-objective."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import numpy as np
from torch import Tensor

from maml_analysis.learning.batch import Batch
from maml_analysis.learning.natural_gradient import Product
from maml_analysis.learning.objectives import ratio_loss
from maml_analysis.learning.parameters import Params
from maml_analysis.learning.part import Part

OuterState = dict[str, Tensor]
"""What an outer step carries between iterations, such as Adam's moments. It starts empty."""
Gradient = Callable[[Params], tuple[float, Tensor]]
"""Meta-parameters -> a minibatch's loss and its flat gradient."""


class Evaluation(NamedTuple):
    loss: float
    kl: float
    """Mean KL from the adapted policies that acted to those that these parameters lead to, plus
    that of the unadapted policy if the outer step bounds it."""


class Objective(Protocol):
    """`MetaObjective` has the formulas."""

    def evaluate(self, params: Params) -> Evaluation: ...
    def gradient(self, params: Params) -> tuple[Evaluation, Tensor]: ...
    def minibatches(self, n: int, epochs: int, rng: np.random.Generator) -> Iterator[Gradient]: ...
    def fisher(self, params: Params, rng: np.random.Generator, fraction: float = 1) -> Product: ...
    def moved(self, params: Params, step: Tensor) -> Params: ...


class OuterStep(Part):
    """Subclass this and write `step`. docs/extending.md has an example."""

    bound_unadapted: bool = False
    """Whether the objective's KL and Fisher matrix add those of the unadapted policy."""

    def loss(self, log_probs: Tensor, batch: Batch) -> Tensor:
        """Each task's meta-loss [T], from its adapted policy's log pi(a|s) [T, N]."""
        return ratio_loss(log_probs, batch)

    def step(
        self, objective: Objective, params: Params, state: OuterState, rng: np.random.Generator
    ) -> tuple[Params, OuterState, dict[str, float]]:
        """New meta-parameters, the state for the next iteration, and numbers for metrics.csv.

        Only `state` is saved in a checkpoint, so keep nothing in `self`.
        """
        raise NotImplementedError
