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
    reads_states: bool = True
    """A picture has so many numbers that they would fit any returns, and leave no advantage."""

    def values(self, observations: np.ndarray, returns: np.ndarray, mask: np.ndarray) -> np.ndarray:
        states = observations[..., : None if self.reads_states else 0][mask].astype(float)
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

    def describe(self) -> str:
        return "a linear baseline" if self.reads_states else "a baseline of time alone"
