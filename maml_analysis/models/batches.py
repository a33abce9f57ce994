"""From what a `DataLoader` gives to the arguments of a model."""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence
from torch.utils.data import Dataset, IterableDataset

from maml_analysis.errors import InputError

_LABELS = r"label|target|^y$"


class Arguments(NamedTuple):
    positional: tuple[Any, ...]
    named: dict[str, Any]


Unpack = Callable[[Any], Arguments]


def batches_of(inputs: Any, model: nn.Module) -> Iterator[Any]:
    """A tensor, a tuple or a mapping is one batch. So is `[x, y]`, as a loader gives it, and a list
    that the model takes whole."""
    if isinstance(inputs, Dataset) and not isinstance(inputs, IterableDataset):
        raise InputError("a Dataset gives single samples: wrap it in a DataLoader")
    if isinstance(inputs, tuple):
        return iter(
            [Arguments(inputs if not isinstance(inputs, PackedSequence) else (inputs,), {})]
        )
    is_one = isinstance(inputs, Tensor | np.ndarray | Mapping | str) or not isinstance(
        inputs, Iterable
    )
    if isinstance(inputs, list) and all(isinstance(each, Tensor | np.ndarray) for each in inputs):
        is_one = len({each.ndim for each in inputs}) > 1
    if isinstance(inputs, list) and inputs and not is_one:
        whole = Arguments((inputs,), {})
        if isinstance(inputs[0], str) or (not _runs(model, inputs[0]) and _runs(model, whole)):
            return iter([whole])
    return iter([inputs] if is_one else inputs)


def _runs(model: nn.Module, batch: Any) -> bool:
    try:
        way_that_runs(model, batch)
    except InputError:
        return False
    return True


def way_that_runs(model: nn.Module, batch: Any) -> Unpack:
    errors = []
    for unpack in _ways_to_unpack(model, batch):
        try:
            positional, named = for_model(model, unpack(batch))
            model(*positional, **named)
        except Exception as error:
            errors.append(error)
        else:
            return unpack
    cause = f"{type(model).__name__} cannot run on the first batch: {errors[0]}"
    raise InputError(f"{cause}. Give batches that are just its arguments") from errors[0]


def _ways_to_unpack(model: nn.Module, batch: Any) -> Iterator[Unpack]:
    """From the likeliest down. A batch may hold more than the model takes, such as labels."""
    taken = inspect.signature(model.forward).parameters.values()
    by_place = [p for p in taken if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    if isinstance(batch, Arguments):
        yield lambda given: given
        return
    if isinstance(batch, Mapping):
        names = [p.name for p in taken if p.name in batch]
        if any(p.kind is p.VAR_KEYWORD for p in taken):
            yield lambda given: Arguments((), dict(given))
        if names:
            yield lambda given: Arguments((), {name: given[name] for name in names})
    elif isinstance(batch, tuple | list) and not isinstance(batch, PackedSequence):
        needed = most = max(sum(p.default is p.empty for p in by_place), 1)
        # An optional argument may be a mask or a state. One number for each sample is a label.
        while most < min(len(by_place), len(batch)) and getattr(batch[most], "ndim", 2) > 1:
            most += 1
        for count in range(most, needed - 1, -1):
            yield lambda given, count=count: Arguments(tuple(given[:count]), {})  # type: ignore[misc]
    yield lambda given: Arguments((given,), {})
    if isinstance(batch, Mapping):  # Such as {"image": ..., "label": ...} for forward(x).
        keys = [key for key, value in batch.items() if getattr(value, "ndim", 0) > 1]
        if len(keys) == 1:
            yield lambda given: Arguments((given[keys[0]],), {})


def tensors_in(value: Any) -> list[Tensor]:
    """In order, through tuples, lists and mappings."""
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, tuple | list):
        return [tensor for part in value for tensor in tensors_in(part)]
    return [value] if isinstance(value, Tensor) else []


def mapped(function: Callable[[Tensor], Any], value: Any) -> Any:
    """`value` with each of its tensors or arrays replaced, in the order of `tensors_in`."""
    if isinstance(value, Mapping):
        return {key: mapped(function, part) for key, part in value.items()}
    if isinstance(value, tuple | list):
        parts = [mapped(function, part) for part in value]
        return type(value)(*parts) if hasattr(value, "_fields") else type(value)(parts)
    value = torch.tensor(value) if isinstance(value, np.ndarray) else value
    return function(value) if isinstance(value, Tensor) else value


def for_model(model: nn.Module, arguments: Arguments) -> Arguments:
    """On the model's device and in its precision. They are copies, in case it works in place."""
    weight = next((p for p in model.parameters() if p.is_floating_point()), None)

    def moved(tensor: Tensor) -> Tensor:
        if weight is None:
            return tensor.clone()
        dtype = weight.dtype if tensor.is_floating_point() else tensor.dtype
        return tensor.to(weight.device, dtype, copy=True)

    return Arguments(*mapped(moved, tuple(arguments)))


def doubt_about(model: nn.Module, batch: Any, passed: Arguments) -> str | None:
    """Where an optional argument of a user's model could as well have had, or not had, an item."""
    taken = inspect.signature(model.forward).parameters.values()
    optional = [p.name for p in taken if p.default is not p.empty]
    if not optional or isinstance(batch, Arguments) or type(model).__module__.startswith("torch."):
        return None
    if isinstance(batch, Mapping):
        unused = [str(k) for k in batch if k not in passed.named and not re.search(_LABELS, str(k))]
        is_open = passed.named and unused and set(optional) - passed.named.keys()
        return f"does not get {', '.join(unused)} of a batch" if is_open else None
    needed = sum(p.default is p.empty for p in taken)
    if isinstance(batch, tuple | list) and len(batch) > needed:
        names = [p.name for p in taken][: len(passed.positional)]
        return f"gets {len(names)} of a batch's {len(batch)} items, as {', '.join(names)}"
    return None
