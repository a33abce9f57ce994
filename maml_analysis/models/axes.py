"""Finding which axis of a model's input, and of each layer's output, holds the samples.

A shape cannot tell: [8, 8, 16] may be samples by positions or the reverse. So the model is run on
three samples and on two of those. The axis is the one along which every layer gives each sample
the same result both times.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, product
from typing import NamedTuple

import torch
from torch import Tensor, nn

from maml_analysis.errors import InputError
from maml_analysis.models.batches import Arguments, mapped, tensors_in
from maml_analysis.models.recording import module_of, recorded

_AGAIN = [2, 1]
"""Which of the three samples are run again. Not the first ones: a recurrent layer would pass."""
_MOST_TRIES = 64
_CHANNELS_FIRST = (nn.modules.conv._ConvNd, nn.modules.batchnorm._NormBase, nn.GroupNorm)
_UNITS_LAST = (nn.Linear, nn.LayerNorm, nn.Embedding, nn.RNNBase, nn.MultiheadAttention)


class SampleAxis(NamedTuple):
    axis: int
    positions: int = 1
    """More than 1 where the model has folded that many positions into the same axis."""
    samples_first: bool = True

    def moved_first(self, output: Tensor) -> Tensor:
        x = output.movedim(self.axis, 0)
        if self.positions == 1:
            return x
        sizes = (-1, self.positions) if self.samples_first else (self.positions, -1)
        return x.unflatten(0, sizes).movedim(0 if self.samples_first else 1, 0)


class _Mixed(Exception):
    """A layer's result for one sample depends on the others."""


def sample_axes(
    model: nn.Module, arguments: Arguments, given: int | None
) -> dict[str, SampleAxis | None]:
    """For every module that runs. None where its output is not one for each sample."""
    modules = dict(model.named_modules())
    whole = next(iter(tensors_in(arguments)), None)
    if whole is None:  # Such as sentences, which cannot be tried in parts.
        return {k: SampleAxis(given or 0) for k in recorded(model, arguments, modules)}
    if given is not None and not 0 <= given < whole.ndim:
        raise InputError(f"inputs of shape {list(whole.shape)} have no axis {given}")
    has_sequences = any(getattr(m, "batch_first", None) is False for m in modules.values())
    candidates = [given] if given is not None else range(min(whole.ndim, 1 + has_sequences))
    # Such a model mixes its samples, or adds noise, along any axis: only the shapes can tell.
    is_checked = given is None and (has_sequences or not _is_erratic(model, arguments, modules))
    reason = "no layer's output follows the number of samples"
    for axis in candidates:
        for axes in islice(_input_axes(arguments, axis), _MOST_TRIES):
            try:
                three = _with_samples(arguments, axes, None)
                two = _with_samples(three, axes, _AGAIN)
                first, second = (recorded(model, each, modules) for each in (three, two))
                found = {k: _axis_of(k, v, second.get(k), is_checked) for k, v in first.items()}
            except _Mixed as mixed:
                reason = f"along axis {axis}, the layer {mixed} mixes its entries"
            except Exception as error:  # The whole batch has run, so it is this axis that is wrong.
                reason = f"fewer entries along axis {axis} give {type(error).__name__}: {error}"
            else:
                if any(found.values()):
                    return found
    if given is not None:
        outputs, size = recorded(model, arguments, modules), whole.shape[given]
        return {
            k: SampleAxis(given) if v.shape[given : given + 1] == (size,) else None
            for k, v in outputs.items()
        }
    advice = "One sample needs a batch axis, and others beside it. Otherwise, give sample_axis"
    raise InputError(
        f"inputs of shape {list(whole.shape)} have no axis of samples: {reason}. {advice}"
    )


def _is_erratic(model: nn.Module, arguments: Arguments, modules: Mapping[str, nn.Module]) -> bool:
    norms = (m for m in modules.values() if isinstance(m, nn.modules.batchnorm._BatchNorm))
    if any(norm.running_mean is None for norm in norms):
        return True
    few = _with_samples(arguments, next(_input_axes(arguments, 0)), None)
    try:
        first, second = (recorded(model, few, modules) for _ in range(2))
    except Exception:
        return False
    return not all(name in second and _agree(first[name], second[name]) for name in first)


def _input_axes(arguments: Arguments, axis: int) -> Iterator[Sequence[int | None]]:
    """For each tensor, where its samples may be. A mask may have them elsewhere, or not at all."""
    whole, *others = tensors_in(arguments)
    options = [
        [
            k
            for k in dict.fromkeys((axis, 0, 1))
            if other.shape[k : k + 1] == whole.shape[axis : axis + 1]
        ]
        for other in others
    ]
    return product([axis], *([*own, None] for own in options))


def _with_samples(
    arguments: Arguments, axes: Sequence[int | None], chosen: list[int] | None
) -> Arguments:
    """With the `chosen` samples; by default three that differ."""
    each = iter(axes)

    def picked(tensor: Tensor) -> Tensor:
        if (axis := next(each)) is None:
            return tensor
        if chosen is None and tensor.shape[axis] == 1:
            tensor = torch.cat([tensor, tensor.flatten().roll(1).view_as(tensor)], axis)
        size = tensor.shape[axis]
        return tensor.index_select(
            axis, torch.tensor(chosen or [0, size - 1, (size - 1) // 2]).to(tensor.device)
        )

    return Arguments(*mapped(picked, tuple(arguments)))


def _axis_of(name: str, three: Tensor, two: Tensor | None, is_checked: bool) -> SampleAxis | None:
    if two is None or two.ndim != three.ndim:
        return None
    changed = [k for k in range(three.ndim) if three.shape[k] != two.shape[k]]
    if len(changed) != 1 or 2 * three.shape[changed[0]] != 3 * two.shape[changed[0]]:
        return None
    for samples_first in (True, False):
        found = SampleAxis(changed[0], three.shape[changed[0]] // 3, samples_first)
        if not is_checked or _agree(found.moved_first(three)[_AGAIN], found.moved_first(two)):
            return found
    raise _Mixed(repr(name or "output"))


def _agree(first: Tensor, second: Tensor) -> bool:
    """Up to the rounding that another batch size brings, which a GPU's convolutions make coarse."""
    is_half = first.is_floating_point() and torch.finfo(first.dtype).bits <= 16
    share = 5e-2 if is_half else 5e-3 if first.is_cuda else 1e-4
    ours, theirs = (each.cpu().double().nan_to_num(0, 0, 0) for each in (first, second))
    return ours.shape == theirs.shape and bool((ours - theirs).norm() <= share * ours.norm())


def unit_axes(model: nn.Module, outputs: Mapping[str, Tensor]) -> dict[str, int]:
    """1 for channels, or -1, in each of `outputs` [sample, ...], in the order in which they ran.

    A layer such as an activation follows the last one before it that had as many units.
    """
    modules, found = dict(model.named_modules()), {}
    axis, units = None, 0
    for name, x in outputs.items():
        module = modules[module_of(name)]
        if x.ndim > 2 and isinstance(module, _CHANNELS_FIRST + _UNITS_LAST):
            axis = 1 if isinstance(module, _CHANNELS_FIRST) else -1
            units = x.shape[axis]
        usual = [1, -1] if x.ndim > 3 else [-1, 1]
        fitting = [k for k in (axis, *usual) if k and x.ndim > 1 and x.shape[k] == units]
        found[name] = (fitting or usual)[0]
    return found
