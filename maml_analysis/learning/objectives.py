"""Policy-gradient losses. Each takes log pi(a|s) [T, N] and gives one loss for each task [T]."""

import torch
from torch import Tensor

from maml_analysis.learning.batch import Batch


def score_loss(log_probs: Tensor, batch: Batch) -> Tensor:
    """-E[log pi(a|s) A] (Williams 1992)."""
    return -batch.mean(log_probs * batch.advantages)


def ratio_loss(log_probs: Tensor, batch: Batch) -> Tensor:
    """-E[r A] with r = pi(a|s) / pi_behaviour(a|s) (Schulman et al. 2015, equation 14).

    At the behaviour policy it has the gradient of `score_loss`, and the Hessian of ProMP's
    low-variance curvature estimator (Rothfuss et al. 2019).
    """
    return -batch.mean(_ratio(log_probs, batch) * batch.advantages)


def clipped_loss(log_probs: Tensor, batch: Batch, clip: float) -> Tensor:
    """-E[min(r A, clip(r, 1 - e, 1 + e) A)] (Schulman et al. 2017, equation 7)."""
    ratio = _ratio(log_probs, batch)
    clipped = ratio.clamp(1 - clip, 1 + clip)
    return -batch.mean(torch.minimum(ratio * batch.advantages, clipped * batch.advantages))


def saturation_loss(means: Tensor, batch: Batch) -> Tensor:
    """The mean square of how far action means [T, N, :] lie beyond -1.1 and 1.1.

    Actions are clipped at 1, so out there noise explores nothing and no reward pulls them back.
    """
    return batch.mean((means.abs() - 1.1).relu().square().mean(-1))


def _ratio(log_probs: Tensor, batch: Batch) -> Tensor:
    # The cap keeps exp finite, so that a clipped or padded sample's zero gradient is not inf * 0.
    return torch.exp((log_probs - batch.behaviour_log_probs).clamp(max=30.0))
