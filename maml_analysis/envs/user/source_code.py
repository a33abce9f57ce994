"""What an environment's own code shows, where its episodes cannot."""

import ast
import inspect
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from numbers import Real
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Env, Space, Wrapper

from maml_analysis.user_code.fingerprint import nested_codes

_NOT_PLAYING = ("__init__", "set_task", "reset_task", "get_task", "sample_tasks", "render")
_DEEPEST = 3


def layers_of(env: Any) -> list[Any]:
    """From the outermost wrapper to the environment itself."""
    layers = [env]
    while hasattr(layers[-1], "env") and hasattr(layers[-1], "unwrapped"):
        layers.append(layers[-1].env)
    return layers


def _methods(owner: Any) -> Iterator[tuple[str, Any]]:
    for kind in type(owner).__mro__:
        yield from vars(kind).items() if kind not in (Env, Wrapper, object) else ()


class Names(NamedTuple):
    spelt: set[str]
    texts: set[str]

    def has(self, name: str) -> bool:
        """A text may be given to `getattr`, or be a part of what is."""
        parts = (text for text in self.texts if "getattr" in self.spelt and text[1:])
        return name in self.spelt | self.texts or any(text in name for text in parts)


def names_in_play(*owners: Any) -> Names:
    """Every name that their code may use in an episode, with that of whatever it holds or calls."""
    names, texts = set[str](), set[str]()
    seen: set[int] = set()

    def visit(value: Any, depth: int) -> None:
        value = getattr(value, "fget", None) if isinstance(value, property) else value
        value = value.__func__ if isinstance(value, staticmethod | classmethod) else value
        if id(value) in seen or depth > _DEEPEST or isinstance(value, Space):
            return
        seen.add(id(value))
        if isinstance(value, FunctionType):
            codes = list(nested_codes(value.__code__))
            names.update(used := {name for code in codes for name in code.co_names})
            texts.update(k for code in codes for k in code.co_consts if isinstance(k, str))
            parts = [value.__globals__[name] for name in used & value.__globals__.keys()]
            parts += inspect.getclosurevars(value).nonlocals.values()
        elif isinstance(value, dict | list | tuple):
            parts = list(value.values() if isinstance(value, dict) else value)[:100]
        elif inspect.ismodule(value):
            parts = [vars(value)[name] for name in names & vars(value).keys()]
        else:
            members = [*_methods(value), *getattr(value, "__dict__", {}).items()]
            parts = [each for name, each in members if name not in (*_NOT_PLAYING, "env")]
            parts += [getattr(value, key, None) for key in ("func", "__func__")]
        for part in parts:
            with suppress(ValueError):  # A closure's cell is empty.
                visit(part, depth + 1)

    for owner in owners:
        visit(owner, 0)
    for name, method in (each for owner in owners for each in _methods(owner)):
        if name in names and name not in (
            "__init__",
            "render",
        ):  # Such as a `get_task` that `step` calls.
            visit(method, 1)
    return Names(names, texts)


def globals_used(function: Any, *owners: Any) -> dict[str, Any]:
    """By it, and by the functions and the owners' methods that it calls."""
    found, seen = dict[str, Any](), set()
    queue, methods = [getattr(function, "__func__", function)], [*chain(*map(_methods, owners))]
    for each in queue:
        if isinstance(each, FunctionType) and each not in seen:
            seen.add(each)
            names = {name for code in nested_codes(each.__code__) for name in code.co_names}
            found |= (own := {k: each.__globals__[k] for k in names & each.__globals__.keys()})
            queue += [*own.values(), *(method for name, method in methods if name in names)]
    return found


def derived_once(env: Any, name: str) -> list[str]:
    """The spaces, and the numbers in play, that the constructor works out from this attribute, and
    that no episode works out again."""
    derived, again, read = list[str](), set[str](), names_in_play(env)
    for method, function in _methods(env):
        with suppress(OSError, TypeError, SyntaxError):  # It has no source to read.
            tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
            if method == "__init__":
                derived += _following(tree, f"self.{name}")
            elif method in ("reset", "step") or read.has(method) or hasattr(function, "fset"):
                again |= set(_assigned(tree))
    values = {k: getattr(env, k, None) for k in (each[5:] for each in derived if each not in again)}
    return [
        key
        for key, value in values.items()
        if isinstance(value, Space) or (isinstance(value, Real | np.ndarray) and read.has(key))
    ]


def _assigned(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(getattr(node, "ctx", None), ast.Store):
            yield ast.unparse(node).partition("[")[0]


def _following(tree: ast.AST, source: str) -> list[str]:
    """The attributes that are assigned something that depends on `source`, through locals too."""
    known = [source]
    for node in sorted(
        (node for node in ast.walk(tree) if isinstance(node, ast.Assign | ast.AnnAssign)),
        key=lambda node: node.lineno,
    ):
        # A mere copy is mostly the nominal value, which is meant to stay.
        if not node.value or ast.unparse(node.value) == source:
            continue
        if any(ast.unparse(each) in known for each in _places(node.value, ast.Load)):
            known += [ast.unparse(each) for each in _places(node, ast.Store)]
    return [each for each in dict.fromkeys(known) if each.startswith("self.") and each != source]


def _places(tree: ast.AST, use: type[ast.expr_context]) -> Iterator[ast.AST]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute | ast.Name) and isinstance(node.ctx, use):
            yield node
