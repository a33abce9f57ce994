"""One model's layers on batch after batch, each as [sample, unit]."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor, nn

from maml_analysis.errors import InputError, RunWarning
from maml_analysis.models.axes import sample_axes, unit_axes
from maml_analysis.models.batches import Arguments, doubt_about, mapped, tensors_in, way_that_runs
from maml_analysis.models.recording import module_of, recorded

POOLS: dict[str, Callable[[Tensor], Tensor]] = {
    "mean": lambda x: x.mean(1),
    "max": lambda x: x.amax(1),
    "first": lambda x: x[:, 0],
    "last": lambda x: x[:, -1],
    "samples": lambda x: x.flatten(0, 1),
}
"""Of [sample, position, unit]."""


class Reader:
    """It learns from the first batch how to call the model, and how its layers are laid out."""

    def __init__(
        self,
        model: nn.Module,
        batch: Any,
        layers: Sequence[str] | None,
        pool: str | None,
        sample_axis: int | None,
    ) -> None:
        self.model, self._pool, self._sample_axis = model, pool, sample_axis
        self._unpack = way_that_runs(model, batch)
        arguments, modules = self._arguments(batch), dict(model.named_modules())
        if doubt := doubt_about(model, batch, arguments):
            advice = "To choose yourself, give dictionaries whose keys are its arguments' names"
            warnings.warn(f"{type(model).__name__} {doubt}. {advice}", RunWarning, stacklevel=1)
        self._axes = sample_axes(model, arguments, sample_axis)
        self._shape = _shape_of(arguments)
        self._names = (
            {n: n or "output" for n in self._innermost()} if layers is None else self._named(layers)
        )
        self._watched = {name: modules[name] for name in self._names}
        self._units: dict[str, int] = {}
        if pool:
            self._units = unit_axes(model, self._by_sample(recorded(model, arguments, modules)))

    def _arguments(self, batch: Any) -> Arguments:
        return Arguments(*mapped(lambda tensor: tensor, tuple(self._unpack(batch))))

    def _innermost(self) -> list[str]:
        """Those that run and contain none that do, such as attention without its unused child."""
        ran = dict.fromkeys(map(module_of, self._axes))
        inner = [
            a for a in ran if not any(b != a and b.startswith(f"{a}." if a else "") for b in ran)
        ]
        if odd := [name for name in inner if self._axes[name] is None]:
            cause = "their outputs do not follow the samples, as with packed sequences"
            warnings.warn(
                f"some layers are left out ({', '.join(odd)}): {cause}", RunWarning, stacklevel=1
            )
        return [name for name in inner if name not in odd]

    def _named(self, layers: Sequence[str]) -> dict[str, str]:
        """From each module's own name to what the user called it."""
        modules, names = dict(self.model.named_modules()), {}
        for given in layers:
            name = given if given in modules else given.removeprefix("module.")
            if name not in modules:
                listed = ", ".join(filter(None, modules))
                raise InputError(f"no layer is named {given!r}. The layers are: {listed}")
            if name not in self._axes:
                raise InputError(f"the layer {given!r} gave no tensor on these inputs")
            if self._axes[name] is None:
                raise InputError(f"the output of the layer {given!r} has no axis of samples")
            names[name] = given or "output"
        return names

    def _by_sample(self, outputs: dict[str, Tensor]) -> dict[str, Tensor]:
        return {k: axis.moved_first(v) for k, v in outputs.items() if (axis := self._axes.get(k))}

    def __call__(self, batch: Any) -> dict[str, Tensor]:
        """On the CPU, in the model's own precision."""
        arguments = self._arguments(batch)
        is_folded = any(axis and axis.positions > 1 for axis in self._axes.values())
        if is_folded and self._shape != (shape := _shape_of(arguments)):
            self._axes, self._shape = sample_axes(self.model, arguments, self._sample_axis), shape
        layers = {}
        for name, x in self._by_sample(recorded(self.model, arguments, self._watched)).items():
            if self._pool and x.ndim > 2:
                x = POOLS[self._pool](x.movedim(self._units[name], -1).flatten(1, -2))
            own = module_of(name)
            layers[self._names[own] + name.removeprefix(own)] = x.reshape(len(x), -1).cpu()
        return layers


def _shape_of(arguments: Arguments) -> list[Any]:
    return [tensor.shape for tensor in tensors_in(arguments)]
