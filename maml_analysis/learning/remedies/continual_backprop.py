"""Continual backprop (Dohare et al. 2024, algorithm 1)."""

import torch

from maml_analysis.errors import InputError
from maml_analysis.learning.parameters import Params
from maml_analysis.learning.remedies.remedy import GradientStep, Remedy

_DECAY, _MATURITY, _STATES = 0.99, 100, 64


class ContinualBackprop(Remedy):
    """At each step, a share `penalty` of a layer's mature units is due to be renewed.

    The least useful go first. A unit's utility is a running mean of |activation| times the sum of
    its |outgoing weights|. It is mature after 100 steps.
    """

    default_penalty = 1e-4

    def check(self) -> None:
        self.hidden_layers()
        if self.penalty > 1:
            raise InputError("the penalty of continual-backprop is a share, from 0 to 1")

    def after_step(self, params: Params, step: GradientStep) -> Params:
        chosen = torch.from_numpy(self.rng.integers(len(step.states), size=_STATES))
        activations = self.activations(params, step.states[chosen])
        for layer, above in self.hidden_layers().items():
            x, keys = activations[layer], [f"{layer}.{key}" for key in ("utility", "age", "due")]
            utility, age, due = (self.memory.get(key, torch.zeros_like(x[0])) for key in keys)
            utility = utility.lerp(
                x.abs().mean(0) * params[f"{above}.weight"].abs().sum(0), 1 - _DECAY
            )
            age = age + 1
            is_mature = age > _MATURITY
            due = due + self.penalty * is_mature
            if count := min(int(due.sum()), int(is_mature.sum())):
                least = utility.where(is_mature, torch.inf).topk(count, largest=False).indices
                units = torch.zeros_like(is_mature).index_fill(0, least, True)
                params = self.renew(params, layer, units, x.mean(0))
                utility, age, due = utility * ~units, age * ~units, due - count / len(due)
            self.memory.update(zip(keys, (utility, age, due), strict=True))
        return params
