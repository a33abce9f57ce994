"""The interface of a network."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from maml_analysis.errors import InputError, unknown_name
from maml_analysis.learning.networks.derivatives import ForwardPass
from maml_analysis.learning.networks.inputs import Inputs
from maml_analysis.learning.parameters import CONTEXT, Params, group_of
from maml_analysis.learning.part import Part

Actor = Callable[[np.ndarray], np.ndarray]
"""Observations [T, N, size] -> outputs [T, N, :]. Each rollout gets a new one."""

PLAIN = "attribute:"
"""Begins the name of a constant that is neither a buffer nor a parameter."""


class Network(Part, ABC):
    """It holds no parameters. Those that it is given have a task axis: [T, ...]."""

    inputs: Inputs
    outputs: int
    uses_batch_statistics = False
    has_memory = False

    @property
    @abstractmethod
    def layers(self) -> tuple[str, ...]:
        """From the input to the head."""

    @property
    @abstractmethod
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of each meta-parameter, under a name that starts with its group's."""

    @property
    @abstractmethod
    def units(self) -> int:
        """The activations of one sample, which decide how much memory a batch needs."""

    @abstractmethod
    def initial_params(self, rng: np.random.Generator) -> Params:
        """Meta-parameters, without the task axis."""

    def first_state(self) -> Params:
        """What each task starts with beside the meta-parameters, such as a context of zeros."""
        return {CONTEXT: torch.zeros(size)} if (size := self.inputs.context_size) else {}

    @abstractmethod
    def forward(self, params: Params, observations: Tensor) -> Tensor:
        """[T, N, size] -> [T, N, outputs]: the action mean or the logits."""

    @abstractmethod
    def activations(self, params: Params, observations: Tensor) -> dict[str, Tensor]:
        """[T, N, size] -> each layer's output [T, N, units], or [T, N, position, channels]."""

    @abstractmethod
    def features(self, params: Params, observations: Tensor) -> Tensor:
        """[T, N, size] -> what the head reads [T, N, :], if it `has_linear_head`."""

    def shared_features(self, params: Params, observations: Tensor) -> Tensor:
        """The same, where all tasks have these parameters, which are without the task axis."""
        own = {
            name: value.expand(len(observations), *value.shape) for name, value in params.items()
        }
        return self.features(own, observations)

    @property
    def has_linear_head(self) -> bool:
        return True

    def actor(self, params: Params) -> Actor:
        """`forward` in NumPy arrays, as fast as it can be made."""
        return lambda x: self.forward(params, torch.from_numpy(x)).numpy(force=True)

    @abstractmethod
    def module(self, params: Params) -> nn.Module:
        """With one task's parameters, without the task axis. It reads [N, *inputs.shape]."""

    @property
    def has_forward_pass(self) -> bool:
        """Whether its derivatives are written out. If not, autograd finds them."""
        return False

    def forward_pass(self, params: Params, x: Tensor) -> ForwardPass:
        """`forward` from prepared inputs, with what its derivatives need."""
        raise NotImplementedError

    @property
    def constants(self) -> Params:
        """Any tensors that it needs and that no checkpoint holds."""
        return {}

    @property
    def constants_digest(self) -> str | None:
        own = [value for name, value in self.constants.items() if not name.startswith(PLAIN)]
        content = b"".join(value.float().numpy().tobytes() for value in own)
        return hashlib.sha256(content).hexdigest() if own else None

    def use_constants(self, constants: Params) -> None:
        """Those that a run was trained with, in place of the ones that it would make now."""

    def check_seeding(self) -> None:
        """Refuse to give every seed the same first weights by mistake."""

    @property
    def head(self) -> str:
        return self.layers[-1]

    @property
    def groups(self) -> tuple[str, ...]:
        """All that could adapt: any context, any parameters outside the layers, and the layers."""
        loose = [name for name in map(group_of, self.shapes) if name not in self.layers]
        context = ["context"] if self.inputs.context_size else []
        return tuple(dict.fromkeys([*context, *loose, *self.layers]))

    def groups_named(self, names: Sequence[str]) -> tuple[str, ...]:
        """`names` with `all`, `body` and `head` spelt out, in the network's order."""
        groups = self.groups
        body = tuple(name for name in groups[:-1] if name != "context" or name in self.layers)
        words = {"all": groups, "body": body, "head": (self.head,)}
        meaning = words | {name: (name,) for name in groups}
        for name in names:
            if name not in meaning:
                raise unknown_name("layer in adapt_layers", name, meaning)
            if words.get(name, meaning[name]) != meaning[name]:
                either = f"the layer of that name, or {' and '.join(words[name])}"
                raise InputError(f"in adapt_layers, {name!r} could mean {either}. Rename the layer")
        return tuple(group for group in groups if any(group in meaning[name] for name in names))

    def layers_named(self, names: Sequence[str] | None) -> tuple[str, ...]:
        """In the network's order; by default all. The last is also called `head`."""
        meaning = {"head": self.head} | {name: name for name in self.layers}
        for name in names or ():
            if name not in meaning:
                raise unknown_name("layer", name, dict.fromkeys([*self.layers, "head"]))
        wanted = {meaning[name] for name in names or self.layers}
        return tuple(name for name in self.layers if name in wanted)
