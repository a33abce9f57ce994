"""From flat observations to what a network reads."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from maml_analysis.envs.family import Image
from maml_analysis.envs.features import Features
from maml_analysis.learning.parameters import CONTEXT, Params
from maml_analysis.learning.part import Part

_MOST_DEVIATIONS = 10.0
"""A trained policy can go far beyond the first episodes, which gave the scale."""


@dataclass(frozen=True)
class Inputs(Part):
    """(observation - offset) * scale in the observation's own shape, or a family's features.

    Any context is appended.
    """

    observation_shape: tuple[int, ...] = (1,)
    image: Image | None = None
    input_offset: tuple[float, ...] = ()
    input_scale: tuple[float, ...] = ()
    context_size: int = 0
    inputs: str = "plain"
    features: Features | None = field(default=None, compare=False)

    @property
    def size(self) -> int:
        """Of one observation."""
        return math.prod(self.observation_shape)

    @property
    def is_plain(self) -> bool:
        return self.inputs == "plain"

    @property
    def _context_axis(self) -> int:
        """In a picture, each number of the context is a channel of its own."""
        return -len(self.observation_shape) if self.image and self.image.channels_first else -1

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one input to a module."""
        shape = list(self.features.bias.shape if self.features else self.observation_shape)
        if self.context_size and self.image and len(shape) == 2:
            shape.append(1)
        shape[self._context_axis] += self.context_size
        return tuple(shape)

    def scaling(self, like: Tensor) -> tuple[Tensor, Tensor]:
        """An offset and a scale for each observed number, in the dtype of `like`."""
        offset, scale = like.new_zeros(self.size), like.new_ones(self.size)
        offset[: len(self.input_offset)] = like.new_tensor(self.input_offset)
        scale[: len(self.input_scale)] = like.new_tensor(self.input_scale)
        return offset, scale

    def scaled(self, observations: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        """[..., size] -> [..., :], without any context."""
        observations = observations.to(dtype)
        if self.features:
            return Features._make(torch.from_numpy(a).to(observations) for a in self.features)(
                observations
            )
        if self.is_plain and not (self.input_offset or self.input_scale):
            return observations
        offset, scale = self.scaling(observations)
        if self.is_plain:
            return (observations - offset) * scale
        return _standardized(offset, scale, observations)

    def in_numpy(self) -> Callable[[np.ndarray], np.ndarray]:
        """`scaled`, for inputs that are not plain."""
        offset, scale = self.scaling(torch.zeros(0))
        standardize = partial(_standardized, offset.numpy(), scale.numpy())
        return self.features.__call__ if self.features else standardize

    def prepared(self, params: Params, observations: Tensor) -> Tensor:
        """[T, N, size] -> [T, N, *shape], in the parameters' dtype."""
        scaled = self.scaled(observations, next(iter(params.values())).dtype)
        return self.shaped(scaled, params.get(CONTEXT))

    def shaped(self, x: Tensor, context: Tensor | None) -> Tensor:
        """Scaled observations [T, N, size] and a context [T, :] -> [T, N, *shape]."""
        if context is None or not self.context_size:
            return x.unflatten(-1, self.shape) if len(self.shape) > 1 else x
        axis, own, extra = self._context_axis, list(self.shape), [1] * len(self.shape)
        own[axis] -= self.context_size
        extra[axis] = self.context_size
        x, context = x.unflatten(-1, own), context.view(len(x), 1, *extra)
        own[axis] = self.context_size
        return torch.cat([x, context.expand(*x.shape[:2], *own)], dim=axis)

    def describe(self) -> str:
        scaled = ["rescaled observations"] if self.input_offset or self.input_scale else []
        if self.inputs == "relative":
            scaled = ["inputs of places relative to the hand, and of velocities"]
        context = [f"a context of {self.context_size} numbers"] if self.context_size else []
        return " and ".join(scaled + context)


def _standardized(offset: Any, scale: Any, observations: Any) -> Any:
    return ((observations - offset) * scale).clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
