"""Inner steps: how one task's parameters change, given its episodes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import torch
from torch import Tensor

from maml_analysis.learning.batch import Batch
from maml_analysis.learning.natural_gradient import fisher_operator, trust_region_step
from maml_analysis.learning.objectives import clipped_loss, ratio_loss, score_loss
from maml_analysis.learning.parameters import (
    RATES,
    Params,
    detached,
    differentiable,
    flatten,
    task_gradients,
    unflatten,
)
from maml_analysis.learning.part import Part
from maml_analysis.learning.policy import Policy

# One task's few episodes give a far noisier Fisher matrix than a meta-batch does.
_NATURAL_DAMPING = 1e-2
_EXPONENTS = f"{RATES}.exponent"
_RATE_SPEED = 4.0
"""A tensor's rate is inner_lr x 10^(this x exponent), so a few hundred Adam steps can move it."""


class InnerStep(Part):
    """Subclass this and write `step`. docs/extending.md has an example."""

    differentiable: ClassVar[bool] = True
    """If not, the meta-gradient sees the step that was taken as a constant."""

    def step(
        self, policy: Policy, params: Params, batch: Batch, names: Sequence[str], scale: float
    ) -> Params:
        """New values [T, ...] for the parameters `names`, each task's from its own samples.

        `scale` multiplies the step. Nothing may be changed in place.
        """
        raise NotImplementedError

    def meta_parameters(self, adapting: Params) -> Params:
        """Tensors of its own for the outer step to learn, named `rates.<anything>`.

        `adapting` are the first values of the parameters that adapt, without the task axis.
        """
        return {}

    def describe_meta_gradient(self) -> str:
        """How it passes through this step, for the report."""
        if not self.differentiable:
            return "first-order: it takes the inner step's update as a constant"
        if getattr(self, "first_order", False):
            return "first-order: it takes the inner step's gradient as a constant"
        estimator = ", with the low-variance curvature estimator"
        return "second-order" + (estimator if getattr(self, "curvature", False) else "")

    @staticmethod
    def gradients(
        loss: Callable[[Params], Tensor],
        params: Params,
        names: Sequence[str],
        first_order: bool = False,
    ) -> Params:
        """Each task's gradient of its `loss` [T]. The meta-gradient can pass through it."""
        return task_gradients(loss, params, names, first_order)


@dataclass(frozen=True)
class _GradientStep(InnerStep):
    """Down the gradient of a loss of the log-probabilities."""

    inner_lr: float = 0.1
    first_order: bool = False
    learn_rates: bool = False
    learn_tensor_rates: bool = False

    def loss(self, log_probs: Tensor, batch: Batch) -> Tensor:
        raise NotImplementedError

    def step(
        self, policy: Policy, params: Params, batch: Batch, names: Sequence[str], scale: float
    ) -> Params:
        loss = partial(self.loss, batch=batch)
        gradients = policy.gradients(loss, params, batch, names, self.first_order)
        return {k: params[k] - (scale * self._rate(params, k)) * gradients[k] for k in names}

    def _rate(self, params: Params, name: str) -> Tensor | float:
        rate = params.get(f"{RATES}.{name}", self.inner_lr)
        exponent = params.get(f"{_EXPONENTS}.{name}")
        return rate if exponent is None else rate * 10 ** (_RATE_SPEED * exponent)

    def meta_parameters(self, adapting: Params) -> Params:
        own = {}
        for name, value in adapting.items():
            if self.learn_rates:
                own[f"{RATES}.{name}"] = torch.full_like(value, self.inner_lr)
            if self.learn_tensor_rates:
                own[f"{_EXPONENTS}.{name}"] = value.new_zeros([1] * value.ndim)
        return own

    def describe(self) -> str:
        rate = "learned rates that start at" if self.learn_rates else "rate"
        if self.learn_tensor_rates:
            rate = "a learned rate for each tensor, starting at"
        return f"at {rate} {self.inner_lr:g}"


@dataclass(frozen=True)
class VpgInnerStep(_GradientStep):
    """One step along the policy gradient (Finn et al. 2017)."""

    curvature: bool = False

    def loss(self, log_probs: Tensor, batch: Batch) -> Tensor:
        return (ratio_loss if self.curvature else score_loss)(log_probs, batch)

    def describe(self) -> str:
        return f"the policy gradient {super().describe()}"


@dataclass(frozen=True)
class PpoInnerStep(_GradientStep):
    """Several full-batch steps on the clipped objective."""

    ppo_epochs: int = 3
    ppo_clip_ratio: float = 0.2
    inner_epochs: int = 0

    @property
    def epochs(self) -> int:
        return self.inner_epochs or self.ppo_epochs

    def loss(self, log_probs: Tensor, batch: Batch) -> Tensor:
        # One epoch has nothing to clip. A clip would act only when an outer step adapts again from
        # moved parameters, where it throws the adapted policies far off.
        if self.inner_epochs == 1:
            return score_loss(log_probs, batch)
        return clipped_loss(log_probs, batch, self.ppo_clip_ratio)

    def step(
        self, policy: Policy, params: Params, batch: Batch, names: Sequence[str], scale: float
    ) -> Params:
        for _ in range(self.epochs):
            params = params | super().step(policy, params, batch, names, scale)
        return params

    def describe(self) -> str:
        if self.inner_epochs == 1:
            return f"the policy gradient {super().describe()}"
        epochs = f"{self.epochs} epochs of PPO, clipped at {self.ppo_clip_ratio:g}"
        return f"{epochs}, {super().describe()}"

    def settings(self) -> set[str]:
        return super().settings() - ({"ppo_epochs"} if self.inner_epochs else set())


@dataclass(frozen=True)
class TrpoInnerStep(InnerStep):
    """Each task's natural-gradient step, shortened until it improves and keeps `inner_max_kl`."""

    inner_max_kl: float = 0.1
    cg_iters: int = 10
    ls_max_steps: int = 15
    ls_backtrack_ratio: float = 0.8

    differentiable = False  # The line search is not smooth in its starting point.

    def step(
        self, policy: Policy, params: Params, batch: Batch, names: Sequence[str], scale: float
    ) -> Params:
        move = self._move(policy, detached(params), batch, names)
        return {name: params[name] + scale * change for name, change in move.items()}

    def _move(self, policy: Policy, params: Params, batch: Batch, names: Sequence[str]) -> Params:
        def loss_of(outputs: Tensor) -> Tensor:
            return ratio_loss(policy.distribution.log_prob(outputs, batch.actions), batch)

        moving = {name: differentiable(params[name]) for name in names}
        inputs = list(moving.values())
        outputs = policy.outputs(params | moving, batch.observations)
        loss = loss_of(outputs)
        gradients = torch.autograd.grad(
            loss.sum(), inputs, retain_graph=True, materialize_grads=True
        )
        fisher = fisher_operator(policy.distribution, outputs, batch.weights, inputs, keep=1)
        step = trust_region_step(
            fisher, flatten(gradients, keep=1), self.inner_max_kl, self.cg_iters, _NATURAL_DAMPING
        )
        with torch.no_grad():
            start = flatten(inputs, keep=1)
            for _ in range(self.ls_max_steps):
                tried = policy.outputs(params | unflatten(start + step, moving), batch.observations)
                kl = batch.mean(policy.distribution.kl(outputs, tried))
                accepted = (kl <= self.inner_max_kl) & (loss_of(tried) <= loss)
                if accepted.all():
                    break
                step = torch.where(accepted[:, None], step, step * self.ls_backtrack_ratio)
            return unflatten(torch.where(accepted[:, None], step, 0.0), moving)

    def describe(self) -> str:
        return f"the natural gradient with a KL bound of {self.inner_max_kl:g}"


@torch.enable_grad()
def policy_gradients(policy: Policy, params: Params, batch: Batch, names: Sequence[str]) -> Params:
    """Each task's own [T, ...], of the loss that a plain inner step descends."""
    return policy.gradients(partial(score_loss, batch=batch), params, batch, names)
