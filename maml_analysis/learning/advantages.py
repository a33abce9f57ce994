"""Returns, the linear baseline and advantages, for one task's episodes [episode, time]."""

import numpy as np

_RIDGE = 1e-5


def discounted_sum(values: np.ndarray, discount: float) -> np.ndarray:
    """y_t = sum_k discount^k values_{t+k}, along the last axis."""
    sums = np.moveaxis(values, -1, 0).astype(float, order="C")
    for time in range(len(sums) - 2, -1, -1):
        sums[time] += discount * sums[time + 1]
    return np.moveaxis(sums, 0, -1)


def linear_baseline(
    observations: np.ndarray, returns: np.ndarray, mask: np.ndarray, clip: float = 10.0
) -> np.ndarray:
    """Ridge regression of returns on (s, s^2, t, t^2, t^3, 1), over valid steps, in float64.

    Duan et al. 2016, "Benchmarking deep RL for continuous control", appendix 2. t is the step
    within the episode over 100, and s is clipped to [-clip, clip].
    observations [episode, time, :] -> values [episode, time].
    """
    states = observations[mask].astype(float).clip(-clip, clip)
    time = np.nonzero(mask)[1][:, None] / 100
    features = np.hstack([states, states * states, time, time * time, time**3, np.ones_like(time)])
    gram = features.T @ features
    # The second term keeps the ridge above rounding error when the features are large.
    gram[np.diag_indices_from(gram)] += _RIDGE + 1e-12 * gram.diagonal()
    values = np.zeros(mask.shape)
    values[mask] = features @ np.linalg.solve(gram, features.T @ returns[mask])
    return values


def generalized_advantages(
    rewards: np.ndarray, values: np.ndarray, gamma: float, gae_lambda: float
) -> np.ndarray:
    """A_t = sum_k (gamma lambda)^k (r_{t+k} + gamma V_{t+k+1} - V_{t+k}).

    Schulman et al. 2016, equation 16. Both arrays are [..., time], and zero after an episode's end.
    """
    errors = rewards - values
    errors[..., :-1] += gamma * values[..., 1:]
    return discounted_sum(errors, gamma * gae_lambda)


def standardized(advantages: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Mean 0 and standard deviation 1 under the loss's own `weights`, which are zero on padding."""
    mask = weights > 0
    valid, weights = advantages[mask], weights[mask]
    mean = np.average(valid, weights=weights)
    spread = np.sqrt(np.average((valid - mean) ** 2, weights=weights))
    return np.where(mask, (advantages - mean) / (spread + 1e-8), 0.0)


def carries_no_signal(rewards: np.ndarray, mask: np.ndarray) -> bool:
    """Whether every step paid the same and every episode lasted as long.

    All that such a task's advantages could hold is the baseline's fitting error.
    """
    return bool(np.ptp(rewards[mask]) == 0 and np.ptp(mask.sum(axis=1)) == 0)
