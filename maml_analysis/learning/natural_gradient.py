"""The linear algebra of a trust-region step, shared by the inner and the outer one."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from maml_analysis.learning.distributions import Distribution
from maml_analysis.learning.parameters import flatten

Product = Callable[[Tensor], Tensor]


def fisher_operator(
    distribution: Distribution,
    outputs: Tensor,
    weights: Tensor,
    inputs: Sequence[Tensor],
    keep: int = 0,
) -> Product:
    """v -> A' F A v, where A = d outputs / d inputs and F is the distribution's Fisher matrix.

    This is the Hessian of the weighted sum of KL(outputs now || outputs). If the graph of `outputs`
    runs through inner steps, A includes their Jacobian J, which makes this J' F_adapted J without
    the third derivatives that back-propagating twice through the KL would evaluate. A v comes from
    differentiating the linear map u -> A' u. Vectors are flattened as by `flatten(inputs, keep)`.
    """
    probe = torch.zeros_like(outputs, requires_grad=True)
    pulled_back = flatten(_gradients(outputs, inputs, probe, create_graph=True), keep)

    def product(vector: Tensor) -> Tensor:
        (tangent,) = _gradients(pulled_back, [probe], vector)
        cotangent = weights[..., None] * distribution.fisher_product(outputs.detach(), tangent)
        return flatten(_gradients(outputs, inputs, cotangent), keep)

    return product


def _gradients(
    output: Tensor, inputs: Sequence[Tensor], cotangent: Tensor, create_graph: bool = False
) -> tuple[Tensor, ...]:
    return torch.autograd.grad(
        output, inputs, cotangent, True, create_graph, materialize_grads=True
    )


def conjugate_gradient(product: Product, b: Tensor, iterations: int) -> tuple[Tensor, Tensor]:
    """x with A x ~ b, and x' A x. Leading axes of b [..., P] are separate systems.

    Hestenes and Stiefel 1952. A system that is solved, or whose b is zero, stays where it is.
    """
    x, residual, direction = torch.zeros_like(b), b, b
    size = _dot(b, b)
    solved_below = size * torch.finfo(b.dtype).eps ** 2 * 100
    for _ in range(iterations):
        image = product(direction)
        curvature = _dot(direction, image)
        active = (size > solved_below) & (curvature > 0)
        if not active.any():
            break
        rate = torch.where(active, size / curvature, 0.0)
        x, residual = x + rate * direction, residual - rate * image
        size, previous = _dot(residual, residual), size
        direction = residual + torch.where(active, size / previous, 0.0) * direction
    return x, _dot(x, b - residual)


def trust_region_step(
    fisher: Product, gradient: Tensor, max_kl: float, iterations: int, damping: float
) -> Tensor:
    """-sqrt(2 max_kl / x' F x) x, with F x = gradient (Schulman et al. 2015, appendix C)."""
    x, curvature = conjugate_gradient(lambda v: fisher(v) + damping * v, gradient, iterations)
    return -x * torch.where(curvature > 0, torch.sqrt(2 * max_kl / curvature), 0.0)


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(dim=-1, keepdim=True)
