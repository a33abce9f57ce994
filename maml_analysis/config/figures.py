"""What a user may choose about a figure."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from maml_analysis.config.base import Positive, Settings, as_list

_Inches = Annotated[Positive, Field(ge=1, le=50)]


def _names(value: Any) -> Any:
    """A label may hold spaces and commas, so text is one label."""
    return [value] if isinstance(value, str) else list(map(str, value))


def _texts(value: Any) -> Any:
    return (
        {str(key): str(text) for key, text in value.items()} if hasattr(value, "items") else value
    )


def _size(value: Any) -> Any:
    if isinstance(value, str) and value in ("column", "page"):
        return value
    if len(numbers := as_list(value)) != 2:
        raise ValueError("expected column, page, or a width and a height in inches")
    return numbers


class FigureSettings(Settings):
    methods: Annotated[tuple[str, ...], BeforeValidator(_names), Field(min_length=1)] | None = None
    """Show only these, in this order."""
    labels: Annotated[dict[str, str], BeforeValidator(_texts)] = {}  # noqa: RUF012
    """Your own names for methods, layers or measures."""
    score: str | None = None
    """Show this score, in place of the main one."""
    size: (
        Annotated[tuple[_Inches, _Inches] | Literal["column", "page"], BeforeValidator(_size)]
        | None
    ) = None
    """column or page for that width, or a width and a height in inches."""
