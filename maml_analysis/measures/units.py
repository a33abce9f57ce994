"""Measures of matching units, which see what centring hides, and of a single layer."""

import numpy as np

from maml_analysis.measures.representation import Representation, Undefined

_DORMANT_BELOW = 0.025


def relative_change(x: Representation, y: Representation) -> float:
    """||Y - X|| / ||X||, uncentred. X and Y are [sample, unit] with the same units."""
    change, size = _change(x, y), np.linalg.norm(x.values / x.scale)
    if not change.any():
        return 0.0
    if size == 0:
        raise Undefined("the reference activations are all zero")
    return float(np.linalg.norm(change) / size)


def mean_shift_share(x: Representation, y: Representation) -> float:
    """n ||mean(Y - X)||^2 / ||Y - X||^2: the share of the change common to all samples."""
    change = _change(x, y)
    size = np.linalg.norm(change)
    if size <= x.noise_floor:
        raise Undefined("nothing changed")
    return min(1.0, float(len(change) * np.sum(change.mean(axis=0) ** 2) / size**2))


def _change(x: Representation, y: Representation) -> np.ndarray:
    if x.values.shape != y.values.shape:
        raise Undefined("the units do not match")
    return (y.values - x.values) / x.scale


def effective_rank(x: Representation) -> float:
    """exp(entropy of the centred singular values' shares) (Roy and Vetterli 2007)."""
    shares = x.spectrum.singular_values / x.spectrum.singular_values.sum()
    return float(np.exp(-shares @ np.log(shares)))


def dormant_units(x: Representation) -> float:
    """The share of units with at most 0.025 of the mean |activation| (Sokar et al. 2023)."""
    activity = np.abs(x.values).mean(axis=0)
    return float(np.mean(activity <= _DORMANT_BELOW * activity.mean()))


def stable_rank(x: Representation) -> float:
    """||X||_F^2 / ||X||_2^2 of the centred activations (Rudelson and Vershynin 2007)."""
    squares = x.spectrum.singular_values**2
    return float(squares.sum() / squares[0])
