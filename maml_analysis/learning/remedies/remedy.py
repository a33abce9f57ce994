"""The hooks by which a remedy acts on a learner that meets tasks in sequence."""

from collections.abc import Mapping
from itertools import pairwise
from types import MappingProxyType
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from maml_analysis.errors import InputError
from maml_analysis.learning.networks.perceptron import Perceptron
from maml_analysis.learning.parameters import Params, as_one_task, select
from maml_analysis.learning.part import Part
from maml_analysis.learning.policy import Policy

HOOKS = {
    "before_task": "give all of the parameters",
    "loss": "give one number or None",
    "before_step": "give all of the gradient",
    "after_step": "give all of the parameters",
    "after_task": "put tensors into its memory",
    "recall": "give all of the parameters",
}
"""Each with what it must do."""
_DESCENT_STEPS, _HALVINGS = 10, 30


class GradientStep(NamedTuple):
    """The step that a learner has just taken."""

    before: Params
    """The parameters that it started from."""
    states: Tensor
    """[N, :]: the observations that the learner is learning from."""
    progress: float
    """The share of the task's updates that is done once the present one is, up to 1."""
    gradient: Mapping[str, Tensor] = MappingProxyType({})
    """Of the task's own loss at `before`, for all that learns. No remedy has a part in it."""


class Remedy(Part):
    """Subclass this and write the hooks that you need. docs/extending.md has an example.

    Parameters have no task axis here, and are never changed in place. Every task gets a new copy
    of the remedy, so all that later tasks need goes into `memory`, which a resume restores.
    """

    default_penalty: ClassVar[float] = 1.0
    """Where each task has its own head."""
    shared_head_penalty: ClassVar[float | None] = None
    """The default where tasks compete for one head, if that differs."""

    # The learner sets these before it calls a hook.
    policy: Policy
    names: tuple[str, ...]
    """The parameters that learn and that all tasks share."""
    penalty: float
    task: int
    """The task's place in the sequence, from 0."""
    tasks: int
    """The length of the sequence."""
    memory: dict[str, Tensor]
    rng: np.random.Generator
    _renewed: tuple[tuple[str, Tensor], ...] = ()
    """Names and masks, until the learner has taken note."""

    def before_task(self, params: Params) -> Params:
        """The parameters that the task starts from."""
        return params

    def loss(self, params: Params) -> Tensor | None:
        """A number that the learner adds to its loss, times `penalty`; or None for nothing."""
        return None

    def before_step(self, params: Params, gradient: Params) -> Params:
        """What to descend in place of the task's `gradient`. That of `loss` is added later."""
        return gradient

    def after_step(self, params: Params, step: GradientStep) -> Params:
        """The parameters to go on from, after each gradient step."""
        return params

    def after_task(self, params: Params, states: Tensor) -> None:
        """Add to `memory`. `states` [N, :] are some that the task's last updates learned from."""

    def recall(self, params: Params, task: int) -> Params:
        """The parameters that act on an earlier `task`."""
        return params

    def check(self) -> None:
        """Raise an `InputError` if it cannot work with this `policy` or `penalty`."""

    def outputs(self, params: Params, states: Tensor) -> Tensor:
        """[N, :] -> the action distribution's parameters [N, K]."""
        return self.policy.outputs(as_one_task(params), states[None])[0]

    def activations(self, params: Params, states: Tensor) -> Params:
        """[N, :] -> each layer's [N, units]."""
        found = self.policy.network.activations(as_one_task(params), states[None])
        return {layer: values[0] for layer, values in found.items()}

    def hidden_layers(self) -> dict[str, str]:
        """The perceptron's hidden layers that learn, each with the one that reads it.

        The top one is first, so that renewing in this order leaves no new unit read by another.
        """
        network, name = self.policy.network, type(self).__name__
        if not isinstance(network, Perceptron):
            raise InputError(f"{name} knows the units of the built-in perceptron only")
        pairs = reversed(list(pairwise(network.layers)))
        if not (found := {own: above for own, above in pairs if f"{own}.weight" in self.names}):
            raise InputError(f"{name} renews hidden units, and no hidden layer learns here")
        return found

    def renew(
        self, params: Params, layer: str, units: Tensor, level: Tensor, fresh: Params | None = None
    ) -> Params:
        """The `units` (a mask) of a hidden layer get zero outgoing weights, and the incoming ones
        of a `fresh` network, by default a new one.

        What they gave at their usual `level` [unit] goes into the next layer's bias. Adam forgets
        its moments of both sets of weights.
        """
        fresh, above = fresh or self.policy.initial_params(self.rng), self.hidden_layers()[layer]
        outgoing, bias = f"{above}.weight", f"{above}.bias"
        masks = {k: units.view(-1, *[1] * (fresh[k].ndim - 1)) for k in select(fresh, [layer])}
        new = {name: fresh[name].where(mask, params[name]) for name, mask in masks.items()}
        new[bias] = params[bias] + params[outgoing] @ (level * units)
        new[outgoing] = params[outgoing].masked_fill(units, 0.0)
        self._renewed = (*self._renewed, *masks.items(), (outgoing, units))
        return params | new

    @torch.enable_grad()
    def gradients(self, params: Params) -> Params | None:
        """Of `penalty` times `loss`, for `names`."""
        leaves = {name: params[name].detach().requires_grad_() for name in self.names}
        loss = self.loss(params | leaves) if leaves else None
        if loss is None or not torch.is_tensor(loss) or not loss.requires_grad:
            return None
        found = torch.autograd.grad(self.penalty * loss, [*leaves.values()], materialize_grads=True)
        return dict(zip(leaves, found, strict=True))

    def pulled(self, proposed: Params, rates: dict[str, float]) -> Params:
        """Towards the minimum of sum_k ||theta_k - proposed_k||^2 / (2 rates_k) + penalty * loss.

        This is the implicit form of a gradient step on the penalty (Parikh and Boyd 2014),
        which no weight can make diverge. Each descent step is halved until the sum falls.
        """
        rates = {name: rate for name, rate in rates.items() if rate > 0}

        def objective(params: Params) -> float:
            moved = ((params[k] - proposed[k]).square().sum() / (2 * rates[k]) for k in rates)
            return float(sum(moved) + self.penalty * (self.loss(params) or 0.0))

        params, size = proposed, 1 / (1 + self.penalty * max(rates.values(), default=0.0))
        for _ in range(_DESCENT_STEPS):
            if (gradients := self.gradients(params)) is None:
                break
            current = objective(params)
            way = {k: proposed[k] - params[k] - rate * gradients[k] for k, rate in rates.items()}
            for _ in range(_HALVINGS):
                tried = params | {name: params[name] + size * way[name] for name in way}
                if objective(tried) < current:
                    params, size = tried, 2 * size
                    break
                size /= 2
            else:
                break
        return params
