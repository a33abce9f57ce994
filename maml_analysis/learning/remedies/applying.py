"""A remedy as a learner uses it: its hooks in their order, and whether any had an effect."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from maml_analysis.learning.parameters import Params, copied, flatten
from maml_analysis.learning.remedies.remedy import GradientStep, Remedy


@dataclass
class Applied:
    remedy: Remedy
    has_acted: bool = False

    @property
    def is_idle(self) -> bool:
        """Whether it is no remedy at all, and needs no gradient."""
        return type(self.remedy) is Remedy

    def _noted(self, given: Mapping[str, Tensor], found: Params) -> Params:
        if not self.has_acted and found is not given:
            self.has_acted = any(not found[name].equal(value) for name, value in given.items())
        return found

    def before_task(self, params: Params) -> Params:
        return self._noted(params, self.remedy.before_task(params))

    def before_step(self, params: Params, gradient: Params) -> Params | None:
        """The gradient to descend, or None if the remedy has no such hook."""
        if type(self.remedy).before_step is Remedy.before_step:
            return None
        return self._noted(gradient, self.remedy.before_step(params, copied(gradient)))

    def penalty_gradients(self, params: Params) -> Params | None:
        found = self.remedy.gradients(params)
        self.has_acted = self.has_acted or any(each.any() for each in (found or {}).values())
        return found

    def after_step(self, params: Params, step: GradientStep) -> Params:
        return self._noted(params, self.remedy.after_step(params, step))

    def take_renewed(self, like: Params) -> Tensor | None:
        """A flat mask of the entries that were renewed since the last call, if any were."""
        if not (renewed := vars(self.remedy).pop("_renewed", ())):
            return None
        masks = {name: torch.zeros_like(value, dtype=torch.bool) for name, value in like.items()}
        for name, mask in renewed:
            if name in masks:
                masks[name] |= mask
        return flatten(masks.values())
