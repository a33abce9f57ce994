"""One layer's activations, checked once, with the decompositions that measures share."""

import warnings
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from maml_analysis.errors import InputError, RunWarning

_SINGLE = float(np.finfo(np.float32).eps)


class Undefined(Exception):
    """A measure has no value for this input. The message is the reason."""


class Spectrum(NamedTuple):
    basis: np.ndarray
    """[sample, rank]: orthonormal principal components, strongest first."""
    singular_values: np.ndarray


class Representation:
    """Activations [sample, unit] in float64. Further axes count as more units."""

    def __init__(self, activations: Any, name: str = "the input") -> None:
        if np.ma.is_masked(activations):
            raise InputError(f"{name} has masked values: drop those samples, or fill them in")
        is_tensor = hasattr(activations, "detach")
        if is_tensor:
            activations = activations.detach().cpu()
        # NumPy has no bfloat16, so its precision is noted before converting.
        is_bfloat16 = is_tensor and str(activations.dtype) == "torch.bfloat16"
        try:
            array = np.asarray(activations.float() if is_bfloat16 else activations)
        except ValueError as error:
            raise InputError(f"{name} is not a rectangular array: {error}") from None
        if array.dtype.kind not in "fiub" or array.ndim == 0 or array.size == 0:
            raise InputError(f"{name} must be a non-empty array of real numbers, [sample, unit]")
        if not np.isfinite(array).all():
            raise InputError(f"{name} holds NaN or infinite values")
        eps = np.finfo(array.dtype if array.dtype.kind == "f" else float).eps
        eps = 2.0**-7 if is_bfloat16 else float(eps)
        self._name, self._is_coarse = name, eps > _SINGLE
        # Error builds up over a few operations, but half precision is mostly a last rounding.
        self.tolerance = eps / 2 if self._is_coarse else 10 * eps
        """The relative error that the source's precision could explain."""
        self.values = array.reshape(len(array), -1).astype(float, copy=False)

    @cached_property
    def scale(self) -> float:
        """The largest magnitude. Working in this unit keeps squares from under- or overflowing."""
        return float(max(self.values.max(), -self.values.min())) or 1.0

    @cached_property
    def noise_floor(self) -> float:
        """The norm, in units of `scale`, that rounding in the source's precision could explain."""
        return self.tolerance * float(np.linalg.norm(self.values / self.scale))

    @cached_property
    def centred(self) -> np.ndarray:
        """Columns minus their means, in units of `scale`."""
        # Subtracting a row first keeps a large offset out of the sums.
        centred = self.values - self.values[0]
        centred /= self.scale
        centred -= centred.mean(axis=0)
        if np.linalg.norm(centred) <= self.noise_floor:
            raise Undefined("the activations are constant across samples")
        return centred

    @cached_property
    def spectrum(self) -> Spectrum:
        """The directions of the centred activations that stand above rounding error."""
        basis, singular_values, _ = np.linalg.svd(self.centred, full_matrices=False)
        floor = self.noise_floor
        if self._is_coarse:
            # Independent rounding errors spread over all directions, as in a random matrix.
            floor *= min(1.0, sum(size**-0.5 for size in self.values.shape))
            in_single = self.noise_floor * 10 * _SINGLE / self.tolerance
            if lost := int(((singular_values > in_single) & (singular_values <= floor)).sum()):
                cause = (
                    f"half precision cannot tell {lost} directions of {self._name} from rounding"
                )
                advice = "They are left out: compute the activations in float32"
                warnings.warn(f"{cause}. {advice}", RunWarning, stacklevel=1)
        rank = int((singular_values > floor).sum())
        if rank == 0:
            raise Undefined("the activations are constant across samples")
        return Spectrum(basis[:, :rank], singular_values[:rank])

    @cached_property
    def compact(self) -> np.ndarray:
        """A rotation of `centred` with no more columns than rows, and so the same Gram matrix."""
        rows, columns = self.centred.shape
        if columns <= rows:
            return self.centred
        return np.transpose(np.linalg.qr(self.centred.T, mode="r"))

    @cached_property
    def gram_norm(self) -> float:
        """||X' X||_F of the centred activations."""
        return float(np.linalg.norm(self.compact.T @ self.compact))
