"""A hash of an object's code, for one that the user passed and did not name by its file.

It covers what the object refers to, and not the rest of the script, whose seeds may well change.
"""

import dis
import hashlib
import inspect
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from torch import Tensor, nn

from maml_analysis.user_code.sources import is_installed


def fingerprint(target: Any) -> str:
    digest = hashlib.sha256()
    for text in _describe(target, {}):
        digest.update(text.encode(errors="replace") + b"\0")
    return digest.hexdigest()


def _describe(value: Any, seen: dict[int, Any]) -> Iterator[str]:
    if isinstance(value, int | float | str | bytes | None) and not isinstance(value, Enum):
        yield repr(value)
    elif id(value) not in seen:
        seen[id(value)] = value  # Kept, so that no other object can get its id.
        yield str(getattr(value, "__name__", type(value).__name__))
        for part in _parts(value):
            yield from _describe(part, seen)


def _parts(value: Any) -> list[Any]:
    if isinstance(value, nn.UninitializedParameter | nn.UninitializedBuffer):
        return []
    if isinstance(value, np.ndarray | Tensor):
        return [repr(value.tolist())]
    if isinstance(value, list | tuple | dict):
        return [*value, *(value.values() if isinstance(value, dict) else ())]
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, nn.Module):
        return [type(value), vars(value)]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, property | staticmethod | classmethod) or inspect.ismethod(value):
        return [getattr(value, key, None) for key in ("fget", "__func__", "__self__")]
    if isinstance(value, ModuleType):
        file = getattr(value, "__file__", None)
        return [Path(file).read_bytes()] if file and not is_installed(Path(file)) else []
    if isinstance(value, FunctionType):
        return (
            _of_function(value) if _is_the_users(value) else [getattr(value, "__wrapped__", None)]
        )
    if not _is_the_users(value):
        # Such as a space, a wrapper or a layer, whose text shows its arguments.
        return [] if " at 0x" in (text := repr(value)) or isinstance(value, type) else [text]
    own = getattr(value, "__dict__", {})
    if not isinstance(value, type):
        return [type(value), own]
    # Python adds attributes such as __module__ and _member_map_, which are no part of the code.
    is_added = re.compile(r"_\w+_|_abc_impl").fullmatch
    kept = {k: v for k, v in own.items() if not is_added(k) or isinstance(v, FunctionType)}
    return [*value.__bases__, kept]


def _is_the_users(value: Any) -> bool:
    name = getattr(value, "__module__", None) or "builtins"
    file = getattr(sys.modules.get(name), "__file__", None)
    if name == "__main__" or name not in sys.modules:
        return name != "builtins"
    return file is not None and not is_installed(Path(file))


def _of_function(function: FunctionType) -> list[Any]:
    codes = list(nested_codes(function.__code__))
    steps = [step for code in codes for step in dis.get_instructions(code)]
    # A global that the function assigns is its state, and not its definition.
    assigned = {step.argval for step in steps if step.opname == "STORE_GLOBAL"}
    read = dict.fromkeys(step.argval for step in steps if step.opname == "LOAD_GLOBAL")
    used = [function.__globals__.get(name) for name in read if name not in assigned]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # It is empty.
            used.append(cell.cell_contents)
    try:
        text: Any = inspect.getsource(function)
    except OSError:  # It was typed at a prompt, or generated.
        constants = (each for code in codes for each in code.co_consts)
        text = [[c.co_code, c.co_names] for c in codes], [*map(_unless_code, constants)]
    return [text, function.__defaults__, function.__kwdefaults__, *used]


def _unless_code(constant: Any) -> Any:
    return None if isinstance(constant, CodeType | frozenset) else constant


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    """Itself, and that of each function and comprehension within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_codes(constant)
