"""The measures by name, and `compare`."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from maml_analysis.errors import InputError, UndefinedMeasureWarning
from maml_analysis.measures import cca, geometry, units
from maml_analysis.measures.geometry import MAX_PAIRWISE_SAMPLES, PAIRWISE
from maml_analysis.measures.representation import Representation, Undefined
from maml_analysis.user_code.reference import as_named, name_of, resolve, short_name

Kind = Literal["similarity", "distance", "statistic", "custom"]
UserMeasure = Callable[[np.ndarray, np.ndarray], float]


class Value(float):
    """A measure's value. If it is NaN, `reason` says why the measure is undefined."""

    kind: str
    reason: str | None

    def __new__(cls, value: float, kind: str = "custom", reason: str | None = None) -> Self:
        self = super().__new__(cls, value)
        self.kind, self.reason = kind, reason
        return self


@dataclass(frozen=True)
class Measure:
    name: str
    kind: Kind
    range: tuple[float, float]
    function: Callable[[Representation, Representation], float]
    needs_same_units: bool = False

    def __call__(self, x: Representation, y: Representation, same_units: bool = True) -> Value:
        if self.needs_same_units and not same_units:
            return Value(math.nan, self.kind, "the units do not match")
        try:
            return Value(self.function(x, y), self.kind)
        except Undefined as reason:
            return Value(math.nan, self.kind, str(reason))
        except SystemExit as stop:
            raise InputError(f"the measure {self.name} called sys.exit({stop.code!r})") from None
        except Exception:
            # A user's function may need matching units, which a control need not have.
            if self.kind == "custom" and not same_units:
                return Value(math.nan, self.kind, "the units do not match")
            raise


_SHARE, _CORRELATION, _ANGLE = (0.0, 1.0), (-1.0, 1.0), (0.0, math.pi / 2)
MEASURES = {
    measure.name: measure
    for measure in (
        Measure("cca", "similarity", _SHARE, cca.cca),
        Measure("svcca", "similarity", _SHARE, cca.svcca),
        Measure("pwcca", "similarity", _SHARE, cca.pwcca),
        Measure("cka_linear", "similarity", _SHARE, geometry.cka_linear),
        Measure("cka_linear_debiased", "similarity", _CORRELATION, geometry.cka_linear_debiased),
        Measure("cka_rbf", "similarity", _SHARE, geometry.cka_rbf),
        Measure("procrustes", "distance", _ANGLE, geometry.procrustes),
        Measure("angular_cka", "distance", _ANGLE, geometry.angular_cka),
        Measure("angular_cca", "distance", _ANGLE, cca.angular_cca),
        Measure("distance_correlation", "similarity", _SHARE, geometry.distance_correlation),
        Measure("knn_overlap", "similarity", _SHARE, geometry.knn_overlap),
        Measure("rsa", "similarity", _CORRELATION, geometry.rsa),
        Measure("relative_change", "distance", (0, math.inf), units.relative_change, True),
        Measure("mean_shift_share", "statistic", _SHARE, units.mean_shift_share, True),
        Measure("effective_rank", "statistic", (1, math.inf), lambda _, y: units.effective_rank(y)),
        Measure("stable_rank", "statistic", (1, math.inf), lambda _, y: units.stable_rank(y)),
        Measure("dormant_units", "statistic", _SHARE, lambda _, y: units.dormant_units(y)),
    )
}


def look_up(measure: str | UserMeasure) -> Measure:
    found = resolve("measure", as_named(measure), MEASURES) if isinstance(measure, str) else measure
    if isinstance(found, Measure):
        return found
    name = short_name(measure) if isinstance(measure, str) else name_of(measure)
    if not callable(found) or isinstance(found, type):
        raise InputError(f"the measure {name} must be a function of two arrays")

    def on_copies(x: Representation, y: Representation) -> float:
        from maml_analysis.user_code.calling import reporting_faults  # It imports PyTorch.

        with reporting_faults(name, "to give one number for two arrays [sample, unit]"):
            value = float(found(x.values.copy(), y.values.copy()))
        if not math.isfinite(value):
            raise Undefined(f"{name} gave {value}")
        return value

    return Measure(name, "custom", (-math.inf, math.inf), on_copies)


def paired(x: Any, y: Any) -> tuple[Representation, Representation]:
    first, second = Representation(x, "x"), Representation(y, "y")
    if len(first.values) != len(second.values):
        counts = f"x has {len(first.values)} rows and y has {len(second.values)}"
        raise InputError(f"{counts}; rows must be the same samples")
    return first, second


def compare(x: Any, y: Any, name: str | UserMeasure = "cka_linear") -> Value:
    """A measure of two arrays or tensors [sample, unit] that hold the same samples.

    `name` is one in docs/measures.md, or a function of two float64 arrays. The result is a float
    with a `kind`. Where the measure is undefined it is NaN, with a `reason` and a warning.
    """
    measure = look_up(name)
    value = measure(*paired(x, y))
    if value.reason:
        message = f"{measure.name} is undefined: {value.reason}"
        warnings.warn(message, UndefinedMeasureWarning, stacklevel=2)
    return value


def chosen_measures(measures: Sequence[Any], n_states: int = 0) -> list[Measure]:
    sources = [getattr(measure, "source", measure) for measure in measures]
    found = [look_up(each) for n, each in enumerate(measures) if sources[n] not in sources[:n]]
    if n_states > MAX_PAIRWISE_SAMPLES and (pairwise := set(PAIRWISE) & {m.name for m in found}):
        limit = f"the limit of --n-states is {MAX_PAIRWISE_SAMPLES}"
        raise InputError(f"{min(pairwise)} compares every pair of states, so {limit}")
    if len({measure.name for measure in found}) < len(found):
        raise InputError("two measures have the same name; give each function its own")
    return found


def value_columns(value: Value) -> dict[str, Any]:
    return {"value": float(value), "kind": value.kind, "reason": value.reason or np.nan}
