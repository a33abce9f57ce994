"""Between a user's Gymnasium spaces and the policy's flat arrays."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from maml_analysis.errors import InputError


@dataclass(frozen=True)
class Spaces:
    observations: spaces.Box | spaces.Discrete
    actions: spaces.Box | spaces.Discrete

    @classmethod
    def of(cls, env: Any, name: str) -> Self:
        found = {key: getattr(env, key, None) for key in ("observation_space", "action_space")}
        for key, space in found.items():
            if not isinstance(space, spaces.Box | spaces.Discrete):
                raise InputError(f"{name}: {key} must be a Gymnasium Box or Discrete: {space}")
        return cls(*found.values())  # type: ignore[arg-type]

    def observation(self, raw: Any) -> np.ndarray:
        """As flat numbers. A `ValueError` says what is wrong with it."""
        space = self.observations
        if isinstance(space, spaces.Discrete):
            if np.ndim(raw) == 0 and space.contains(int(raw)):
                return np.asarray(spaces.flatten(space, int(raw)))
            raise ValueError(f"the observation {raw!r} is outside {space}")
        raw = as_array(raw)
        if raw.shape != space.shape:
            shapes = f"shape {raw.shape}, but observation_space has {space.shape}"
            raise ValueError(f"an observation has {shapes}")
        if not np.isfinite(raw).all():
            raise ValueError("non-finite observation")
        return raw.ravel()

    def action(self, action: np.ndarray) -> Any:
        space = self.actions
        if isinstance(space, spaces.Discrete):
            return int(action + space.start)
        return action.reshape(space.shape).clip(space.low, space.high).astype(space.dtype)


def as_array(value: Any) -> np.ndarray:
    """Numbers, arrays and tensors alike."""
    return np.asarray(value.detach().cpu().double() if hasattr(value, "detach") else value)
