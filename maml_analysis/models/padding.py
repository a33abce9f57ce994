"""Finding a batch's padding masks, and the axes of each layer's output that they belong to."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from maml_analysis.errors import InputError
from maml_analysis.models.arguments import Arguments, tensors_in
from maml_analysis.models.naming import core_of
from maml_analysis.models.recording import Runner, agree
from maml_analysis.models.samples import Samples

SAY_WHICH = "Say which are real with mask=, a function from a batch to [sample, position] flags"
_MARKS_REAL, _MARKS_PADDING = "attention_mask", "key_padding_mask"
_SIDES = {"decoder": ("decoder", "labels"), "tgt": ("tgt",), "src": (), "memory": ()}
_IGNORED_LABEL = -100


class Mask(NamedTuple):
    name: str
    flags: Tensor
    """[sample, position], on the CPU."""
    is_known: bool = True
    """If so, true is real. If not, it may as well be padding."""
    side: tuple[str, ...] = ()
    """What the names of its inputs begin with. By default they are all that no other mask has."""


def masks_in(
    run: Runner,
    samples: Samples,
    batch: Any,
    arguments: Arguments,
    given: Callable[[Any], Any] | None,
) -> list[Mask]:
    """Those that mark any padding. `given` is the caller's word on it."""
    if given:
        flags = given(batch)
        found = [] if flags is None else [Mask("mask", torch.as_tensor(flags).cpu() != 0)]
        if found and found[0].flags.ndim != 2:
            raise InputError(f"mask must give [sample, position], not {list(flags.shape)}")
    else:
        found = list(_named_masks(run, samples, batch, arguments))
        found = [mask for mask in found if mask.is_known] or found
    return [each for each in found if not each.flags.all() and (each.is_known or each.flags.any())]


def _named_masks(run: Runner, samples: Samples, batch: Any, arguments: Arguments) -> Iterator[Mask]:
    names, tensors = arguments.names(run.parameters), tensors_in(arguments)
    axes = samples.inputs or [0] * len(names)
    known = {
        k: x.movedim(axis, 0)
        for k, x, axis in zip(names, tensors, axes, strict=True)
        if axis is not None and x.ndim
    }
    if isinstance(batch, Mapping) and _MARKS_REAL in batch:  # The model may have no use for it.
        known.setdefault(_MARKS_REAL, torch.as_tensor(batch[_MARKS_REAL]))
    if "labels" in known and known["labels"].ndim == 2 and _has_a_decoder(run.model):
        known.setdefault(f"decoder_{_MARKS_REAL}", known["labels"] != _IGNORED_LABEL)
    for name, values in ((k, x.cpu()) for k, x in known.items() if "mask" in k and x.ndim > 1):
        prefix = re.sub(f"_?({_MARKS_REAL}|{_MARKS_PADDING}|(pad(ding)?_)?mask)$", "", name)
        side = _SIDES.get(prefix, (prefix,) if prefix else ())
        has_inputs = any(k.startswith(side) and "mask" not in k for k in names)
        is_flat = values[0].numel() == values.shape[-1]
        if prefix == "memory" or (side and not has_inputs and name.endswith(_MARKS_REAL)):
            continue
        flags, side = values.flatten(1) != 0, side if has_inputs else ()
        is_binary = bool(((values == 0) | (values == 1)).all())
        if name.endswith(_MARKS_PADDING) and is_flat:
            yield Mask(name, ~flags, side=side)
        elif name.endswith((_MARKS_REAL, "pixel_mask")) and not (is_flat and is_binary):
            if not flags.all():
                raise InputError(f"{name} is not one flag for each position. {SAY_WHICH}")
        elif is_flat and is_binary:
            yield Mask(name, flags, name.endswith(_MARKS_REAL), side)


def _has_a_decoder(model: nn.Module) -> bool:
    """Then the transformers library makes its inputs from the labels."""
    return getattr(getattr(core_of(model), "config", None), "is_encoder_decoder", False)


class Padding(NamedTuple):
    """What is known of one mask."""

    is_reversed: bool
    axes: dict[str, list[int]]
    """For each layer, those of [sample, ...] that run along it."""


def find_padding(
    run: Runner,
    samples: Samples,
    arguments: Arguments,
    mask: Mask,
    others: Sequence[Mask],
    positions: Mapping[str, Sequence[int]],
) -> Padding:
    """`positions` has the axes of each layer that could run along the mask.

    One does if it is as long, and shrinks with the inputs. Any other must be blind to the padding.
    """
    trial, length = _Trial(run, samples, arguments, mask, others), mask.flags.shape[1]
    order = mask.flags.sum(1).argsort().tolist()
    chosen = sorted([order[0], order[len(order) // 2], order[-1]])
    usual, shorter = trial.outputs(chosen), trial.cropped_shapes(chosen)
    axes = {}
    for name, own in positions.items():
        shape = usual[name].shape
        axes[name] = [k for k in own if shape[k] == length]
        if name in shorter:
            axes[name] = [
                k for k in axes[name] if shorter[name] != shape and shorter[name][k] != length
            ]
        elif len(axes[name]) > 1:
            raise InputError(f"several axes of the layer {name!r} are as long as {mask.name}")
    if mask.is_known:
        is_reversed = False
    elif any(axes.values()):
        is_reversed = trial.is_reversed(chosen, usual)
    else:
        return Padding(False, axes)  # It masks something else, such as features.
    if rest := [name for name, own in positions.items() if own and not axes[name]]:
        padded = [order[-is_reversed]] * 3
        ours, theirs = trial.outputs(padded), trial.outputs(padded, mask.flags == is_reversed)
        for name in rest:
            if not agree(ours[name], theirs[name]) or ours[name].shape != usual[name].shape:
                cause = f"the layer {name!r} has padding, and other positions than {mask.name}"
                raise InputError(
                    f"{cause}. Leave it out of layers=, or give batches without padding"
                )
    return Padding(is_reversed, axes)


class _Trial:
    """Runs a few samples, with the inputs that a mask belongs to changed."""

    def __init__(
        self,
        run: Runner,
        samples: Samples,
        arguments: Arguments,
        mask: Mask,
        others: Sequence[Mask],
    ) -> None:
        self._run, self._samples, self._arguments, self._mask = run, samples, arguments, mask
        self._names = arguments.names(run.parameters)
        taken = tuple(k for sides in (*_SIDES.values(), *(o.side for o in others)) for k in sides)
        self._is_its = [
            name.startswith(mask.side) if mask.side else not name.startswith(taken)
            for name in self._names
        ]

    def _inputs(self, arguments: Arguments) -> Iterator[tuple[Tensor, int | None, list[int]]]:
        """Each with its axis of samples, and those that run along the mask."""
        axes = self._samples.inputs or [0] * len(self._names)
        for name, is_its, x, axis in zip(
            self._names, self._is_its, tensors_in(arguments), axes, strict=True
        ):
            along = [
                k for k, n in enumerate(x.shape) if k != axis and n == self._mask.flags.shape[1]
            ]
            yield x, axis, along[: is_its * (2 if "mask" in name else 1)]

    def outputs(self, chosen: Sequence[int], changed: Tensor | None = None) -> dict[str, Tensor]:
        """[sample, ...]. The `changed` positions get the content of one that is not."""
        arguments, tensors = self._arguments, []
        for name, (x, axis, along) in zip(self._names, self._inputs(arguments), strict=True):
            if changed is not None and along and axis is not None and "mask" not in name:
                x, flags = x.movedim((axis, along[0]), (0, 1)).clone(), changed.to(x.device)
                sample, position = flags.nonzero(as_tuple=True)
                x[sample, position] = x[sample, flags.byte().argmin(1)[sample]]
                x = x.movedim((0, 1), (axis, along[0]))
            tensors.append(x)
        found = self._run(self._samples.some(arguments.replaced(tensors), chosen))
        return {
            k: own.moved_first(x) for k, x in found.items() if (own := self._samples.layers.get(k))
        }

    def cropped_shapes(self, chosen: Sequence[int]) -> dict[str, torch.Size]:
        """Without the last position, for as many layers as then run."""
        few, tensors, shapes = self._samples.some(self._arguments, chosen), [], {}
        for x, _, along in self._inputs(few):
            for k in along:
                x = x.narrow(k, 0, x.shape[k] - 1)
            tensors.append(x.contiguous())

        def take(name: str, x: Any) -> None:
            if (axis := self._samples.layers.get(name)) and isinstance(x, Tensor):
                folded = x.shape[axis.axis] // len(
                    self._mask.flags if not self._samples.inputs else chosen
                )
                shape = axis._replace(positions=1).moved_first(x).shape[1:]
                shapes[name] = torch.Size([len(chosen), *[folded] * (axis.positions > 1), *shape])

        if any(along for *_, along in self._inputs(few)):
            try:
                self._run(few.replaced(tensors), take=take)
            except Exception:  # Its length is fixed.
                return {}
        return shapes

    def is_reversed(self, chosen: Sequence[int], usual: Mapping[str, Tensor]) -> bool:
        """Padding is the side whose content the model's output does not depend on."""

        def is_ignored(side: Tensor) -> bool:
            ours, theirs = usual[""], self.outputs(chosen, side)[""]
            rest = ~side[chosen] if self._samples.inputs else ~side
            if ours.ndim > 2 and ours.shape[:2] == rest.shape:
                ours, theirs = ours.cpu()[rest], theirs.cpu()[rest]
            return agree(ours, theirs)

        flags = self._mask.flags
        if "" not in usual or (found := is_ignored(flags)) == is_ignored(~flags):
            raise InputError(f"{self._mask.name} may mark the padding or the rest. {SAY_WHICH}")
        return found
