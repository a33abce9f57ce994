"""Probe states, and a policy's layers on them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from maml_analysis.config.analyses import LayerSettings
from maml_analysis.instruments.analysed_run import AnalysedRun, Row
from maml_analysis.learning.parameters import Params, of_tasks
from maml_analysis.learning.policy import Policy
from maml_analysis.learning.sampling import TaskGroup
from maml_analysis.measures.catalogue import Measure, value_columns
from maml_analysis.measures.representation import Representation

_MOST_NUMBERS, _FEWEST_STATES = 8_000_000, 64
"""Large pictures get fewer states than were asked for, to bound memory and time."""


class ProbeStates(NamedTuple):
    """A fixed set of states. Repeats are computed once, so their activations are bit-identical."""

    distinct: torch.Tensor
    which: np.ndarray

    @classmethod
    def draw(
        cls, states: np.ndarray, size: int, rng: np.random.Generator, policy: Policy
    ) -> "ProbeStates":
        size = min(size, max(_FEWEST_STATES, _MOST_NUMBERS // states.shape[1]))
        order, dtype = rng.permutation(len(states))[:size], policy.network.inputs.dtype
        chosen: np.ndarray = np.ascontiguousarray(states[order], dtype)
        # One item of bytes for each state: comparing number by number is slow for pictures.
        keys = chosen.view(f"V{chosen[0].nbytes}")[:, 0]
        _, first, index = np.unique(keys, return_index=True, return_inverse=True)
        return cls(torch.from_numpy(chosen[first]), index)

    def inputs(self, policy: Policy) -> Representation:
        return Representation(policy.network.inputs.scaled(self.distinct)[self.which])

    def outputs(self, policy: Policy, params: Params, task: int) -> torch.Tensor:
        own = of_tasks(params, slice(task, task + 1))
        return policy.outputs(own, self.distinct[None])[0, self.which]

    def layers(self, policy: Policy, params: Params, task: int = 0) -> dict[str, Representation]:
        """Each layer of one task's policy on these states."""
        own = of_tasks(params, slice(task, task + 1))
        activations = policy.network.activations(own, self.distinct[None])
        return {name: Representation(x[0, self.which], name) for name, x in activations.items()}


def probe_states(
    analysed: AnalysedRun[LayerSettings], group: TaskGroup, *sources: Sequence[np.ndarray]
) -> Iterator[ProbeStates]:
    """For each task, a draw from its `probe_inputs` in all these sources."""
    for rng, *inputs in zip(group.generators("states"), *sources, strict=True):
        yield ProbeStates.draw(
            np.concatenate(inputs), analysed.settings.n_states, rng, analysed.policy
        )


def chosen_layers(analysed: AnalysedRun[LayerSettings]) -> Sequence[str]:
    return analysed.policy.network.layers_named(analysed.settings.layers)


def measured(
    measures: Sequence[Measure], x: Representation, y: Representation, same_units: bool = True
) -> Iterator[Row]:
    same_units = same_units and x.values.shape == y.values.shape
    for measure in measures:
        yield {"measure": measure.name} | value_columns(measure(x, y, same_units))
