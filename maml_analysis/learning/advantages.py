"""Returns and advantages, for one task's episodes [episode, time]."""

from dataclasses import dataclass

import numpy as np

from maml_analysis.learning.baselines import Baseline
from maml_analysis.learning.part import Part
from maml_analysis.user_code.calling import keeping_to


@dataclass(frozen=True)
class Advantages(Part):
    """How much better each action was than expected, and how much it weighs in a loss."""

    baseline: Baseline
    gamma: float = 0.99
    gae_lambda: float = 1.0
    standardize_advantages: bool = True
    loss_average: str = "steps"
    in_any_units: bool = False
    """Whether rewards may be so small that the 1e-8 in `standardized` would swamp them."""

    def unit_of(self, rewards: np.ndarray) -> float:
        largest = float(np.abs(rewards).max())
        is_faint = self.in_any_units and self.standardize_advantages and 0 < largest < 1e-5
        return largest if is_faint else 1.0

    def weights(self, mask: np.ndarray) -> np.ndarray:
        """[..., episode, time]. A task's sum to 1."""
        weights = mask / (mask.sum(-1, keepdims=True) if self.loss_average == "episodes" else 1)
        return np.asarray(weights / weights.sum(axis=(-2, -1), keepdims=True))

    def of_task(
        self, observations: np.ndarray, rewards: np.ndarray, mask: np.ndarray
    ) -> np.ndarray:
        if carries_no_signal(rewards, mask):
            return np.zeros(mask.shape)
        rewards = np.where(mask, rewards, 0.0)
        rewards = rewards / self.unit_of(rewards)
        with keeping_to("give a value [episode, time] for each step", self.baseline, "values"):
            values = self.baseline.values(observations, discounted_sum(rewards, self.gamma), mask)
            values = np.where(mask, values, 0.0)
        raw = generalized_advantages(rewards, values, self.gamma, self.gae_lambda)
        return standardized(raw, self.weights(mask)) if self.standardize_advantages else raw

    def describe(self) -> str:
        return f"GAE (gamma {self.gamma:g}, lambda {self.gae_lambda:g})"


def discounted_sum(values: np.ndarray, discount: float) -> np.ndarray:
    """y_t = sum_k discount^k values_{t+k}, along the last axis."""
    sums = np.moveaxis(values, -1, 0).astype(float, order="C")
    for time in range(len(sums) - 2, -1, -1):
        sums[time] += discount * sums[time + 1]
    return np.moveaxis(sums, 0, -1)


def generalized_advantages(
    rewards: np.ndarray, values: np.ndarray, gamma: float, gae_lambda: float
) -> np.ndarray:
    """A_t = sum_k (gamma lambda)^k (r_{t+k} + gamma V_{t+k+1} - V_{t+k}).

    Schulman et al. 2016, equation 16. Both arrays are [..., time], and zero after an episode's end.
    """
    errors = rewards - values
    errors[..., :-1] += gamma * values[..., 1:]
    return discounted_sum(errors, gamma * gae_lambda)


def bootstrapped(
    rewards: np.ndarray, mask: np.ndarray, final_values: np.ndarray, gamma: float
) -> np.ndarray:
    """`rewards` [..., time], with gamma V(final state) [...] added to each episode's last.

    A time limit is no ending (Pardo et al. 2018). Give a true ending the value 0.
    """
    is_last = np.arange(mask.shape[-1]) == mask.sum(-1, keepdims=True) - 1
    return np.asarray(rewards + gamma * is_last * final_values[..., None])


def standardized(advantages: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Mean 0 and standard deviation 1 under the loss's own `weights`, which are zero on padding."""
    mask = weights > 0
    valid, weights = advantages[mask], weights[mask]
    mean = np.average(valid, weights=weights)
    std = np.sqrt(np.average((valid - mean) ** 2, weights=weights))
    return np.where(mask, (advantages - mean) / (std + 1e-8), 0.0)


def carries_no_signal(rewards: np.ndarray, mask: np.ndarray) -> bool:
    """Whether every step paid the same and every episode lasted as long.

    All that such a task's advantages could hold is the baseline's fitting error.
    """
    return bool(np.ptp(rewards[mask]) == 0 and np.ptp(mask.sum(axis=-1)) == 0)
