"""Probe states, and a policy's layers on them."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from maml_analysis.config.analyses import LayerSettings
from maml_analysis.instruments.analysed_run import AnalysedRun, Row
from maml_analysis.learning.parameters import Params, of_tasks
from maml_analysis.learning.policy import Policy
from maml_analysis.learning.sampling import TaskGroup
from maml_analysis.measures.catalogue import Measure, Value, value_columns
from maml_analysis.measures.representation import Representation
from maml_analysis.seeding import generator

_MOST_NUMBERS, _FEWEST_STATES = 8_000_000, 64
"""Large pictures get fewer states than were asked for, to bound memory and time."""


class _ByPosition(Representation):
    """Each row is one position of one sample, and channels are the units (Raghu et al. 2020)."""

    positions: int


class ProbeStates(NamedTuple):
    """A fixed set of states. Repeats are computed once, so their activations are bit-identical."""

    distinct: torch.Tensor
    which: np.ndarray
    rows: int = 1000
    """In a layer with positions, each is a row. This many of them are taken, at most."""

    @classmethod
    def draw(
        cls, states: np.ndarray, size: int, rng: np.random.Generator, policy: Policy
    ) -> "ProbeStates":
        if together := policy.batch_size:  # Whole batches, whose statistics stay as they were.
            count = max(min(size, len(states)) // together, 1) * together
            return cls(torch.from_numpy(np.array(states[:count])), np.arange(count), size)
        rows = size
        size = min(size, max(_FEWEST_STATES, _MOST_NUMBERS // states.shape[1]))
        if policy.network.has_memory:  # Episodes from their first step, whose time is 0.
            episodes = np.split(states, np.flatnonzero(states[:, -1] == 0)[1:])
            steps = np.concatenate([episodes[k] for k in rng.permutation(len(episodes))])[:size]
            return cls(torch.from_numpy(steps), np.arange(len(steps)), rows)
        order, dtype = rng.permutation(len(states))[:size], policy.network.inputs.dtype
        chosen: np.ndarray = np.ascontiguousarray(states[order], dtype)
        # One item of bytes for each state: comparing number by number is slow for pictures.
        keys = chosen.view(f"V{chosen[0].nbytes}")[:, 0]
        _, first, index = np.unique(keys, return_index=True, return_inverse=True)
        return cls(torch.from_numpy(chosen[first]), index, rows)

    def inputs(self, policy: Policy) -> Representation:
        inputs = policy.network.inputs
        return Representation(inputs.scaled(self.distinct[:, : inputs.size])[self.which])

    def outputs(self, policy: Policy, params: Params, task: int) -> torch.Tensor:
        return policy.outputs(*self._batched(policy, params, task)).flatten(0, 1)[self.which]

    def layers(self, policy: Policy, params: Params, task: int = 0) -> dict[str, Representation]:
        """Each layer of one task's policy on these states."""
        activations = policy.network.activations(*self._batched(policy, params, task))
        return {
            name: self._as_rows(x.flatten(0, 1)[self.which], name)
            for name, x in activations.items()
        }

    def _batched(self, policy: Policy, params: Params, task: int) -> tuple[Params, torch.Tensor]:
        """Each batch takes a task's place."""
        batches = self.distinct.unflatten(0, (-1, policy.batch_size or len(self.distinct)))
        own = of_tasks(params, slice(task, task + 1))
        return {k: v.expand(len(batches), *v.shape[1:]) for k, v in own.items()}, batches

    def _as_rows(self, x: torch.Tensor, name: str) -> Representation:
        """Of layers with as many positions, the same rows are taken."""
        if x.ndim == 2:
            return Representation(x, name)
        chosen = generator(0, "positions").permutation(x.shape[:2].numel())[: self.rows]
        layer = _ByPosition(x.flatten(0, 1)[chosen], name)
        layer.positions = x.shape[1]
        return layer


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
        if getattr(x, "positions", 1) != getattr(y, "positions", 1):
            value = Value(math.nan, measure.kind, "the positions do not match")
        else:
            value = measure(x, y, same_units)
        yield {"measure": measure.name} | value_columns(value)
