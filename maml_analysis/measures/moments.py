"""Measures between many layers, from sums over samples. Memory does not grow with the samples.

Each gives what its namesake in the catalogue would on all the samples at once.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from maml_analysis.measures.geometry import angle
from maml_analysis.measures.representation import Representation, Undefined

_SMALLEST_SHARE = 1e-7
"""Squaring loses the directions that are weaker than this share of the strongest."""


class LayerSums:
    """Of one layer. It works in the first chunk's units: less its mean, and over its scale."""

    def __init__(self, first: Representation, dtype: type, enough: int) -> None:
        self._enough = enough
        self.scale, self.tolerance = first.scale, first.tolerance
        self.offset = first.values.mean(axis=0).astype(dtype)
        self.width = len(self.offset)
        self.own = np.zeros((self.width + 2,) * 2)
        """The sum over samples of the outer product of [x, ||x||^2, 1]."""
        self.distinct: set[float] = set()
        """The samples' squared norms, until there are `enough` for any two ranks."""

    def note_norms(self, squares: np.ndarray) -> None:
        if len(self.distinct) < self._enough:
            self.distinct.update(np.unique(squares)[: self._enough].tolist())

    @property
    def count(self) -> float:
        return float(self.own[-1, -1])

    @cached_property
    def mean(self) -> np.ndarray:
        return np.asarray(self.own[:-2, -1] / self.count)

    @cached_property
    def centred_norm(self) -> np.ndarray:
        """u, such that ||x - mean||^2 is u . [x, ||x||^2, 1]."""
        return np.concatenate([-2 * self.mean, [1, self.mean @ self.mean]])

    @cached_property
    def norm(self) -> float:
        """||X||, uncentred."""
        centre = self.mean + self.offset / self.scale
        squares = self.own[-2, -1] - self.count * self.mean @ self.mean
        return float(np.sqrt(max(squares, 0) + self.count * centre @ centre))

    @cached_property
    def scatter(self) -> np.ndarray:
        """X'X of the centred activations."""
        scatter = self.own[:-2, :-2] - self.count * np.outer(self.mean, self.mean)
        if scatter.trace() <= (self.tolerance * self.norm) ** 2:
            raise Undefined("the activations are constant across samples")
        return np.asarray(scatter)

    @cached_property
    def spectrum(self) -> tuple[np.ndarray, np.ndarray]:
        """Singular values above rounding, strongest first, and their directions [unit, rank]."""
        squares, directions = np.linalg.eigh(self.scatter)
        sizes, floor = np.sqrt(squares[::-1].clip(min=0)), self.tolerance * self.norm
        if self.tolerance > 1e-4:  # Half precision's rounding spreads over all directions.
            floor *= min(1.0, self.count**-0.5 + self.width**-0.5)
        if not (rank := int((sizes > max(floor, _SMALLEST_SHARE * sizes[0])).sum())):
            raise Undefined("the activations are constant across samples")
        return sizes[:rank], directions[:, ::-1][:, :rank]


class PairSums:
    def __init__(self, x: LayerSums, y: LayerSums) -> None:
        self.x, self.y = x, y
        self.cross = np.zeros((x.width + 2, y.width + 2))
        self.change, self.squared_change = np.zeros(x.width), 0.0

    @property
    def scatter(self) -> np.ndarray:
        """X'Y of the centred activations."""
        return np.asarray(self.cross[:-2, :-2] - self.x.count * np.outer(self.x.mean, self.y.mean))

    def cka_linear(self) -> float:
        norms = np.linalg.norm(self.x.scatter) * np.linalg.norm(self.y.scatter)
        return min(1.0, float(np.sum(self.scatter**2) / norms))

    def cka_linear_debiased(self) -> float:
        own = [_unbiased_hsic(side, side, side.own, side.scatter) for side in (self.x, self.y)]
        if min(own) <= 0:
            raise Undefined("the debiased variance is zero")
        return _unbiased_hsic(self.x, self.y, self.cross, self.scatter) / (own[0] * own[1]) ** 0.5

    def angular_cka(self) -> float:
        return angle(self.cka_linear())

    def procrustes(self) -> float:
        norms = np.sqrt(self.x.scatter.trace() * self.y.scatter.trace())
        return angle(np.linalg.norm(self.scatter, "nuc") / norms)

    def _canonical(self, variance: float = 1.0) -> tuple[np.ndarray, np.ndarray, int]:
        """Of the components that hold this share of it: directions, correlations, rank x rank."""
        whiteners = []
        for sizes, directions in (self.x.spectrum, self.y.spectrum):
            total = np.cumsum(sizes**2)
            kept = np.searchsorted(total, variance * total[-1]) + 1 if variance < 1 else None
            whiteners.append((directions / sizes)[:, :kept])
        product = whiteners[0].T @ self.scatter @ whiteners[1]
        if sum(product.shape) >= max(len(self.x.distinct), len(self.y.distinct)):
            raise Undefined(
                "too few distinct samples for these ranks, which forces correlations to 1"
            )
        directions, correlations, _ = np.linalg.svd(product, full_matrices=False)
        return directions, np.minimum(correlations, 1.0), product.size

    def cca(self) -> float:
        return float(self._canonical()[1].mean())

    def svcca(self) -> float:
        return float(self._canonical(0.99)[1].mean())

    def pwcca(self) -> float:
        (directions, correlations, _), (sizes, units) = self._canonical(), self.x.spectrum
        weights = np.abs(directions.T @ (units * sizes).T).sum(axis=1)
        return float(weights @ correlations / weights.sum())

    def angular_cca(self) -> float:
        _, correlations, ranks = self._canonical()
        return angle(correlations.sum() / np.sqrt(ranks))

    def relative_change(self) -> float:
        if self.squared_change and not self.x.norm:
            raise Undefined("the reference activations are all zero")
        return self.squared_change**0.5 / self.x.norm if self.squared_change else 0.0

    def mean_shift_share(self) -> float:
        if self.squared_change**0.5 <= self.x.tolerance * self.x.norm:
            raise Undefined("nothing changed")
        return min(1.0, float(self.change @ self.change / self.x.count / self.squared_change))


def _unbiased_hsic(x: LayerSums, y: LayerSums, products: np.ndarray, scatter: np.ndarray) -> float:
    """n (n - 3) HSIC_1 for linear kernels (Song et al. 2007)."""
    n, traces = x.count, x.scatter.trace() * y.scatter.trace()
    norms = x.centred_norm @ products @ y.centred_norm
    return float(np.sum(scatter**2) + traces / ((n - 1) * (n - 2)) - n / (n - 2) * norms)


FROM_SUMS: dict[str, Callable[[PairSums], float]] = {
    name: getattr(PairSums, name)
    for name in (
        *("cka_linear", "cka_linear_debiased", "angular_cka", "procrustes"),
        *("cca", "svcca", "pwcca", "angular_cca", "relative_change", "mean_shift_share"),
    )
}
OF_CHANGES = {"relative_change", "mean_shift_share"}
FINE_IN_FLOAT32 = {"cka_linear", "cka_linear_debiased", *OF_CHANGES}
