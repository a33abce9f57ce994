"""One model's layers on batch after batch, each as [sample, unit]."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from maml_analysis.errors import InputError, RunWarning, unknown_name
from maml_analysis.models.arguments import Arguments, tensors_in
from maml_analysis.models.batches import unpacking
from maml_analysis.models.masks import SAY_WHICH, Mask, masks_in
from maml_analysis.models.naming import blocks_of, is_within, own_name
from maml_analysis.models.padding import Padding, find_padding
from maml_analysis.models.pooling import pooled
from maml_analysis.models.recording import Packed, Runner, module_of
from maml_analysis.models.samples import SampleAxis, find_samples
from maml_analysis.models.units import Units, find_units


class Reading(NamedTuple):
    """The caller's choices, as `compare_modules` describes them."""

    pool: str | None
    sample_axis: int | None
    unit_axis: int | Mapping[str, int] | None
    arguments: Callable[[Any], Any] | None
    mask: Callable[[Any], Any] | None
    keep: Callable[[Tensor], Any]
    """It must copy what it needs of a layer's rows, since the next layer may work in place."""


class Reader:
    """It learns from the first batch how to call the model, and how its layers are laid out."""

    def __init__(
        self, run: Runner, batch: Any, layers: Sequence[str] | None, by_block: bool, how: Reading
    ) -> None:
        self._run, self._how, self._unpack = run, how, unpacking(run, batch, how.arguments)
        self._first = self._arguments(batch)
        self._samples = find_samples(run, self._first, how.sample_axis)
        self._shape, self._paddings = _shape_of(self._first), dict[str, Padding]()
        self._batches = 0
        self._names = self._usual(by_block) if layers is None else self._named(layers)
        if erratic := [name for name in self._watched if name in self._samples.erratic]:
            cause = f"the layer {erratic[0]!r} gives another result each time, even under one seed"
            raise InputError(f"{cause}. Turn its noise off, or name others in layers=")
        if how.pool and (unknown := [k for k in self._watched if self._units[k].axes is None]):
            if layers is not None or len(unknown) == len(self._watched):
                cause = f"no weights tell the units of the layer {unknown[0]!r} from its positions"
                raise InputError(f"{cause}. Give unit_axis")
            self._leave_out(
                unknown, "no weights tell their units from their positions; see unit_axis"
            )

    def _arguments(self, batch: Any) -> Arguments:
        return self._unpack(batch).mapped(lambda tensor: tensor)

    @property
    def _watched(self) -> list[str]:
        return [
            k for k, axis in self._samples.layers.items() if axis and module_of(k) in self._names
        ]

    def _usual(self, by_block: bool) -> dict[str, str]:
        """Its blocks; or those that run and hold none that do, as attention holds an idle child."""
        axes = self._samples.layers
        ran = dict.fromkeys(map(module_of, axes))
        if by_block:
            blocks = blocks_of(self._run.model, lambda own: all(axes.get(k, True) for k in own))
            chosen = [name for name in ran if name in blocks]
        else:
            chosen = [a for a in ran if not any(b != a and is_within(b, a) for b in ran)]
        self._names = {
            name: name or "output" for name in chosen if name not in self._samples.constant
        }
        if odd := [name for name in self._names if axes[name] is None]:
            self._leave_out(odd, "their outputs do not follow the samples")
        return self._names

    def _leave_out(self, layers: Sequence[str], cause: str) -> None:
        warnings.warn(
            f"some layers are left out ({', '.join(layers)}): {cause}", RunWarning, stacklevel=1
        )
        gone = set(map(module_of, layers))
        self._names = {name: shown for name, shown in self._names.items() if name not in gone}

    def _named(self, layers: Sequence[str]) -> dict[str, str]:
        """From each module's own name to what the user called it."""
        names = {}
        for given in map(module_of, layers):
            if (name := own_name(self._run.model, given)) not in self._run.layers:
                if len(self._run.layers) > 100:
                    raise unknown_name("layer", given, self._run.layers)
                listed = ", ".join(filter(None, self._run.layers))
                raise InputError(f"no layer is named {given!r}. The layers are: {listed}")
            if name not in self._samples.layers:
                raise InputError(f"the layer {given!r} gave no tensor on these inputs")
            if self._samples.layers[name] is None:
                raise InputError(f"the output of the layer {given!r} has no axis of samples")
            names[name] = given or "output"
        return names

    def _shown(self, layer: str) -> str:
        return self._names[module_of(layer)] + layer.removeprefix(module_of(layer))

    @cached_property
    def _units(self) -> dict[str, Units]:
        found = find_units(self._run, self._samples.some(self._first), self._names)
        for name in self._watched:
            given, ndim, axis = self._how.unit_axis, found[name].ndim, self._axis(name).axis
            if isinstance(given, Mapping):
                given = given.get(self._shown(name), given.get(self._names[module_of(name)]))
            if ndim <= 2:
                found[name] = Units(frozenset(range(ndim)) - {axis}, ndim)
            elif given is not None:
                if not -ndim <= given < ndim or given % ndim == axis:
                    raise InputError(f"the layer {name!r} cannot have its units on axis {given}")
                found[name] = Units(frozenset({given % ndim}), ndim)
        return found

    def _axis(self, name: str) -> SampleAxis:
        axis = self._samples.layers[name]
        assert axis
        return axis

    def _positions(self, name: str) -> list[int]:
        """The axes of [sample, ...] that are not known to hold units."""
        axis, (units, ndim) = self._axis(name), self._units[name]
        own = (k for k in range(ndim) if k != axis.axis and k not in (units or ()))
        return [*[1] * (axis.positions > 1), *map(axis.new_place, own)]

    def _padding(self, mask: Mask, arguments: Arguments) -> Padding:
        if mask.name not in self._paddings:
            positions = {name: self._positions(name) for name in self._watched}
            found = find_padding(self._run, self._samples, arguments, mask, positions)
            for other, padding in self._paddings.items():
                if both := [k for k in positions if set(found.axes[k]) & set(padding.axes[k])]:
                    cause = f"{other} and {mask.name} both fit the layer {both[0]!r}"
                    raise InputError(f"{cause}. {SAY_WHICH}")
            self._paddings[mask.name] = found
        return self._paddings[mask.name]

    def __call__(self, batch: Any) -> dict[str, Any]:
        """On the model's device, and in its precision."""
        arguments = self._arguments(batch)
        is_folded = any(axis and axis.positions > 1 for axis in self._samples.layers.values())
        if is_folded and self._shape != (shape := _shape_of(arguments)):
            self._samples = find_samples(self._run, arguments, self._how.sample_axis)
            self._shape = shape
        masks = masks_in(self._run, self._samples, batch, arguments, self._how.mask)
        paddings = [(mask, self._padding(mask, arguments)) for mask in masks]
        # Both models get the same noise, if they draw any.
        self._batches += 1
        seed = self._batches if self._samples.noisy else None
        found = self._run(arguments, self._names, partial(self._take, paddings), seed)
        return {self._shown(name): x for name, x in found.items() if x is not None}

    def _take(
        self, paddings: Sequence[tuple[Mask, Padding]], name: str, output: Tensor | Packed
    ) -> Any:
        if not (axis := self._samples.layers.get(name)):
            return None
        if isinstance(output, Packed):
            real = torch.arange(output.padded.shape[1]) < output.lengths[:, None]
            return self._how.keep(pooled(output.padded, self._how.pool, [1], {1: real}))
        flags = {
            k: mask.flags != padding.is_reversed
            for mask, padding in paddings
            for k in padding.axes.get(name, ())
        }
        positions = self._positions(name) if self._how.pool else ()
        return self._how.keep(pooled(axis.moved_first(output), self._how.pool, positions, flags))


def _shape_of(arguments: Arguments) -> list[Any]:
    return [tensor.shape for tensor in tensors_in(arguments)]
