"""A user's tasks as JSON-serialisable data, and back to the arrays and tuples they were."""

from collections.abc import Iterable, Iterator
from dataclasses import fields, is_dataclass
from enum import Enum
from typing import Any

import numpy as np
from torch import Tensor


def to_plain(value: Any) -> Any:
    """Objects of other types pass through as they are."""
    if isinstance(value, np.ndarray):
        return {"__array__": value.tolist(), "dtype": value.dtype.str}
    if isinstance(value, Tensor):
        return value.detach().clone()  # A view would take its whole storage to each worker.
    if isinstance(value, np.generic):
        return value.item()
    if type(value) is tuple:
        return {"__tuple__": [to_plain(item) for item in value]}
    if type(value) is list:
        return [to_plain(item) for item in value]
    if type(value) is dict:
        return {key: to_plain(item) for key, item in value.items()}
    return value


def from_plain(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.clone()
    if type(value) is list:
        return [from_plain(item) for item in value]
    if type(value) is not dict:
        return value
    if "__array__" in value:
        return np.array(value["__array__"], dtype=value["dtype"])
    if "__tuple__" in value:
        return tuple(from_plain(value["__tuple__"]))
    return {key: from_plain(item) for key, item in value.items()}


def leaves_of(value: Any, depth: int = 8) -> Iterator[float | str]:
    """Every number and text in a nest of mappings, sequences, arrays and objects, in order."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic | Tensor) else value
    parts: Iterable[Any] = ()
    if isinstance(value, Enum):
        parts = [value.value]
    elif isinstance(value, int | float | str):
        yield value
    elif isinstance(value, dict | list | tuple):
        parts = value.values() if isinstance(value, dict) else value
    elif is_dataclass(value):
        parts = [getattr(value, field.name, None) for field in fields(value)]
    elif callable(value):
        yield getattr(value, "__name__", "")
    else:
        parts = getattr(value, "__dict__", {}).values()
    for part in parts if depth else ():
        yield from leaves_of(part, depth - 1)


def numbers_in(value: Any) -> Iterator[float]:
    return (leaf for leaf in leaves_of(value) if not isinstance(leaf, str))
