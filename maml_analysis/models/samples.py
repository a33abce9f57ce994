"""Finding which axis of a model's input, and of each layer's output, holds the samples.

A shape cannot tell: [8, 8, 16] may be samples by positions or the reverse. So the model is run on
three samples and on two of those. The axis is the one along which every layer gives each sample
the same result both times.
"""

from collections.abc import Iterator, Sequence
from itertools import islice, product
from typing import NamedTuple

import torch
from torch import Tensor

from maml_analysis.errors import InputError
from maml_analysis.models.arguments import Arguments, tensors_in
from maml_analysis.models.borrowing import uses_batch_statistics
from maml_analysis.models.naming import is_within
from maml_analysis.models.recording import Runner, agree, module_of

_AGAIN = [1, 2]
"""Which of the three samples are run again. Not the first ones: a recurrent layer would pass."""
_MOST_TRIES = 64


class SampleAxis(NamedTuple):
    axis: int
    positions: int = 1
    """More than 1 where the model has folded that many positions into the same axis."""
    samples_first: bool = True

    def moved_first(self, output: Tensor) -> Tensor:
        x = output.movedim(self.axis, 0) if self.axis else output
        if self.positions == 1:
            return x
        sizes = (-1, self.positions) if self.samples_first else (self.positions, -1)
        return x.unflatten(0, sizes).movedim(0 if self.samples_first else 1, 0)

    def new_place(self, axis: int) -> int:
        """Of another of the output's axes, after `moved_first`."""
        return axis + (axis < self.axis) + (self.positions > 1)


class Samples(NamedTuple):
    layers: dict[str, SampleAxis | None]
    """For every layer that runs. None where its output is not one for each sample."""
    inputs: Sequence[int | None] = ()
    """For each tensor. It is empty if a batch cannot be run in parts."""
    constant: frozenset[str] = frozenset()
    """The layers that do not depend on the samples, such as a table of positions."""
    noisy: frozenset[str] = frozenset()
    erratic: frozenset[str] = frozenset()
    """Those that do not repeat even under one seed."""

    def some(self, arguments: Arguments, chosen: Sequence[int] | None = None) -> Arguments:
        """By default three that differ, in their order."""
        return _with_samples(arguments, self.inputs, chosen) if self.inputs else arguments


class _Mixed(Exception):
    """A layer's result for one sample depends on the others."""


def find_samples(run: Runner, arguments: Arguments, given: int | None) -> Samples:
    whole = next(iter(tensors_in(arguments)), None)
    if whole is None:  # Such as sentences, which cannot be tried in parts.
        outputs, noisy, erratic = _repeated(run, arguments)
        axes = dict.fromkeys(outputs, SampleAxis(given or 0))
        return Samples({**axes}, noisy=noisy, erratic=erratic)
    if given is not None and not 0 <= given < whole.ndim:
        raise InputError(f"inputs of shape {list(whole.shape)} have no axis {given}")
    has_sequences = any(getattr(m, "batch_first", None) is False for m in run.layers.values())
    candidates = [given] if given is not None else range(min(whole.ndim, 1 + has_sequences))
    # Such a model mixes its samples along any axis: only the shapes can tell.
    mixes = uses_batch_statistics(run.model) or run.observes_batches
    is_checked = given is None and (has_sequences or not mixes)
    reasons = []
    for axis in candidates:
        for inputs in islice(_input_axes(arguments, axis), _MOST_TRIES):
            try:
                found = _along(run, arguments, inputs, is_checked)
            except _Mixed as mixed:
                reasons.append(f"along axis {axis}, the layer {mixed} mixes its entries")
            except Exception as error:
                reasons.append(f"fewer entries along axis {axis} give {error!r}")
            else:
                if found.noisy and has_sequences and given is None:
                    reasons.append(
                        f"the layer {min(found.noisy)!r} is random, so it cannot be tried"
                    )
                elif any(found.layers.values()):
                    return found
    if given is not None:
        (outputs, noisy, erratic), size = _repeated(run, arguments), whole.shape[given]
        fitting = {k: v.shape[given : given + 1] == (size,) for k, v in outputs.items()}
        layers = {name: SampleAxis(given) if fits else None for name, fits in fitting.items()}
        return Samples(layers, noisy=noisy, erratic=erratic)
    reason = next(iter(reasons), "no layer's output follows the number of samples")
    advice = "One sample needs a batch axis, and others beside it. Otherwise, give sample_axis"
    raise InputError(
        f"inputs of shape {list(whole.shape)} have no axis of samples: {reason}. {advice}"
    )


def _along(
    run: Runner, arguments: Arguments, inputs: Sequence[int | None], is_checked: bool
) -> Samples:
    three = _with_samples(arguments, inputs, None)
    (first, noisy, erratic), second = (
        _repeated(run, three),
        run(_with_samples(three, inputs, _AGAIN)),
    )
    layers, mixed = dict[str, SampleAxis | None](), []
    for name, output in first.items():
        options = _possible_axes(output, second.get(name))
        is_tried = is_checked and name not in noisy
        fitting = (k for k in options if not is_tried or _repeats(k, output, second[name]))
        layers[name] = next(fitting, None)
        mixed += [name] if options and not layers[name] else []
    for name in mixed:
        # An expert gets a share of the samples, and the layer that holds it sorts them again.
        if not any(
            axis and k != name and is_within(module_of(name), k) for k, axis in layers.items()
        ):
            raise _Mixed(repr(name or "output"))
    constant = (k for k, v in second.items() if k in first and not layers[k] and agree(first[k], v))
    return Samples(layers, inputs, frozenset(constant), noisy, erratic)


def _repeated(
    run: Runner, arguments: Arguments
) -> tuple[dict[str, Tensor], frozenset[str], frozenset[str]]:
    """The outputs; the layers that give others under another seed; and under the same one."""
    outputs = run(arguments)

    def changing(seed: int) -> frozenset[str]:
        again = run(arguments, seed=seed)
        return frozenset(k for k, v in outputs.items() if k not in again or not agree(v, again[k]))

    noisy = changing(1)
    return outputs, noisy, noisy and changing(0)


def _input_axes(arguments: Arguments, axis: int) -> Iterator[Sequence[int | None]]:
    """For each tensor, where its samples may be. A mask may have them elsewhere, or not at all."""
    whole, *others = tensors_in(arguments)
    size = whole.shape[axis : axis + 1]
    options = [
        [k for k in dict.fromkeys((axis, 0, 1)) if x.shape[k : k + 1] == size] for x in others
    ]
    return product([axis], *([*own, None] for own in options))


def _with_samples(
    arguments: Arguments, axes: Sequence[int | None], chosen: Sequence[int] | None
) -> Arguments:
    def picked(tensor: Tensor, axis: int | None) -> Tensor:
        if axis is None:
            return tensor
        if chosen is None and tensor.shape[axis] == 1:
            tensor = torch.cat([tensor, tensor.flatten().roll(1).view_as(tensor)], axis)
        last = tensor.shape[axis] - 1
        return tensor.index_select(
            axis, tensor.new_tensor(chosen or [0, last // 2, last], dtype=torch.long)
        )

    return arguments.replaced(list(map(picked, tensors_in(arguments), axes)))


def _possible_axes(three: Tensor, two: Tensor | None) -> list[SampleAxis]:
    """By the shapes. One more axis may be shorter, if it is as long as the longest sample."""
    if two is None or two.ndim != three.ndim:
        return []
    changed = [k for k in range(three.ndim) if three.shape[k] != two.shape[k]]
    own = [k for k in changed if 2 * three.shape[k] == 3 * two.shape[k]]
    if changed[1:]:
        return [SampleAxis(k) for k in own if three.shape[k] == 3 and not changed[2:]]
    return [SampleAxis(k, three.shape[k] // 3, first) for k in own for first in (True, False)]


def _repeats(axis: SampleAxis, three: Tensor, two: Tensor) -> bool:
    ours, theirs = axis.moved_first(three)[_AGAIN], axis.moved_first(two)
    return agree(ours[tuple(map(slice, theirs.shape))], theirs)
