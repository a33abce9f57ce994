"""Between a user's Gymnasium spaces and the policy's flat arrays."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from maml_analysis.envs.images import Image
from maml_analysis.envs.user.pictures import image_of
from maml_analysis.errors import InputError

_ARRAYS = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
_MOST_FLOAT64 = 1024


@dataclass(frozen=True)
class Spaces:
    observations: spaces.Space[Any]
    actions: spaces.Space[Any]
    is_unchecked: bool = False

    @classmethod
    def of(cls, env: Any, name: str) -> Self:
        observations, actions = (
            getattr(env, f"{k}_space", None) for k in ("observation", "action")
        )
        arrays = "a Gymnasium Box, Discrete, MultiDiscrete or MultiBinary"
        if not isinstance(observations, spaces.Space) or not _has_fixed_size(observations):
            wanted = f"{arrays}, or a Dict or Tuple of those"
            raise InputError(f"{name}: observation_space must be {wanted}, not {observations}")
        if not isinstance(actions, _ARRAYS):
            raise InputError(f"{name}: action_space must be {arrays}, not {actions}")
        return cls(copy.deepcopy(observations), copy.deepcopy(actions))

    @cached_property
    def observation_shape(self) -> tuple[int, ...]:
        """A `Box` keeps its shape, and anything else is flattened."""
        space = self.observations
        return (
            space.shape
            if isinstance(space, spaces.Box) and space.shape
            else (spaces.flatdim(space),)
        )

    @cached_property
    def image(self) -> Image | None:
        return image_of(self.observations, plain_only=self.is_unchecked)

    @cached_property
    def observation_dtype(self) -> type:
        """Large observations are kept as small as they allow."""
        if not self.image and np.prod(self.observation_shape) <= _MOST_FLOAT64:
            return np.float64
        return np.uint8 if self.observations.dtype == np.uint8 else np.float32

    @property
    def action_options(self) -> tuple[int, ...] | None:
        if isinstance(self.actions, spaces.MultiBinary):
            return (2,) * spaces.flatdim(self.actions)
        if isinstance(self.actions, spaces.MultiDiscrete):
            return tuple(self.actions.nvec.ravel().tolist())
        return None

    def observation(self, raw: Any) -> np.ndarray:
        """As flat numbers, with choices one-hot. A `ValueError` says what is wrong with it."""
        flat = _flattened(self.observations, raw)
        if flat.dtype.kind == "f" and not np.isfinite(flat).all():
            raise ValueError("non-finite observation")
        if self.observation_dtype is np.uint8 and flat.dtype != np.uint8 and (flat % 1).any():
            raise ValueError("observation_space holds bytes, but an observation has fractions")
        return flat

    def flattened_for_policy(self, observations: Any) -> Any:
        """One observation in its space's own form, or any number of arrays in their own shape."""
        shape = self.observation_shape
        if isinstance(self.observations, spaces.Box):
            array = observations if hasattr(observations, "reshape") else np.asarray(observations)
            is_shaped = tuple(array.shape[-len(shape) :]) == shape
            return array.reshape(*array.shape[: -len(shape)], -1) if is_shaped else array
        is_flat = hasattr(observations, "shape") and tuple(observations.shape[-1:]) == shape
        return observations if is_flat else self.observation(observations)

    def action(self, action: np.ndarray) -> Any:
        space = self.actions
        if isinstance(space, spaces.Discrete):
            return int(action + space.start)
        action = action.reshape(space.shape or ())
        if isinstance(space, spaces.Box):
            is_whole = np.dtype(space.dtype).kind != "f" and not self.is_unchecked
            action = action.round() if is_whole else action
            return action.clip(space.low, space.high).astype(space.dtype)
        return (action + getattr(space, "start", 0)).astype(space.dtype)


def _has_fixed_size(space: spaces.Space[Any]) -> bool:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return all(
            map(_has_fixed_size, space.values() if isinstance(space, spaces.Dict) else space)
        )
    return isinstance(space, _ARRAYS)


def _flattened(space: spaces.Space[Any], raw: Any) -> np.ndarray:
    """In the order of `spaces.flatten`, which would let a wrong shape or choice pass."""
    if isinstance(space, spaces.Dict):
        if not isinstance(raw, Mapping) or not raw.keys() >= set(space):
            raise ValueError(f"an observation must be a dict with the keys {list(space)}")
        return np.concatenate([_flattened(part, raw[key]) for key, part in space.items()])
    if isinstance(space, spaces.Tuple):
        if len(raw) != len(space):
            raise ValueError(f"an observation has {len(raw)} parts, and its space {len(space)}")
        return np.concatenate(list(map(_flattened, space, raw)))
    array = as_array(raw)
    if array.shape != space.shape:
        shapes = f"shape {array.shape}, but observation_space has {space.shape}"
        raise ValueError(f"an observation has {shapes}")
    if isinstance(space, spaces.Box):
        return array.ravel()
    choice = array.astype(space.dtype)[()]
    if (choice != array).any() or not space.contains(choice):
        raise ValueError(f"the observation {raw!r} is outside {space}")
    return np.asarray(spaces.flatten(space, choice))


def as_array(value: Any) -> np.ndarray:
    """Numbers, arrays and tensors alike."""
    return np.asarray(value.detach().cpu().double() if hasattr(value, "detach") else value)
