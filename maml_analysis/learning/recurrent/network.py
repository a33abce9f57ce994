"""A network with one recurrent layer, between fully connected ones."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from maml_analysis.errors import InputError
from maml_analysis.learning.networks.inputs import Inputs
from maml_analysis.learning.networks.network import Network
from maml_analysis.learning.parameters import STATE, Params, of_one_task
from maml_analysis.learning.recurrent import cells
from maml_analysis.learning.recurrent.feedback import MOMENTS, Feedback, Moments
from maml_analysis.learning.recurrent.lanes import CLOCKS, HIDDEN, TOLD, Lanes, replayed

MEMORY, VALUE = "memory", "value"
_OF_THE_CELL = tuple(f"{MEMORY}.{k}" for k in ("weight_ih", "weight_hh", "bias_ih", "bias_hh"))


@dataclass(frozen=True)
class RecurrentNetwork(Network):
    """The first hidden layer is before the memory. The next reads both, and the value is read from
    what the head reads.

    All tasks share the weights, and each has its own `state` entries. In place of observations it
    takes the `steps` of `lanes.py`: episodes, each of which it reads anew from that state.
    """

    inputs: Inputs
    outputs: int
    options: tuple[int, ...] = ()
    hidden_sizes: tuple[int, ...] = (64, 64)
    memory_size: int = 64
    activation: str = "relu"
    head_scale: float = 0.01
    trial_episodes: int = 2
    horizon: int = 1
    """The longest episode of training."""

    has_memory = True
    gates: ClassVar[int]
    states_of_a_unit: ClassVar[int]

    @abstractmethod
    def cell(self, x: Tensor, weights: Sequence[Tensor], hidden: Tensor) -> Tensor:
        """One step's new state [B, :], whose first `memory_size` numbers are its output."""

    @abstractmethod
    def sequences(self, x: Tensor, weights: Sequence[Tensor], sizes: Sequence[int]) -> Tensor:
        """The outputs over packed sequences, as in `cells.py`."""

    @cached_property
    def feedback(self) -> Feedback:
        features = self.inputs.features
        return Feedback(
            len(features.bias) if features else self.inputs.size, self.outputs, self.options
        )

    @cached_property
    def encode(self) -> Callable[[np.ndarray], np.ndarray]:
        """From observations [B, size] to numbers of order 1."""
        return self._pictures if self.inputs.image else self.inputs.in_numpy()

    def _pictures(self, observations: np.ndarray) -> np.ndarray:
        image, flat = self.inputs.image, torch.from_numpy(observations).float()
        assert image
        planes = [each.planes(flat).flatten(1) - 0.5 for each in image.pictures]
        return torch.cat([*planes, image.others(flat)], dim=1).numpy()

    @property
    def input_size(self) -> int:
        return self.feedback.observed + self.feedback.size + CLOCKS

    @cached_property
    def layers(self) -> tuple[str, ...]:
        hidden = [f"hidden{n + 1}" for n in range(len(self.hidden_sizes))]
        return (*hidden[:1], MEMORY, *hidden[1:], "head")

    @property
    def groups(self) -> tuple[str, ...]:
        return (STATE,)

    def groups_named(self, names: Sequence[str]) -> tuple[str, ...]:
        if set(names) - {STATE, "all"}:
            raise InputError(
                "a policy with memory adapts its state, so adapt_layers has no meaning"
            )
        return self.groups

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        sizes, read = self.hidden_sizes, [self.input_size, *self.hidden_sizes[:1]][-1]
        fans = [self.memory_size + read * (len(sizes) > 1), *sizes[1:]]
        linear = {"hidden1": (sizes[0], self.input_size)} if sizes else {}
        linear |= {
            f"hidden{n + 2}": pair for n, pair in enumerate(zip(sizes[1:], fans, strict=False))
        }
        linear |= {"head": (self.outputs, fans[-1]), VALUE: (1, fans[-1])}
        width = self.gates * self.memory_size
        own = [(width, read), (width, self.memory_size), (width,), (width,)]
        shapes: dict[str, tuple[int, ...]] = dict(zip(_OF_THE_CELL, own, strict=True))
        for layer, shape in linear.items():
            shapes |= {f"{layer}.weight": shape, f"{layer}.bias": shape[:1]}
        return shapes | {MOMENTS: (len(Moments()),)}

    @property
    def units(self) -> int:
        return self.input_size + sum(self.hidden_sizes) + 2 * self.gates * self.memory_size

    def initial_params(self, rng: np.random.Generator) -> Params:
        """Glorot-uniform weights, gate by gate. Biases are zero, but for the second gate's.

        That gate keeps the state, for a time of each unit's own, up to a whole trial (Tallec and
        Ollivier 2018). At zero all would be forgotten within a few steps.
        """
        params = {name: torch.zeros(shape) for name, shape in self.shapes.items()}
        for name, shape in self.shapes.items():
            if len(shape) == 2:
                fan_out = self.memory_size if name in _OF_THE_CELL else shape[0]
                scale = self.head_scale if name in ("head.weight", f"{VALUE}.weight") else 1.0
                bound = scale * math.sqrt(6 / (fan_out + shape[1]))
                params[name] = torch.from_numpy(rng.uniform(-bound, bound, shape)).float()
        spans = rng.uniform(1, max(self.trial_episodes * self.horizon, 2), self.memory_size)
        params[f"{MEMORY}.bias_hh"].view(self.gates, -1)[1] = torch.from_numpy(np.log(spans))
        return params

    def first_state(self) -> Params:
        hidden = torch.zeros(self.states_of_a_unit * self.memory_size)
        return {HIDDEN: hidden, TOLD: torch.zeros(self.feedback.size)}

    def _through(
        self, weights: Params, x: Tensor, recur: Callable[[Tensor, list[Tensor]], Tensor]
    ) -> dict[str, Tensor]:
        """Each layer's output, and the value."""

        def linear(layer: str, x: Tensor) -> Tensor:
            return nn.functional.linear(x, weights[f"{layer}.weight"], weights[f"{layer}.bias"])

        activate, found = torch.tanh_ if self.activation == "tanh" else torch.relu_, {}
        if self.hidden_sizes:
            found["hidden1"] = x = activate(linear("hidden1", x))
        found[MEMORY] = top = recur(x, [weights[name] for name in _OF_THE_CELL])
        for layer in self.layers[2:-1]:
            top = torch.cat([top, x], dim=1) if layer == "hidden2" else top
            found[layer] = top = activate(linear(layer, top))
        return found | {"head": linear("head", top), VALUE: linear(VALUE, top)}

    def step(self, weights: Params, x: Tensor, hidden: Tensor) -> dict[str, Tensor]:
        """One time step [B, input_size]. The new state is under its own name."""
        new = {}

        def recur(x: Tensor, own: list[Tensor]) -> Tensor:
            new[HIDDEN] = self.cell(x, own, hidden)
            return new[HIDDEN][:, : self.memory_size]

        return self._through(weights, x, recur) | new

    def unrolled(self, weights: Params, x: Tensor, sizes: Sequence[int]) -> tuple[Tensor, Tensor]:
        """The head [N, outputs] and the value [N] over whole trials, packed as in `cells.py`."""
        found = self._through(weights, x, lambda x, own: self.sequences(x, own, sizes))
        return found["head"], found[VALUE][:, 0]

    def activations(self, params: Params, observations: Tensor) -> dict[str, Tensor]:
        tasks = [
            replayed(self, of_one_task(params, task), steps.numpy())
            for task, steps in enumerate(observations)
        ]
        return {layer: torch.stack([each[layer] for each in tasks]) for layer in self.layers}

    def forward(self, params: Params, observations: Tensor) -> Tensor:
        return self.activations(params, observations)["head"]

    def features(self, params: Params, observations: Tensor) -> Tensor:
        return self.activations(params, observations)[self.layers[-2]]

    def module(self, params: Params) -> nn.Module:
        """It holds the weights under their layers' names. `Lanes` runs them."""
        layers = nn.ModuleDict({layer: nn.Module() for layer in (*self.layers, VALUE)})
        for name in filter(MOMENTS.__ne__, self.shapes):
            layer, own = name.split(".")
            layers[layer].register_parameter(own, nn.Parameter(params[name].clone()))
        layers["feedback"] = nn.Module()
        layers["feedback"].register_buffer("moments", params[MOMENTS].clone())
        return layers

    def lanes(self, params: Params, copies: int = 1) -> Lanes:
        """So many for each task of the parameters [T, ...], with copies of its state."""
        state = {k: params[k].repeat_interleave(copies, dim=0) for k in (HIDDEN, TOLD)}
        return Lanes(self, of_one_task(params), state)

    def settings(self) -> set[str]:
        return {"hidden_sizes", "memory_size", "activation", "head_scale", "trial_episodes"}

    def describe(self) -> str:
        cell = f"{'a GRU' if self.gates == 3 else 'an LSTM'} of {self.memory_size} units"
        sizes = " and ".join(map(str, self.hidden_sizes))
        return cell + f" and {self.activation} layers of {sizes}" * bool(sizes)


class Gru(RecurrentNetwork):
    gates, states_of_a_unit = 3, 1

    def cell(self, x: Tensor, weights: Sequence[Tensor], hidden: Tensor) -> Tensor:
        return torch.gru_cell(x, hidden, *weights)

    def sequences(self, x: Tensor, weights: Sequence[Tensor], sizes: Sequence[int]) -> Tensor:
        return cells.gru(x, weights, sizes)


class Lstm(RecurrentNetwork):
    gates, states_of_a_unit = 4, 2

    def cell(self, x: Tensor, weights: Sequence[Tensor], hidden: Tensor) -> Tensor:
        return cells.lstm_step(x, weights, hidden)

    def sequences(self, x: Tensor, weights: Sequence[Tensor], sizes: Sequence[int]) -> Tensor:
        return cells.lstm(x, weights, sizes)
