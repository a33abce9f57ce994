"""Canonical correlation and its variants. X is [n, p], Y is [n, q]; columns are centred."""

import numpy as np

from maml_analysis.measures.geometry import angle
from maml_analysis.measures.representation import Representation, Undefined


def cca(x: Representation, y: Representation) -> float:
    """The mean canonical correlation: singular values of Qx' Qy (Raghu et al. 2017)."""
    return float(_canonical(x, y, x.spectrum.basis, y.spectrum.basis)[1].mean())


def svcca(x: Representation, y: Representation) -> float:
    """`cca` of the components that hold 99% of each side's variance (Raghu et al. 2017)."""
    return float(_canonical(x, y, _leading(x), _leading(y))[1].mean())


def pwcca(x: Representation, y: Representation) -> float:
    """sum_i w_i rho_i / sum_i w_i with w_i = sum_j |<h_i, x_j>| (Morcos et al. 2018).

    h_i are the canonical variates of the first argument, so the measure is not symmetric.
    """
    directions, correlations = _canonical(x, y, x.spectrum.basis, y.spectrum.basis)
    weights = np.abs(directions.T @ (x.spectrum.basis.T @ x.centred)).sum(axis=1)
    return float(weights @ correlations / weights.sum())


def angular_cca(x: Representation, y: Representation) -> float:
    """The Procrustes angle after whitening: arccos(sum_i rho_i / sqrt(rank X rank Y)).

    It is the shape distance that ignores any invertible affine map (Williams et al. 2021).
    """
    bases = x.spectrum.basis, y.spectrum.basis
    ranks = bases[0].shape[1] * bases[1].shape[1]
    return angle(_canonical(x, y, *bases)[1].sum() / np.sqrt(ranks))


def _leading(x: Representation) -> np.ndarray:
    variance = np.cumsum(x.spectrum.singular_values**2)
    return x.spectrum.basis[:, : np.searchsorted(variance, 0.99 * variance[-1]) + 1]


def _canonical(
    x: Representation, y: Representation, basis_x: np.ndarray, basis_y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    # n distinct centred samples span n - 1 dimensions; two subspaces too large for that must meet.
    needed = basis_x.shape[1] + basis_y.shape[1] + 1
    distinct = set()
    for row_x, row_y in zip(x.values, y.values, strict=True):
        distinct.add((row_x.tobytes(), row_y.tobytes()))
        if len(distinct) == needed:
            directions, correlations, _ = np.linalg.svd(basis_x.T @ basis_y, full_matrices=False)
            return directions, np.minimum(correlations, 1.0)
    raise Undefined("too few distinct samples for these ranks, which forces correlations to 1")
