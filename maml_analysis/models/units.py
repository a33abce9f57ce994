"""Finding which axes of each layer's output hold its units. The others hold positions.

Units are what weights tell apart: a convolution's channels, or a linear map's last axis. They are
followed from there through each operation of one forward pass, so equal sizes do not matter.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from maml_analysis.models.arguments import Arguments, tensors_in
from maml_analysis.models.recording import Packed, Runner

_Axes = frozenset[int]
"""Counted from the end, as broadcasting does."""
_LAST = frozenset({-1})
_MAKE_THE_LAST = {"linear", "bilinear", "embedding", "multi_head_attention_forward"}
_MAKE_THE_LAST |= {"lstm", "gru", "rnn_tanh", "rnn_relu"}
_READ_THE_LAST = {"layer_norm", "rms_norm"}
_READ_CHANNELS = ("batch_norm", "group_norm", "instance_norm", "pool1d", "pool2d", "pool3d")
_PRODUCTS = {"matmul", "__matmul__", "mm", "bmm", "addmm", "baddbmm"}
_RESHAPES = {"reshape", "reshape_as", "flatten", "unflatten", "__getitem__"}
_UNTRACEABLE = {"einsum", "tensordot", "cdist", "inner", "outer", "stack", "rot90", "as_strided"}


@dataclass
class _Layout:
    """Tensors that are laid out alike share one, so a later layer can tell of an earlier one."""

    units: _Axes | None = None


class Units(NamedTuple):
    axes: frozenset[int] | None
    """Of a layer's own output; or None if they are not known."""
    ndim: int


def find_units(run: Runner, arguments: Arguments, names: Iterable[str]) -> dict[str, Units]:
    tracer = _Tracer()

    def take(name: str, output: Tensor | Packed) -> tuple[_Layout, int]:
        return (_Layout(_LAST), 2) if isinstance(output, Packed) else (tracer[output], output.ndim)

    with tracer:
        found = run(arguments, names, take)
    return {
        name: Units(layout.units and frozenset(ndim + k for k in layout.units), ndim)
        for name, (layout, ndim) in found.items()
    }


class _Tracer(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._layouts = WeakIdKeyDictionary()

    def __getitem__(self, tensor: Tensor) -> _Layout:
        layout: _Layout = self._layouts.setdefault(tensor, _Layout())
        return layout

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result, name = func(*args, **kwargs or {}), getattr(func, "__name__", "")
        inputs = tensors_in([args, kwargs or {}])
        for place, output in enumerate(tensors_in(result) if inputs else ()):

            def again(other: Tensor, place: int = place) -> Tensor:
                given = (other if each is inputs[0] else each for each in args)
                return tensors_in(func(*given, **kwargs or {}))[place]

            if not any(output is each for each in inputs):
                self._layouts[output] = self._after(name, inputs, output, again)
        return result

    def _after(
        self, name: str, inputs: list[Tensor], output: Tensor, again: Callable[[Tensor], Tensor]
    ) -> _Layout:
        first = inputs[0]
        if name.startswith("conv") and inputs[1:]:
            self._tell(first, channels := frozenset({1 - inputs[1].ndim}))
            return _Layout(channels)
        if name in _MAKE_THE_LAST:
            self._tell(first, None if name == "embedding" else _LAST)
            return _Layout(_LAST)
        if name in _PRODUCTS:
            return _Layout(self._of_a_product(*inputs[-2:]))
        if name in _READ_THE_LAST and inputs[-1].ndim == 1:
            self._tell(first, _LAST)
        elif name.endswith(_READ_CHANNELS):
            self._tell(first, frozenset({1 - first.ndim}))
        if name.startswith("new_") or (name in _UNTRACEABLE and inputs[1:]):
            return _Layout()
        inputs = inputs[:1] if name == "to" or name.endswith("_as") else inputs
        is_a_view = _storage(output) == _storage(first)
        if output.shape == first.shape and is_a_view and output.stride() == first.stride():
            return self[first]
        if is_a_view or name in _RESHAPES | _UNTRACEABLE or output.ndim < first.ndim:
            return _Layout(_moved(self[first].units, first.shape, again))
        return self._of_the_same_axes(inputs, output)

    def _tell(self, tensor: Tensor, units: _Axes | None) -> None:
        """What reads a tensor knows its units, if what made it did not."""
        if self[tensor].units is None:
            self[tensor].units = units

    def _of_a_product(self, left: Tensor, right: Tensor) -> _Axes | None:
        ours, theirs = self[left].units, self[right].units
        if theirs is None and right.ndim == 2:  # Weights.
            self._tell(left, _LAST)
            return _LAST
        return theirs if ours is None and right.ndim > 1 else None

    def _of_the_same_axes(self, inputs: list[Tensor], output: Tensor) -> _Layout:
        """After an activation, a sum, a normalisation, padding or pooling."""
        known = [x for x in inputs if self[x].units is not None and x.ndim <= output.ndim]
        if not known:
            return self[inputs[0]] if inputs[0].ndim == output.ndim else _Layout()
        # An axis of one entry says nothing, since it may have been either.
        told = [x for x in known if self[x].units or x.shape == output.shape]
        options = {
            frozenset(k for k in self[x].units or () if output.shape[k] > 1): x for x in told
        }
        agreed = [x for units, x in options.items() if units] or list(options.values())
        return _Layout(self[agreed[0]].units if len(agreed) == 1 else None)


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else id(tensor)


def _moved(
    units: _Axes | None, shape: torch.Size, again: Callable[[Tensor], Tensor]
) -> _Axes | None:
    """Where an operation puts them: it is repeated on numbered units, and on numbered positions."""
    if units is None:
        return None
    try:
        along_units, along_others = (
            _varying(again(_numbered(shape, axes)))
            for axes in (units, frozenset(range(-len(shape), 0)) - units)
        )
    except (RuntimeError, TypeError, IndexError):
        return None
    # A vector that is folded into a picture has no positions until something treats it as one.
    is_folded = len(along_units) > 1 and len(along_others) < 2
    return None if along_units & along_others or is_folded else along_units


def _numbered(shape: torch.Size, axes: _Axes) -> Tensor:
    sizes = [size if k in axes else 1 for k, size in enumerate(shape, -len(shape))]
    return torch.arange(1.0, math.prod(sizes) + 1).view(sizes).expand(shape).contiguous()


def _varying(x: Tensor) -> _Axes:
    x = x.float()
    axes = (k for k in range(-x.ndim, 0) if x.shape[k] > 1)
    return frozenset(k for k in axes if not x.isclose(x.narrow(k, 0, 1), 1e-6, 0).all())
