"""Finding a batch's padding masks, and the inputs that each belongs to."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from maml_analysis.errors import InputError
from maml_analysis.models.arguments import Arguments, tensors_in
from maml_analysis.models.naming import core_of
from maml_analysis.models.recording import Runner
from maml_analysis.models.samples import Samples

SAY_WHICH = (
    "Say which positions are real with mask=, a function from a batch to [sample, position] "
    "flags, or to a mapping from its inputs' names to those"
)
_NAME = re.compile(r"(.*?)_?((?:attention_|key_padding_|pad_|padding_|pixel_)?mask)s?([_\d].*|)")
_LENGTHS = re.compile(r"(.*?)_?(?:seq_)?(?:lengths?|lens)")
_FIRST_SEQUENCE = ("src", "memory")
_SECOND_SEQUENCE = ("decoder", "tgt", "trg", "labels")
_IGNORED_LABEL, _VERY_LOW = -100, -1e4


class Mask(NamedTuple):
    name: str
    flags: Tensor
    """[sample, position], on the CPU."""
    is_known: bool = True
    """If so, true is real. If not, it may as well be padding."""
    inputs: frozenset[str] = frozenset()
    """The names of those that run along it. By default they are all that no other mask has."""


def masks_in(
    run: Runner,
    samples: Samples,
    batch: Any,
    arguments: Arguments,
    given: Callable[[Any], Any] | None,
) -> list[Mask]:
    """Those that mark any padding. `given` is the caller's word on it."""
    tensors = _by_name(run, samples, batch, arguments)
    told = given(batch) if given else None
    if isinstance(told, Mapping):
        found = [_told(name, flags, tensors) for name, flags in told.items()]
    elif given:  # It does not speak of a decoder's inputs.
        second = {k: x for k, x in tensors.items() if k.startswith(_SECOND_SEQUENCE)}
        found = [] if told is None else [_told("", told, tensors), *_named(second)]
    else:
        found = list(_named(tensors))
        found = [mask for mask in found if mask.is_known or mask.inputs] or found
    taken = {name for mask in found for name in mask.inputs}
    rest = frozenset(k for k in tensors if k not in taken and not k.startswith(_SECOND_SEQUENCE))
    return [
        mask._replace(inputs=mask.inputs or rest)
        for mask in found
        if not mask.flags.all() and (mask.is_known or mask.flags.any())
    ]


def _by_name(run: Runner, samples: Samples, batch: Any, arguments: Arguments) -> dict[str, Tensor]:
    """[sample, ...]: the model's arguments, and any mask of the batch that it has no use for."""
    names, tensors = arguments.names(run.parameters), tensors_in(arguments)
    found = {
        name: x.movedim(axis, 0)
        for name, x, axis in zip(names, tensors, samples.inputs or [0] * len(names), strict=True)
        if axis is not None and x.ndim
    }
    parts = batch if isinstance(batch, Mapping) else getattr(batch, "__dict__", {})
    for key, part in parts.items() if not any("mask" in name for name in found) else ():
        if "mask" in str(key) and isinstance(part, Tensor | np.ndarray):
            found[key] = torch.as_tensor(part)
    # The transformers library makes a decoder's inputs from the labels.
    config = getattr(core_of(run.model), "config", None) if "labels" in found else None
    if getattr(config, "is_encoder_decoder", False) and found["labels"].ndim == 2:
        found.setdefault("decoder_attention_mask", found["labels"] != _IGNORED_LABEL)
    return found


def _told(name: str, given: Any, tensors: Mapping[str, Tensor]) -> Mask:
    flags, first = torch.as_tensor(given).cpu() != 0, next(iter(tensors.values()), None)
    if name and name not in tensors:
        raise InputError(f"mask names {name!r}, and the model's inputs are {list(tensors)}")
    if flags.ndim != 2 or (first is not None and len(flags) != len(first)):
        raise InputError(f"mask must give [sample, position], not {list(flags.shape)}")
    twins = [
        key
        for key, x in tensors.items()
        if "mask" in key and x.numel() == flags.numel()
        if len(((x.cpu() != 0).flatten() == flags.flatten()).unique()) == 1
    ]
    return Mask(
        f"the mask of {name}" if name else "the mask",
        flags,
        True,
        frozenset([name, *twins] if name else ()),
    )


def _named(tensors: Mapping[str, Tensor]) -> Iterator[Mask]:
    for name, values in tensors.items():
        if (parts := _NAME.fullmatch(name)) and values.ndim > 1:
            before, kind, after = parts.groups()
            inputs = _partners(name, before, after, tensors)
            is_spare = before == "memory" or (before and not inputs and kind == "attention_mask")
            if not is_spare and (found := _flags(name, kind, values.cpu(), tensors)):
                yield Mask(name, *found, inputs)
        elif (parts := _LENGTHS.fullmatch(name)) and values.ndim == 1:
            inputs = _partners(name, parts[1], "", tensors)
            own = (x for k, x in tensors.items() if x.ndim > 1 and (k in inputs or not inputs))
            if (x := next(own, None)) is not None and not values.is_floating_point():
                longest = int(values.max())
                length = next((n for n in (x.shape[1], x.shape[-1]) if n >= longest), longest)
                yield Mask(name, torch.arange(length) < values.cpu()[:, None], True, inputs)


def _partners(mask: str, before: str, after: str, tensors: Mapping[str, Tensor]) -> frozenset[str]:
    """Those that are named as it is: `decoder_input_ids` for `decoder_attention_mask`."""
    starts = next((own for own in (_FIRST_SEQUENCE, _SECOND_SEQUENCE) if before in own), (before,))
    found = {k for k in tensors if (before or after) and k.startswith(starts) and k.endswith(after)}
    return frozenset(found if any("mask" not in k for k in found - {mask}) else ())


def _flags(
    name: str, kind: str, values: Tensor, tensors: Mapping[str, Tensor]
) -> tuple[Tensor, bool] | None:
    """With whether they are known to mark what is real; or None if it says nothing of padding."""
    is_additive = values.is_floating_point() and bool(((values == 0) | (values <= _VERY_LOW)).all())
    is_binary = bool(((values == 0) | (values == 1)).all())
    if values[0].numel() == max(values.shape[1:]) and (is_binary or is_additive):
        if kind == "key_padding_mask" or (is_additive and not is_binary):
            return values.flatten(1) == 0, True
        return (values.flatten(1) != 0, kind == "attention_mask") if values.any() else None
    lengths = {x.shape[1] for k, x in tensors.items() if "mask" not in k and x.ndim in (2, 3)}
    is_square = values.ndim > 2 and values.shape[-2] == values.shape[-1] in lengths
    is_for_padding = kind in ("attention_mask", "pixel_mask") or is_square
    if is_for_padding and (is_binary or is_additive) and (values != values[0]).any():
        raise InputError(f"{name} is not one flag for each position. {SAY_WHICH}")
    return None
