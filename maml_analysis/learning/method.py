"""A method, and the one `adapt` behind sampling, the meta-loss and every analysis."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch

from maml_analysis.learning.advantages import Advantages
from maml_analysis.learning.batch import Batch, Support
from maml_analysis.learning.critic import Critic
from maml_analysis.learning.inner import InnerStep
from maml_analysis.learning.outer_step import OuterStep
from maml_analysis.learning.parameters import Params, select
from maml_analysis.learning.policy import Policy
from maml_analysis.user_code.calling import keeping_to


@dataclass(frozen=True)
class Method:
    """What adapts, how it adapts, and how its starting point is learned."""

    label: str
    policy: Policy
    groups: tuple[str, ...]
    """Those of the network's groups that adapt."""
    inner: InnerStep
    outer: OuterStep
    advantages: Advantages
    kl_penalty: float = 0.0
    entropy_bonus: float = 0.0
    saturation_penalty: float = 0.0
    unadapted_weight: float = 0.0
    unadapted_entropy: float = 0.0
    adapt_path_length: int = 0
    critic: Critic | None = None
    """It gives the outer step's advantages. An inner step has only `advantages`."""

    def initial_params(self, rng: np.random.Generator) -> Params:
        """The policy's meta-parameters, and any of the inner step's own."""
        params = self.policy.initial_params(rng)
        adapting = select(self.policy.for_tasks(params, 1), self.groups)
        return params | self.inner.meta_parameters({k: v[0] for k, v in adapting.items()})

    @torch.enable_grad()
    def adapt(
        self,
        params: Params,
        batch: Support,
        *,
        step_scale: float = 1.0,
        groups: Collection[str] | None = None,
    ) -> Params:
        """One inner step for each task: parameters [T, ...] in, new parameters out.

        Only `groups` (by default the method's) change; the others are the same tensors. If `params`
        require gradients, the result can be differentiated with respect to them.
        """
        names = list(select(params, self.groups if groups is None else groups))
        if step_scale == 0 or not names:
            return params
        with keeping_to("give new values [task, ...] for all of `names`", self.inner, "step"):
            stepped = self.inner.step(self.policy, params, cast(Batch, batch), names, step_scale)
            if wrong := [k for k in names if stepped[k].shape != params[k].shape]:
                raise ValueError(f"{wrong[0]} has the shape {tuple(stepped[wrong[0]].shape)}")
        keeps_graph = any(value.requires_grad for value in params.values())
        return params | {k: stepped[k] if keeps_graph else stepped[k].detach() for k in names}
