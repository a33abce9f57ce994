"""A user's tasks as JSON-serialisable data, and back to the arrays and tuples they were."""

from collections.abc import Iterator
from typing import Any

import numpy as np


def to_plain(value: Any) -> Any:
    """Objects of other types pass through as they are."""
    if isinstance(value, np.ndarray):
        return {"__array__": value.tolist(), "dtype": value.dtype.str}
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
    if type(value) is list:
        return [from_plain(item) for item in value]
    if type(value) is not dict:
        return value
    if "__array__" in value:
        return np.array(value["__array__"], dtype=value["dtype"])
    if "__tuple__" in value:
        return tuple(from_plain(value["__tuple__"]))
    return {key: from_plain(item) for key, item in value.items()}


def numbers_in(value: Any) -> Iterator[float]:
    """Every number in a nest of mappings, sequences and arrays, in order."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, int | float):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from numbers_in(item)
