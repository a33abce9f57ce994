"""Two reference remedies against forgetting, each a proximal operator for `adapt`.

After a step has proposed parameters p, a remedy returns (or approaches) the minimiser of
||theta - p||^2 / 2 + rate * penalty(theta), where `rate` is the inner rate times the weight.
All parameters here are one learner's, with a task axis of length 1.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from maml_analysis.learning.method import Method
from maml_analysis.learning.parameters import Params, select

_DESCENT_STEPS, _HALVINGS = 10, 30


class Memory(NamedTuple):
    """What is kept of a finished task: the parameters then, and states [1, N, :] they visited."""

    params: Params
    states: Tensor


class ElasticWeights:
    """sum_tasks F (theta - theta_task)^2 / 2 with the diagonal Fisher (Kirkpatrick et al. 2017).

    The minimiser is a weighted mean of p and the anchors, so no weight can make it diverge.
    """

    def __init__(self, method: Method, rate: float, memories: Sequence[Memory]) -> None:
        self._stiffness: Params = {}
        self._pull: Params = {}
        for memory in memories:
            for name, fisher in fisher_diagonal(method, memory).items():
                self._stiffness[name] = self._stiffness.get(name, 0) + rate * fisher.double()
                self._pull[name] = (
                    self._pull.get(name, 0) + rate * fisher.double() * memory.params[name]
                )

    def __call__(self, proposed: Params) -> Params:
        return proposed | {
            name: ((proposed[name] + self._pull[name]) / (1 + stiffness)).to(proposed[name].dtype)
            for name, stiffness in self._stiffness.items()
        }


@torch.enable_grad()
def fisher_diagonal(method: Method, memory: Memory) -> Params:
    """The mean over states of diag(A' F A), exactly: each state is treated as a task of its own."""
    policy, count = method.policy, memory.states.shape[1]
    params = {name: value.expand(count, *value.shape[1:]) for name, value in memory.params.items()}
    moving = select(params, method.groups)
    moving = {name: value.detach().requires_grad_() for name, value in moving.items()}
    outputs = policy.outputs(params | moving, memory.states.transpose(0, 1))
    diagonal = {name: torch.zeros_like(value[:1]) for name, value in moving.items()}
    for unit in torch.eye(outputs.shape[-1], dtype=outputs.dtype):
        basis = unit.expand_as(outputs)
        column = policy.distribution.fisher_product(outputs.detach(), basis)
        left, right = (
            torch.autograd.grad(
                outputs, [*moving.values()], cotangent, retain_graph=True, materialize_grads=True
            )
            for cotangent in (basis, column)
        )
        for name, a, b in zip(moving, left, right, strict=True):
            diagonal[name] += (a * b).mean(dim=0, keepdim=True)
    return {name: value.clamp(min=0) for name, value in diagonal.items()}


class Rehearsal:
    """sum_tasks KL(policy then || policy now) on stored states, as in Rolnick et al. 2019.

    It descends the proximal objective, halving each step until the objective falls.
    """

    def __init__(self, method: Method, rate: float, memories: Sequence[Memory]) -> None:
        policy = self._policy = method.policy
        self._groups, self._rate = method.groups, rate
        self._stored = [(states, policy.outputs(params, states)) for params, states in memories]

    def _objective(self, proposed: Params, moving: Params) -> Tensor:
        policy = self._policy
        drift = [
            policy.distribution.kl(then, policy.outputs(proposed | moving, states)).mean()
            for states, then in self._stored
        ]
        moved = [(value - proposed[name]).square().sum() for name, value in moving.items()]
        return torch.stack(moved).sum() / 2 + self._rate * torch.stack(drift).sum()

    @torch.enable_grad()
    def __call__(self, proposed: Params) -> Params:
        moving, size = select(proposed, self._groups), 1 / (1 + self._rate)
        for _ in range(_DESCENT_STEPS):
            leaves = {name: value.detach().requires_grad_() for name, value in moving.items()}
            current = self._objective(proposed, leaves)
            gradients = torch.autograd.grad(current, [*leaves.values()])
            for _ in range(_HALVINGS):
                tried = {k: moving[k] - size * g for k, g in zip(moving, gradients, strict=True)}
                if self._objective(proposed, tried) < current:
                    moving, size = tried, 2 * size
                    break
                size /= 2
            else:
                break
        return proposed | moving


REMEDIES: dict[str, type[ElasticWeights | Rehearsal]] = {
    "ewc": ElasticWeights,
    "rehearsal": Rehearsal,
}
