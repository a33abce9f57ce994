"""Showing a function's settings in `help()` and in a notebook's completion."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from maml_analysis.config.base import AUTO, Settings, choices, describe, types_in

Function = TypeVar("Function", bound=Callable[..., Any])
_PLAIN = {bool: "bool", int: "int", float: "float"}


def with_settings(*models: type[Settings]) -> Callable[[Function], Function]:
    """Spell out the function's `**settings`, in its signature and at the end of its docstring."""

    def spell_out(function: Function) -> Function:
        signature = inspect.signature(function)
        own = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
        fields = {key: field for model in models for key, field in model.model_fields.items()}
        keywords = [
            inspect.Parameter(
                key,
                inspect.Parameter.KEYWORD_ONLY,
                default=inspect.Parameter.empty if field.is_required() else None,
                annotation=_spelt(field.annotation)
                + " | Literal['auto']" * (key in AUTO)
                + ("" if field.is_required() else " | None"),
            )
            for key, field in fields.items()
            if key not in signature.parameters
        ]
        lines = [f"{key}: {describe(field)}" for key, field in fields.items()]
        heading = (
            "Settings. One that is left out takes the preset's or the run's value, or its default."
        )
        function.__doc__ = "\n\n".join([inspect.getdoc(function) or "", heading, "\n".join(lines)])
        function.__signature__ = signature.replace(parameters=own + keywords)  # type: ignore[attr-defined]
        return function

    return spell_out


def _spelt(annotation: Any) -> str:
    """A type that covers what the setting accepts."""
    types = types_in(annotation)
    if dict in types:
        return "Mapping[str, Any] | str"
    if tuple in types:
        return "Iterable[Any] | str | float"
    if valid := choices(annotation):
        return f"Literal[{', '.join(map(repr, valid))}]"
    return next((name for kind, name in _PLAIN.items() if kind in types), "Any")
