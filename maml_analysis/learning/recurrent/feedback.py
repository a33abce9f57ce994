"""What a policy with memory is told about its last step."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

MOMENTS = "feedback.moments"
"""A checkpoint holds them among the parameters, but no gradient changes them."""
_MOST_PAIRS = 256


class Moments(NamedTuple):
    """Of all rewards of training so far. They make a policy indifferent to their units."""

    iterations: float = 0.0
    mean: float = 0.0
    deviation: float = 0.0
    change: float = 0.0
    """The mean size of the change from one step to the next."""

    def updated(self, rewards: np.ndarray, changes: np.ndarray) -> Self:
        """With one more iteration, which weighs as much as each of the others."""
        share, shift = 1 / (self.iterations + 1), rewards.mean() - self.mean
        variance = (1 - share) * (self.deviation**2 + share * shift**2) + share * rewards.var()
        change = self.change + share * (np.abs(changes).mean() - self.change)
        return type(self)(self.iterations + 1, self.mean + share * shift, variance**0.5, change)


@dataclass(frozen=True)
class Feedback:
    """The reward, its change within the episode, the action, and their products.

    A cell only adds its inputs up, so the products spare it from learning to multiply: summed, they
    are what each choice has paid, or the direction in which the reward rises.
    """

    observed: int
    """The numbers of an observation, as the network reads it."""
    actions: int
    options: tuple[int, ...] = ()
    """Of each choice, where actions are discrete."""

    @property
    def has_pairs(self) -> bool:
        """Whether it also tells what each choice paid with each observed number."""
        return bool(self.options) and 1 < self.observed <= _MOST_PAIRS / self.actions

    @property
    def size(self) -> int:
        return 2 + 2 * self.actions * (1 + self.observed * self.has_pairs)

    @cached_property
    def _firsts(self) -> np.ndarray:
        return np.cumsum([0, *self.options[:-1]])

    def __call__(
        self,
        moments: Moments,
        seen: np.ndarray,
        actions: np.ndarray,
        rewards: np.ndarray,
        changes: np.ndarray,
    ) -> np.ndarray:
        """[B, size], from each one's inputs [B, observed], action, reward [B] and change [B]."""
        told = np.zeros((len(rewards), self.size), np.float32)
        reward, change = told[:, :1], told[:, 1:2]
        # asinh keeps a rare, large reward from swamping a layer.
        reward[:, 0] = np.arcsinh((rewards - moments.mean) / (moments.deviation or 1.0))
        change[:, 0] = np.arcsinh(changes / (moments.change or 1.0))
        half = self.size // 2 + 1
        done, acted = told[:, 2:half], told[:, 2 : 2 + self.actions]
        if self.options:
            chosen = actions.reshape(len(told), -1).astype(int) + self._firsts
            acted[np.arange(len(told))[:, None], chosen] = 1
        else:
            acted[:] = actions.clip(-1, 1)
        if self.has_pairs:
            done[:, self.actions :] = (acted[:, :, None] * seen[:, None]).reshape(len(told), -1)
        np.multiply(done, reward if self.options else change, out=told[:, half:])
        return told
