"""Measures of how alike two layers arrange the same n samples."""

import numpy as np

from maml_analysis.errors import InputError
from maml_analysis.measures.representation import Representation, Undefined

MAX_PAIRWISE_SAMPLES = 5000
"""For the measures that need an n x n matrix, which takes 200 MB at this size."""
PAIRWISE = ("cka_rbf", "rsa", "distance_correlation", "knn_overlap")
_NEIGHBOURS = 10


def cka_linear(x: Representation, y: Representation) -> float:
    """||X' Y||^2 / (||X' X|| ||Y' Y||), columns centred (Kornblith et al. 2019, table 1)."""
    if len(x.values) < 3:
        raise Undefined("fewer than 3 samples")
    return min(1.0, float(np.sum((x.compact.T @ y.compact) ** 2)) / (x.gram_norm * y.gram_norm))


def cka_linear_debiased(x: Representation, y: Representation) -> float:
    """Linear CKA with the unbiased HSIC estimator of Song et al. 2007. It can be negative."""
    if len(x.values) < 4:
        raise Undefined("fewer than 4 samples")
    own = [_unbiased_hsic(side.compact, side.compact) for side in (x, y)]
    if own[0] <= 1e-12 * x.gram_norm**2 or own[1] <= 1e-12 * y.gram_norm**2:
        raise Undefined("the debiased variance is zero")
    return _unbiased_hsic(x.compact, y.compact) / float(np.sqrt(own[0] * own[1]))


def _unbiased_hsic(x: np.ndarray, y: np.ndarray) -> float:
    """n (n - 3) HSIC_1 for linear kernels of centred features, without the n x n matrices."""
    n, norms_x, norms_y = len(x), np.einsum("ij,ij->i", x, x), np.einsum("ij,ij->i", y, y)
    diagonal = norms_x.sum() * norms_y.sum() / ((n - 1) * (n - 2)) - n / (n - 2) * norms_x @ norms_y
    return float(np.sum((x.T @ y) ** 2) + diagonal)


def cka_rbf(x: Representation, y: Representation) -> float:
    """CKA of exp(-d^2 / (2 median d^2)) kernels (Kornblith et al. 2019, section 3)."""
    _check_pairwise(x, "cka_rbf")
    first, second = _centred_rbf_kernel(x), _centred_rbf_kernel(y)
    return min(
        1.0, float(np.vdot(first, second) / (np.linalg.norm(first) * np.linalg.norm(second)))
    )


def _centred_rbf_kernel(x: Representation) -> np.ndarray:
    squared = _squared_distances(x.compact)
    median, rows = np.median(squared), len(squared)
    if median <= max(x.noise_floor**2, 1e-14 * np.sum(x.compact**2)) / rows:
        raise Undefined("the RBF bandwidth is zero: most pairs of samples are identical")
    return _doubly_centred(np.exp(squared / (-2 * median)))


def _squared_distances(rows: np.ndarray) -> np.ndarray:
    gram = rows @ rows.T
    norms = gram.diagonal()
    return np.asarray(np.maximum(norms[:, None] + norms - 2 * gram, 0.0))


def _doubly_centred(matrix: np.ndarray) -> np.ndarray:
    matrix -= matrix.mean(axis=0)
    matrix -= matrix.mean(axis=1, keepdims=True)
    return matrix


def distance_correlation(x: Representation, y: Representation) -> float:
    """sqrt(<A, B> / (||A|| ||B||)) of the doubly centred distances (Szekely et al. 2007)."""
    _check_pairwise(x, "distance_correlation")
    a, b = (_doubly_centred(np.sqrt(_squared_distances(side.compact))) for side in (x, y))
    return float(np.sqrt(np.clip(np.vdot(a, b) / (np.linalg.norm(a) * np.linalg.norm(b)), 0, 1)))


def knn_overlap(x: Representation, y: Representation) -> float:
    """The mean share of a sample's 10 nearest Euclidean neighbours that both sides agree on.

    Repeated samples count once. Neighbours that tie for the last place all count, and the share is
    then |A and B| / sqrt(|A| |B|).
    """
    _check_pairwise(x, "knn_overlap")
    sides = x.compact, y.compact
    distinct = np.unique(np.hstack([x.values, y.values]), axis=0, return_index=True)[1]
    if len(distinct) <= 2 * _NEIGHBOURS:
        raise Undefined(f"at most {2 * _NEIGHBOURS} distinct samples, so most are neighbours")
    a, b = (_neighbours(side[distinct]) for side in sides)
    return float(np.mean((a & b).sum(axis=1) / np.sqrt(a.sum(axis=1) * b.sum(axis=1))))


def _neighbours(rows: np.ndarray) -> np.ndarray:
    squared = _squared_distances(rows)
    rounding = 1e-12 * squared.mean()
    np.fill_diagonal(squared, np.inf)
    farthest = np.partition(squared, _NEIGHBOURS - 1, axis=1)[:, [_NEIGHBOURS - 1]]
    return np.asarray(squared <= farthest + rounding)


def procrustes(x: Representation, y: Representation) -> float:
    """arccos(||X' Y||_nuclear / (||X|| ||Y||)) in radians (Williams et al. 2021)."""
    overlap = np.linalg.norm(x.compact.T @ y.compact, "nuc")
    return angle(overlap / (np.linalg.norm(x.compact) * np.linalg.norm(y.compact)))


def angular_cka(x: Representation, y: Representation) -> float:
    """arccos of linear CKA, which obeys the triangle inequality (Williams et al. 2021)."""
    return angle(cka_linear(x, y))


def angle(cosine: float | np.floating) -> float:
    # arccos would turn the last bits of a cosine of 1 into an angle of 1e-8.
    return 0.0 if cosine > 1 - 1e-14 else float(np.arccos(cosine))


def rsa(x: Representation, y: Representation) -> float:
    """Spearman correlation of the samples' 1 - Pearson distances (Kriegeskorte et al. 2008)."""
    _check_pairwise(x, "rsa")
    return float(np.corrcoef(_distance_ranks(x), _distance_ranks(y))[0, 1])


def _distance_ranks(x: Representation) -> np.ndarray:
    if x.values.shape[1] < 3:
        raise Undefined("fewer than 3 units: every correlation across units is 1 or -1")
    # Repeated samples are measured once, so that their distances tie exactly.
    rows, which = np.unique(x.values / x.scale, axis=0, return_inverse=True)
    patterns = rows - rows.mean(axis=1, keepdims=True)
    sizes = np.linalg.norm(patterns, axis=1)
    if (sizes <= x.tolerance * np.linalg.norm(rows, axis=1)).any():
        raise Undefined("a sample is constant across units")
    patterns /= sizes[:, None]
    correlations = np.triu(patterns @ patterns.T, 1)
    correlations += correlations.T + np.eye(len(rows))
    first, second = np.triu_indices(len(which), 1)
    distances = np.round(1 - correlations[which[first], which[second]], 13)
    if len(distances) < 3 or np.ptp(distances) <= max(x.tolerance**2, 1e-12):
        raise Undefined("the distances between samples are constant")
    _, value, counts = np.unique(distances, return_inverse=True, return_counts=True)
    return (counts.cumsum() - (counts - 1) / 2)[value]


def _check_pairwise(x: Representation, name: str) -> None:
    if len(x.values) > MAX_PAIRWISE_SAMPLES:
        limit = f"its limit is {MAX_PAIRWISE_SAMPLES} samples, not {len(x.values)}"
        raise InputError(f"{name} compares every pair of samples, so {limit}; pass a subsample")
