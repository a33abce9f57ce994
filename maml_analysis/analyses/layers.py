"""Probe states, and a policy's layers on them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from maml_analysis.analyses.subject import Row, Subject
from maml_analysis.config.analyses import LayerSettings
from maml_analysis.envs.family import Episodes
from maml_analysis.errors import InputError, unknown_name
from maml_analysis.learning.parameters import Params, of_tasks
from maml_analysis.learning.policy import Policy
from maml_analysis.measures.catalogue import Measure, Value, look_up
from maml_analysis.measures.geometry import MAX_PAIRWISE_SAMPLES
from maml_analysis.measures.representation import Representation


@dataclass(frozen=True)
class ProbeStates:
    """A fixed set of states. Repeats are computed once, so their activations are bit-identical."""

    distinct: torch.Tensor
    index: np.ndarray

    @classmethod
    def draw(cls, states: np.ndarray, size: int, rng: np.random.Generator) -> "ProbeStates":
        chosen = states[rng.permutation(len(states))[:size]].astype(np.float32)
        distinct, index = np.unique(chosen, axis=0, return_inverse=True)
        return cls(torch.from_numpy(distinct), index)

    def inputs(self, policy: Policy) -> Representation:
        return Representation(policy.inputs(self.distinct)[self.index])

    def outputs(self, policy: Policy, params: Params, task: int) -> torch.Tensor:
        own = of_tasks(params, slice(task, task + 1))
        return policy.outputs(own, self.distinct[None])[0, self.index]

    def layers(self, policy: Policy, params: Params, task: int = 0) -> dict[str, Representation]:
        """Each layer of one task's policy on these states."""
        own = of_tasks(params, slice(task, task + 1))
        activations = policy.activations(own, self.distinct[None])
        return {name: Representation(x[0, self.index], name) for name, x in activations.items()}


def visited(task: int, *sources: Episodes) -> np.ndarray:
    """[state, :]: every state of one task in these episodes."""
    return np.concatenate(
        [episodes.observations[task][episodes.mask[task]] for episodes in sources]
    )


def chosen_layers(subject: Subject[LayerSettings]) -> Sequence[str]:
    return layers_among(subject.policy.config.layers, subject.settings.layers)


def layers_among(layers: Sequence[str], wanted: Sequence[str] | None) -> Sequence[str]:
    """The wanted layers in the network's order; by default all."""
    for name in wanted or ():
        if name not in layers:
            raise unknown_name("layer", name, layers)
    return [name for name in layers if name in (wanted or layers)]


def chosen_measures(measures: Sequence[Any], n_states: int = 0) -> list[Measure]:
    found = [look_up(measure) for measure in dict.fromkeys(measures)]
    if n_states > MAX_PAIRWISE_SAMPLES and (pairwise := {"cka_rbf", "rsa"} & set(measures)):
        limit = f"the limit of --n-states is {MAX_PAIRWISE_SAMPLES}"
        raise InputError(f"{min(pairwise)} compares every pair of states, so {limit}")
    if len({measure.name for measure in found}) < len(found):
        raise InputError("two measures have the same name; give each function its own")
    return found


def value_columns(value: Value) -> Row:
    return {"value": float(value), "kind": value.kind, "reason": value.reason or np.nan}


def measured(
    measures: Sequence[Measure], x: Representation, y: Representation, same_units: bool = True
) -> Iterator[Row]:
    for measure in measures:
        yield {"measure": measure.name} | value_columns(measure(x, y, same_units))
