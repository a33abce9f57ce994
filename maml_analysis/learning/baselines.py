"""Baselines: what a state's return is compared with."""

from dataclasses import dataclass

import numpy as np

from maml_analysis.learning.part import Part

_RIDGE = 1e-5


class Baseline(Part):
    def values(self, observations: np.ndarray, returns: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """For one task: observations [episode, time, :] and discounted returns [episode, time]
        -> values [episode, time], which are zero outside `mask`."""
        raise NotImplementedError


@dataclass(frozen=True)
class LinearBaseline(Baseline):
    """Ridge regression of returns on (s, s^2, t, t^2, t^3, 1), over valid steps, in float64.

    Duan et al. 2016, "Benchmarking deep RL for continuous control", appendix 2. t is the step
    within the episode over 100.
    """

    conventions: str | None = None
    gamma: float = 0.99
    reads_states: bool = True
    """A picture has so many numbers that they would fit any returns, and leave no advantage.
    The reward before each step then stands in for its state."""

    def values(self, observations: np.ndarray, returns: np.ndarray, mask: np.ndarray) -> np.ndarray:
        states = (
            observations[mask].astype(float)
            if self.reads_states
            else self._last_reward(returns, mask)
        )
        if self.conventions != "pytorch-maml-rl":
            states = states.clip(-10, 10)
        time = np.nonzero(mask)[1][:, None] / 100
        clock = [time, time * time, time**3, np.ones_like(time)]
        features = np.hstack([states, states * states, *clock])
        gram = features.T @ features
        # The second term keeps the ridge above rounding error when the features are large.
        gram[np.diag_indices_from(gram)] += _RIDGE + 1e-12 * gram.diagonal()
        values = np.zeros(mask.shape)
        values[mask] = features @ np.linalg.solve(gram, features.T @ returns[mask])
        return values

    def _last_reward(self, returns: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """[valid step, 2]: standardised, and that times the share of the time that is left."""
        last = np.full(mask.shape, np.nan)
        last[:, 1:] = returns[:, :-1] - self.gamma * returns[:, 1:]
        known = np.ma.masked_invalid(last[mask])
        rewards = ((known - known.mean()) / (known.std() + 1e-8)).filled(0.0)
        time = np.nonzero(mask)[1]
        return np.stack([rewards, rewards * (1 - time / (time.max() + 1))], axis=1)

    def describe(self) -> str:
        return "a linear baseline" + ("" if self.reads_states else " of time and the last reward")
