"""Remedies that keep a network able to learn. They do nothing against forgetting."""

import torch
from torch import Tensor

from maml_analysis.errors import InputError
from maml_analysis.learning.parameters import Params
from maml_analysis.learning.remedies.remedy import GradientStep, Remedy

_STEPS_BETWEEN_RECYCLING = 1000


class ShrinkAndPerturb(Remedy):
    """Each later task starts from (1 - penalty) theta + penalty theta', where theta' is a newly
    initialised network (after Ash and Adams 2020)."""

    default_penalty = 0.2

    def check(self) -> None:
        if self.penalty > 1:
            raise InputError("the penalty of shrink-perturb is a share, from 0 to 1")

    def before_task(self, params: Params) -> Params:
        fresh = self.policy.initial_params(self.rng) if self.task else {}
        return params | {
            k: params[k].lerp(fresh[k], self.penalty) for k in fresh if k in self.names
        }


class Redo(Remedy):
    """Dormant units get new incoming weights and zero outgoing ones, and Adam forgets them
    (Sokar et al. 2023).

    A unit is dormant if its mean |activation| is at most `penalty` times its layer's mean. A tanh
    unit that is stuck is stuck at -1 or 1, so there each unit's mean is taken off first, and handed
    on to the next layer's bias.
    """

    default_penalty = 0.1
    _steps = 0

    def check(self) -> None:
        self.hidden_layers()
        if self.penalty >= 1:
            raise InputError("the penalty of redo is a share of the mean activity, below 1")

    def after_step(self, params: Params, step: GradientStep) -> Params:
        """At each later task's first step, and every so many steps from there."""
        is_due = self._steps % _STEPS_BETWEEN_RECYCLING == 0 and (self.task or self._steps)
        self._steps += 1
        return self.recycled(params, step.states) if is_due else params

    def recycled(self, params: Params, states: Tensor) -> Params:
        activations, fresh = self.activations(params, states), self.policy.initial_params(self.rng)
        is_tanh = getattr(self.policy.network, "activation", None) == "tanh"
        for layer in self.hidden_layers():
            x = activations[layer]
            centre = x.mean(0) if is_tanh else torch.zeros_like(x[0])
            activity = (x - centre).abs().mean(0)
            # In a bandit every unit is constant, and none is worse than the others.
            dormant = (activity <= self.penalty * activity.mean()) & (activity.mean() > 1e-5)
            if dormant.any():
                params = self.renew(params, layer, dormant, centre, fresh)
        return params
