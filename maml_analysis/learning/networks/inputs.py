"""From flat observations to what a network reads."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from maml_analysis.envs.features import Features
from maml_analysis.envs.images import Image
from maml_analysis.learning.parameters import CONTEXT, Params
from maml_analysis.learning.part import Part

_MOST_DEVIATIONS = 10.0
"""A trained policy can go far beyond the first episodes, which gave the scale."""
_MOST_IN_FLOAT32 = 1000.0
"""Deviations from zero, beyond which float32 would round off a ten-thousandth of one."""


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
        is_first = self.image and self.image.is_whole and self.image.pictures[0].channels_first
        return -3 if is_first else -1

    @cached_property
    def dtype(self) -> type:
        """That in which observations must be kept until they are centred."""
        far = np.abs(np.multiply(*(each.numpy() for each in self.scaling(torch.zeros(0).double()))))
        is_far = self.inputs == "standardized" and (far > _MOST_IN_FLOAT32).any()
        return np.float64 if is_far else np.float32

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
        if self.dtype is np.float64 and dtype != torch.float64:
            return self.scaled(observations, torch.float64).to(dtype)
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
        return _standardized(offset, scale, self.inputs == "clipped", observations)

    def in_numpy(self) -> Callable[[np.ndarray], np.ndarray]:
        """`scaled`, for inputs that are not plain."""
        offset, scale = self.scaling(torch.from_numpy(np.zeros(0, self.dtype)))
        standardize = partial(
            _standardized, offset.numpy(), scale.numpy(), self.inputs == "clipped"
        )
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


def _standardized(offset: Any, scale: Any, is_clipped: bool, observations: Any) -> Any:
    """Far values are drawn in by asinh, which keeps them apart and cannot swamp a layer."""
    x = (observations - offset) * scale
    near = x.clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
    if is_clipped:
        return near
    return near + (torch.asinh if isinstance(x, Tensor) else np.arcsinh)(x - near)
