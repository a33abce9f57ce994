"""What an environment's own code shows, where its episodes cannot."""

import ast
import inspect
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from numbers import Real
from types import CodeType, FunctionType
from typing import Any

from gymnasium import Env, Space, Wrapper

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


def names_in_play(*owners: Any) -> set[str]:
    """Every name that their code may use in an episode, with that of whatever it holds or calls."""
    names: set[str] = set()
    seen: set[int] = set()

    def visit(value: Any, depth: int) -> None:
        value = getattr(value, "fget", None) if isinstance(value, property) else value
        value = value.__func__ if isinstance(value, staticmethod | classmethod) else value
        if id(value) in seen or depth > _DEEPEST or isinstance(value, Space):
            return
        seen.add(id(value))
        if isinstance(value, FunctionType):
            used = set(_names(value.__code__))
            names.update(used)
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
    return names


def _names(code: CodeType) -> Iterator[str]:
    """Texts too, since they may be given to `getattr`."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
        elif isinstance(constant, str):
            yield constant


def derived_once(env: Any, name: str) -> list[str]:
    """The numbers and spaces that the constructor works out from this attribute, and that nothing
    works out again."""
    derived: list[str] = []
    again: set[str] = set()
    for method, function in _methods(env):
        with suppress(OSError, TypeError, SyntaxError):  # It has no source to read.
            tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
            if method == "__init__":
                derived += _following(tree, f"self.{name}")
            else:
                again |= {ast.unparse(node) for node in _places(tree, ast.Store)}
    names = [each.removeprefix("self.") for each in derived if each not in again]
    return [each for each in names if isinstance(getattr(env, each, None), Real | Space)]


def _following(tree: ast.AST, source: str) -> list[str]:
    """The attributes that are assigned something that depends on `source`, through locals too."""
    known = [source]
    for node in sorted(
        (node for node in ast.walk(tree) if isinstance(node, ast.Assign | ast.AnnAssign)),
        key=lambda node: node.lineno,
    ):
        if node.value and any(ast.unparse(each) in known for each in _places(node.value, ast.Load)):
            known += [ast.unparse(each) for each in _places(node, ast.Store)]
    return [each for each in dict.fromkeys(known) if each.startswith("self.") and each != source]


def _places(tree: ast.AST, use: type[ast.expr_context]) -> Iterator[ast.AST]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute | ast.Name) and isinstance(node.ctx, use):
            yield node
