"""The policy's forward pass in NumPy, for rollouts.

Between physics steps the processor's caches are cold, and PyTorch's longer way to each kernel
then costs a tenth of a Meta-World step.
"""

from collections.abc import Callable

import numpy as np
import torch

from maml_analysis.learning.parameters import CONTEXT, Params
from maml_analysis.learning.policy import Policy


@torch.no_grad()
def actor(policy: Policy, params: Params) -> Callable[[np.ndarray], np.ndarray]:
    """Observations [T, N, :] -> the head of `Policy.activations` [T, N, :]."""
    names, size = policy.config.layers, policy.observation_size
    weights = [params[f"{name}.weight"].mT for name in names]
    biases = [params[f"{name}.bias"][:, None] for name in names]
    # The input's scaling and the context are the same at every step, so they join the first layer.
    offset, scale = policy.input_scaling(biases[0])
    if CONTEXT in params:
        biases[0] = biases[0] + params[CONTEXT][:, None] @ weights[0][:, size:]
    weights[0] = scale[:, None] * weights[0][:, :size]
    biases[0] = biases[0] - offset[None] @ weights[0]
    *hidden, (head_weight, head_bias) = [
        (weight.contiguous().numpy(force=True), bias.numpy(force=True))
        for weight, bias in zip(weights, biases, strict=True)
    ]
    is_tanh = policy.config.activation == "tanh"

    def forward(observations: np.ndarray) -> np.ndarray:
        x = observations.astype(np.float32)
        for weight, bias in hidden:
            x = x @ weight
            x += bias
            x = np.tanh(x, out=x) if is_tanh else np.maximum(x, 0, out=x)
        return np.asarray(x @ head_weight + head_bias)

    return forward
