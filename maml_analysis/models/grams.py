"""Inner products of activations, fast and without overflow."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

_NUMBERS_IN_A_SLICE = 1_000_000
_SAFE_SQUARES = 1e-12, 1e12
_FEW_ROWS = 128


def products(x: Tensor, y: Tensor) -> Tensor:
    """x y', in the way that keeps the cores busy."""
    if len(x) < _FEW_ROWS:
        parts = math.gcd(x.shape[1], 8), -1
        x, y = (each.unflatten(1, parts).transpose(0, 1) for each in (x, y))
        return (x @ y.mT).sum(0)
    if x.dtype != torch.float32 or not x.is_cpu:
        return x @ y.T
    # A convolution goes to oneDNN, which is twice as fast as MKL on AMD's processors with AVX-512.
    return torch.conv2d(x[None, :, None].permute(0, 3, 1, 2), y[..., None, None])[0, ..., 0].T


def precision_of(*tensors: Tensor) -> torch.dtype:
    return torch.float64 if any(x.dtype == torch.float64 for x in tensors) else torch.float32


def is_safe(squares: Tensor) -> bool:
    """Whether single precision can square and add these again. [..., sample] has squared norms."""
    largest = squares.amax(-1)
    return bool(((_SAFE_SQUARES[0] < largest) & (largest < _SAFE_SQUARES[1])).all())


def gram_of(batches: Sequence[Tensor], dtype: torch.dtype | None = None) -> Tensor:
    """[sample, sample] of the centred activations, in float64.

    It takes a slice of the units at a time, which stays in the cache.
    """
    samples, dtype = sum(map(len, batches)), dtype or precision_of(*batches)
    gram = batches[0].new_zeros((samples, samples), dtype=torch.float64)
    slices = (x.split(2048 * max(_NUMBERS_IN_A_SLICE // (2048 * samples), 1), 1) for x in batches)
    for parts in zip(*slices, strict=True):
        x = (torch.cat(parts) if parts[1:] else parts[0]).to(dtype)
        x = x - x[0]  # It keeps a large offset out of the sums, at less cost than the mean.
        gram += products(x, x)
    gram -= gram.mean(0)
    gram -= gram.mean(1, keepdim=True)
    is_exact = dtype == torch.float64 or is_safe(gram.diagonal())
    return gram if is_exact else gram_of(batches, torch.float64)
