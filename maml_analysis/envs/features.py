"""Inputs that a family offers in place of its plain observations."""

from typing import Any, NamedTuple, Self

import numpy as np


class Features(NamedTuple):
    """clip(observation @ weight + bias, -limit, limit), or 0 for a thing that is not there.

    As a few array operations, it is the same code in NumPy and in PyTorch.
    """

    weight: Any
    """[observed, feature]."""
    bias: Any
    limit: Any
    needs: Any
    """[observed, feature]: 1 at the numbers that are all zero if a feature's thing is absent."""
    always: Any
    """[feature]: 1 where it needs nothing."""

    def __call__(self, observations: Any) -> Any:
        is_there = abs(observations) @ self.needs + self.always > 0
        return (observations @ self.weight + self.bias).clip(-self.limit, self.limit) * is_there

    @classmethod
    def of(
        cls,
        rows: np.ndarray,
        centre: Any = 0.0,
        scale: float = 1.0,
        limit: float = 6.0,
        needs: Any = None,
    ) -> Self:
        """(`rows` @ observation - centre) * scale. The rows `needs` pick its thing."""
        ones = np.ones(len(rows))
        needed = np.zeros_like(rows.T) if needs is None else np.outer(needs.sum(axis=0), ones)
        bias = -scale * np.asarray(centre) * ones
        return cls(scale * rows.T, bias, limit * ones, needed, ones * (needs is None))

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        return cls._make(
            np.concatenate(f, axis=-1, dtype=np.float32) for f in zip(*parts, strict=True)
        )
