"""The arguments of one call of a model, and the tensors in them."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from inspect import Parameter
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from maml_analysis.models.naming import inside, joined

BY_PLACE = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


class Arguments(NamedTuple):
    positional: tuple[Any, ...]
    named: dict[str, Any]

    def mapped(self, function: Callable[[Tensor], Any]) -> "Arguments":
        return Arguments(*mapped(function, tuple(self)))

    def replaced(self, tensors: list[Tensor]) -> "Arguments":
        """With these in place of its own, in the order of `tensors_in`."""
        each = iter(tensors)
        return self.mapped(lambda _: next(each))

    def names(self, parameters: Sequence[Parameter]) -> list[str]:
        """Of each tensor: the parameter that it goes to, and any keys within that."""
        places = [each.name for each in parameters if each.kind in BY_PLACE]
        places += [""] * len(self.positional)
        parts = [*zip(places, self.positional, strict=False), *self.named.items()]
        # The keys of a lone dictionary are as good as parameters.
        is_lone = len(parts) == 1 and isinstance(parts[0][1], Mapping)
        return _names(parts[0][1].items() if is_lone else parts)


def _names(parts: Iterable[tuple[Any, Any]]) -> list[str]:
    names = []
    for name, part in parts:
        keys = _names(part.items()) if isinstance(part, Mapping) else [""] * len(tensors_in(part))
        names += [joined(str(name), key) for key in keys]
    return names


def parameters_of(model: nn.Module) -> list[Parameter]:
    """Those of `forward`; or of the wrapped one's, where a wrapper just hands them on."""
    own = list(inspect.signature(model.forward).parameters.values())
    hands_on = all(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in own)
    return parameters_of(inner) if hands_on and (inner := inside(model)) is not None else own


def tensors_in(value: Any) -> list[Tensor]:
    """In order, through tuples, lists and mappings."""
    if isinstance(value, Tensor):
        return [value]
    parts = value.values() if isinstance(value, Mapping) else value
    is_a_nest = isinstance(value, Mapping | tuple | list)
    return [tensor for part in parts for tensor in tensors_in(part)] if is_a_nest else []


def mapped(function: Callable[[Tensor], Any], value: Any) -> Any:
    """`value` with each of its tensors or arrays replaced, in the order of `tensors_in`."""
    if isinstance(value, Mapping):
        return {key: mapped(function, part) for key, part in value.items()}
    if isinstance(value, tuple | list):
        parts = [mapped(function, part) for part in value]
        return type(value)(*parts) if hasattr(value, "_fields") else type(value)(parts)
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
        value = torch.tensor(value.copy())
    return function(value) if isinstance(value, Tensor) else value
