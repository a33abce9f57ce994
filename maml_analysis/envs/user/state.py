"""Reading back what an environment holds, to see what setting a task did to it."""

import hashlib
import re
import sys
from collections.abc import Iterator
from enum import Enum
from numbers import Number
from types import CodeType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.envs.registration import EnvSpec
from torch import Tensor

from maml_analysis.envs.user.source_code import globals_used, layers_of

Place = tuple[int, str]
"""The number of a layer, from the outermost wrapper, and an attribute's name."""
_DEEPEST, _OPAQUE = 6, b"opaque"
_PYTHONS = re.compile("__|_abc_")
_NO_STATE = (np.random.Generator, np.random.RandomState, EnvSpec, ModuleType, type)


class State(NamedTuple):
    digests: dict[Place, bytes]
    is_whole: bool
    """If not, it holds something that cannot be looked into, such as a simulator in C."""

    def differences(self, other: "State") -> set[Place]:
        places = self.digests.keys() | other.digests.keys()
        return {key for key in places if self.digests.get(key) != other.digests.get(key)}


def state_of(env: Any, setter: Any = None) -> State:
    """With the attributes of its classes, and as layer -1 the globals that `setter` uses."""
    layers, values = layers_of(env), dict[Place, Any]()
    for number, layer in enumerate(layers):
        shared = {k: v for kind in type(layer).__mro__[::-1] for k, v in vars(kind).items()}
        own = {k: v for k, v in shared.items() if not (_PYTHONS.match(k) or hasattr(v, "__get__"))}
        values |= {(number, name): value for name, value in (own | _attributes(layer)).items()}
    values |= {(-1, name): value for name, value in globals_used(setter, *layers).items()}
    contents = {key: list(_content(v, {*map(id, layers)})) for key, v in values.items()}
    digests = {key: hashlib.sha256(b"\0".join(own)).digest() for key, own in contents.items()}
    is_outside = any(key[0] < 0 and isinstance(value, ModuleType) for key, value in values.items())
    return State(digests, not is_outside and all(_OPAQUE not in own for own in contents.values()))


def digest_of(value: Any) -> bytes:
    """It differs if anything within does. What cannot be looked into counts by its identity."""
    return hashlib.sha256(b"\0".join(_content(value, set()))).digest()


def _attributes(value: Any) -> dict[str, Any]:
    kinds = (vars(kind).items() for kind in type(value).__mro__ if "__slots__" in vars(kind))
    slots = (name for own in kinds for name, each in own if isinstance(each, MemberDescriptorType))
    return getattr(value, "__dict__", {}) | {name: getattr(value, name, None) for name in slots}


def _content(value: Any, seen: set[int], depth: int = 0) -> Iterator[bytes]:
    mujoco = sys.modules.get("mujoco")
    value = value.detach().cpu().numpy() if isinstance(value, Tensor) else value
    value = value.co_code if isinstance(value, CodeType) else value
    if isinstance(value, Number | str | bytes | Enum | Space | set | frozenset | np.generic | None):
        yield repr(value).encode()
    elif isinstance(value, np.ndarray) and value.dtype != object:
        yield value.tobytes()
    elif mujoco and isinstance(value, mujoco.MjModel):
        mujoco.mj_saveModel(value, None, buffer := np.zeros(mujoco.mj_sizeModel(value), np.uint8))
        yield buffer.tobytes()
    elif mujoco and isinstance(value, mujoco.MjData):
        yield from (x.tobytes() for x in (value.qpos, value.mocap_pos, value.xfrc_applied))
    elif id(value) not in seen and not isinstance(value, _NO_STATE):
        seen.add(id(value))
        if isinstance(value, FunctionType):
            parts: Any = [
                value.__code__.co_code,
                value.__code__.co_consts,
                value.__defaults__,
                *_enclosed(value),
            ]
        elif isinstance(value, dict):
            parts = [*value, *value.values()]
        else:
            is_a_list = isinstance(value, list | tuple | np.ndarray)
            parts = value if is_a_list else list(_attributes(value).values()) or None
        if parts is None or depth > _DEEPEST:
            yield from (_OPAQUE, str(id(value)).encode())
        else:
            yield from (each for part in parts for each in _content(part, seen, depth + 1))


def _enclosed(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # It is empty.
            continue
