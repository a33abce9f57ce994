"""Adam as a pure function of a flat gradient, so that its state can be saved and resumed."""

import torch
from torch import Tensor


def adam(
    state: dict[str, Tensor], gradient: Tensor, rate: float
) -> tuple[dict[str, Tensor], Tensor]:
    """Adam's next state and step (Kingma and Ba 2015, algorithm 1, with its constants)."""
    count = int(state.get("count", 0)) + 1
    mean = 0.9 * state.get("mean", 0.0) + 0.1 * gradient
    square = 0.999 * state.get("square", 0.0) + 0.001 * gradient * gradient
    step = -rate * (mean / (1 - 0.9**count)) / (torch.sqrt(square / (1 - 0.999**count)) + 1e-8)
    return {"count": torch.tensor(count), "mean": mean, "square": square}, step


def clipped(gradient: Tensor, max_norm: float) -> Tensor:
    """Shortened to `max_norm`, as by `torch.nn.utils.clip_grad_norm_`. Zero is no limit."""
    return gradient * (max_norm / (gradient.norm() + 1e-6)).clamp(max=1) if max_norm else gradient
