"""Carrying a value from one import of a user's file to another.

Each import makes classes of its own, so a worker's `Side.RIGHT` is not its parent's. Here, whatever
the file defines travels by its name, and arrives as the receiver's own.
"""

import io
import pickle
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import cloudpickle

Definitions = Mapping[str, Any]


def definitions_in(namespace: Mapping[str, Any]) -> dict[str, Any]:
    """The file's own classes, functions and constants, by names such as `TASKS[0]`."""

    def walk(name: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
        parts: Iterable[tuple[Any, Any]] = ()
        if type(value) in (list, tuple, dict):
            parts = enumerate([*value, *value.values()] if type(value) is dict else value)
        elif type(value) is object or getattr(value, "__module__", None) == namespace["__name__"]:
            yield name, value
            parts = vars(value).items() if isinstance(value, type) else ()
        for key, part in parts if depth else ():
            yield from walk(f"{name}[{key}]", part, depth - 1)

    public = ((name, value) for name, value in namespace.items() if not name.startswith("__"))
    return dict(pair for name, value in public for pair in walk(name, value, depth=2))


def packed(value: Any, *senders: Definitions) -> bytes:
    names = {id(item): name for each in senders for name, item in reversed(list(each.items()))}

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, item: Any) -> str | None:
            return names.get(id(item))

    buffer = io.BytesIO()
    Pickler(buffer).dump(value)
    return buffer.getvalue()


def unpacked(content: bytes, receiver: Definitions) -> Any:
    """The inverse of `packed`. It reads only what this program has just packed, never a file."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, name: str) -> Any:
            return receiver[name]

    return Unpickler(io.BytesIO(content)).load()


def local_classes(value: Any) -> set[type]:
    """The classes in `value` that were defined inside a function."""
    found = set()

    class Finder(cloudpickle.Pickler):
        def persistent_id(self, item: Any) -> str | None:
            if isinstance(item, type) and "<locals>" in item.__qualname__:
                found.add(item)
            return "" if isinstance(item, type) else None

    with suppress(TypeError, pickle.PicklingError):
        Finder(io.BytesIO()).dump(value)
    return found
