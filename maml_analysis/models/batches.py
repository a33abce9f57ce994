"""From what a `DataLoader` or a tokenizer gives to the arguments of a model."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from inspect import Parameter
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence
from torch.utils.data import Dataset, IterableDataset

from maml_analysis.errors import InputError
from maml_analysis.models.arguments import BY_PLACE, Arguments, tensors_in
from maml_analysis.models.recording import Runner, agree

Unpack = Callable[[Any], Arguments]

_LABELS = r"label|target|^y$"
_SAY_WHICH = (
    "Say what it gets with arguments=, a function from a batch to a tuple or a dictionary, "
    "such as lambda batch: {'x': batch[0], 'mask': batch[1]}"
)


class _Given(tuple[Any, ...]):
    """The tuple that the caller gave as the inputs: its parts are meant as arguments."""


def batches_of(inputs: Any, run: Runner) -> Iterable[Any]:
    """A tensor, a tuple or a mapping is one batch. So is `[x, y]`, as a loader gives it, and a list
    that the model takes whole."""
    if isinstance(inputs, Dataset) and not isinstance(inputs, IterableDataset):
        raise InputError("a Dataset gives single samples: wrap it in a DataLoader")
    if isinstance(inputs, tuple):
        return [inputs if isinstance(inputs, PackedSequence) else _Given(inputs)]
    if isinstance(inputs, Tensor | np.ndarray | Mapping | str) or not isinstance(inputs, Iterable):
        return [inputs]
    if not (isinstance(inputs, list) and inputs):
        return inputs
    if isinstance(inputs[0], str):
        return [_Given([inputs])]
    if not all(isinstance(each, Tensor | np.ndarray) for each in inputs):
        return inputs
    if len({each.ndim for each in inputs}) > 1:
        return [inputs]
    if _error(run, _whole(inputs[0])):
        return [inputs if _error(run, _whole(inputs)) else _Given([inputs])]
    if len(inputs) == 2 and len(inputs[0]) == len(inputs[1]):
        if inputs[0].dtype != inputs[1].dtype or _error(run, _whole(inputs[1])):
            return [inputs]
        advice = "Give iter(inputs) for two batches, or the first alone"
        raise InputError(
            f"a list of two tensors may be two batches, or inputs and targets. {advice}"
        )
    return inputs


def unpacking(run: Runner, batch: Any, chosen: Callable[[Any], Any] | None) -> Unpack:
    """How batches like this one go to the model. `chosen` is the caller's word on that."""
    if chosen:
        ways: Sequence[Unpack] = [lambda given: _as_arguments(chosen(given))]
    elif isinstance(batch, Mapping):
        ways = list(_of_a_mapping(run, batch))
    elif isinstance(batch, tuple | list) and not isinstance(batch, PackedSequence):
        ways = list(_of_a_sequence(run, batch))
    else:
        ways = [_whole]
    # A few samples are quicker to try, but failing on them shows nothing.
    if not _error(run, _few(ways[0](batch))):
        return ways[0]
    errors = []
    for unpack in ways:
        if not (error := _error(run, unpack(batch))):
            return unpack
        errors.append(error)
    cause = f"{type(run.model).__name__} cannot run on the first batch: {errors[0]}"
    raise InputError(cause if chosen else f"{cause}. {_SAY_WHICH}") from errors[0]


def _as_arguments(value: Any) -> Arguments:
    if isinstance(value, Mapping):
        return Arguments((), dict(value))
    return Arguments(tuple(value) if type(value) in (tuple, list, _Given) else (value,), {})


def _whole(batch: Any) -> Arguments:
    return Arguments((batch,), {})


def _few(arguments: Arguments) -> Arguments:
    shapes = (tensor.shape[:1] for tensor in tensors_in(arguments.mapped(lambda tensor: tensor)))
    size = next(shapes, None)
    return arguments.mapped(lambda x: x[:3] if x.ndim and x.shape[:1] == size else x)


def _error(run: Runner, arguments: Arguments) -> Exception | None:
    try:
        run(arguments, ())
    except InputError:
        raise
    except Exception as error:
        return error
    return None


def _is_open(parameter: Parameter) -> bool:
    """Whether it could take a tensor of a batch. A flag or a number has a default of that kind."""
    is_named = parameter.kind is not parameter.VAR_KEYWORD
    return is_named and (parameter.default is None or parameter.default is parameter.empty)


def _of_a_mapping(run: Runner, batch: Mapping[Any, Any]) -> Iterator[Unpack]:
    taken = run.parameters
    names = [each.name for each in taken if each.name in batch]
    arrays = [key for key, value in batch.items() if isinstance(value, Tensor | np.ndarray)]
    others = [key for key in arrays if key not in names and not re.search(_LABELS, str(key))]
    spare = [each.name for each in taken if _is_open(each) and each.name not in batch]
    takes_any = any(each.kind is each.VAR_KEYWORD for each in taken)
    # A model of the transformers library has many spare parameters, and ignores other keywords.
    if takes_any or {"attention_mask", "pixel_values"}.intersection(names):
        others = [key for key in others if batch[key].ndim > 1]
        spare = [k for k in spare if "mask" in k and not any("mask" in each for each in names)]
        doubtful = [key for key in others if ((batch[key] == 0) | (batch[key] == 1)).all()]
    else:
        doubtful = others
    if names and doubtful and spare:
        cause = f"{type(run.model).__name__} has no parameter {doubtful[0]}, and may want it as"
        raise InputError(f"{cause} {spare[0]}. {_SAY_WHICH}")
    if takes_any:
        yield lambda given: Arguments((), dict(given))
    if names:
        names += [key for key in others if takes_any and "mask" in str(key)]
        yield lambda given: Arguments((), {name: given[name] for name in names})
    yield _whole
    # Such as {"image": ..., "label": ...} for forward(x).
    keys = [key for key in others if batch[key].ndim > 1]
    keys = keys if sum(map(_is_open, taken)) > 1 else [k for k in keys if "mask" not in str(k)]
    if len(keys) == 1 and not names:
        yield lambda given: _whole(given[keys[0]])


def _of_a_sequence(run: Runner, batch: Sequence[Any]) -> Iterator[Unpack]:
    taken = [p for p in run.parameters if p.kind in (*BY_PLACE, p.VAR_POSITIONAL)]
    room = len(batch) if any(p.kind is p.VAR_POSITIONAL for p in taken) else len(taken)
    if isinstance(batch, _Given) and len(batch) <= room:
        yield _as_arguments
        return
    kinds = {(getattr(x, "dtype", None), getattr(x, "shape", ())[1:]) for x in batch[:2]}
    if isinstance(batch, _Given) and len(kinds) == 1:
        cause = f"a tuple is one batch, and {type(run.model).__name__} takes {room} of its parts"
        raise InputError(f"{cause}. Give iter(inputs) if they are batches, or leave out the rest")
    needed = sum(p.default is p.empty and p.kind in BY_PLACE for p in taken)
    if len(batch) == needed > 1 and not any(map(_is_a_label, batch)):
        yield _as_arguments
        return
    spare = [each.name for each in taken[1:] if _is_open(each)]
    if batch[1:] and spare and (needed > 1 or not _are_idle(run, batch, spare[0])):
        cause = (
            f"{type(run.model).__name__} takes {spare[0]} too, and a batch has {len(batch)} parts"
        )
        raise InputError(f"{cause}. {_SAY_WHICH}")
    yield lambda given: _whole(given[0])
    yield _whole


def _is_a_label(part: Any) -> bool:
    """Whether it is one number, or one word, for each sample."""
    return not hasattr(part, "shape") or int(np.prod(part.shape[1:])) == 1


def _are_idle(run: Runner, batch: Sequence[Any], name: str) -> bool:
    """Whether the further parts are labels, that the next parameter rejects or ignores."""
    if not all(map(_is_a_label, batch[1:])):
        return False
    if len(batch) == 2 and name in ("labels", "label", "targets", "target", "y"):
        return True
    alone = _whole(batch[0])
    if _error(run, _few(alone)) and _error(run, alone):
        return False
    for both in (Arguments((batch[0], part), {}) for part in batch[1:]):
        if not _error(run, both):
            ours, theirs = (run(each, [""]).get("") for each in (alone, both))
            if ours is None or theirs is None or not agree(ours, theirs):
                return False
    return True
