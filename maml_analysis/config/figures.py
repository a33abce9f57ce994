"""What a user may choose about a figure."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PlainValidator

from maml_analysis.config.base import Index, Location, Positive, Settings, Several, as_list

_Inches = Annotated[Positive, Field(ge=1, le=50)]


def _names(value: Any) -> Any:
    """A label may hold spaces and commas, so text is one label."""
    return [value] if isinstance(value, str) else list(map(str, value))


def _texts(value: Any) -> Any:
    """A mapping, or `name=label` pairs. A name may hold = too, as a swept method's does."""
    if isinstance(value, list) and all("=" in str(each) for each in value):
        value = dict(str(each).rpartition("=")[::2] for each in value)
    return {str(k): str(text) for k, text in value.items()} if hasattr(value, "items") else value


def _panel(value: Any) -> int | str:
    return int(value) if str(value).isdecimal() else str(value)


def _size(value: Any) -> Any:
    if (numbers := as_list(value)) in (["column"], ["page"]):
        return numbers[0]
    if len(numbers) != 2:
        raise ValueError("expected column, page, or a width and a height in inches")
    return numbers


class FigureSettings(Settings):
    methods: Annotated[tuple[str, ...], BeforeValidator(_names), Field(min_length=1)] | None = None
    """Show only these, in this order."""
    labels: Annotated[dict[str, str], BeforeValidator(_texts)] = {}  # noqa: RUF012
    """Your own names for methods, layers or measures."""
    score: str | None = None
    """Show this score, in place of the main one."""
    step: Index | None = None
    """Show the result of this inner step, and end curves there."""
    measures: Annotated[Several[str], Field(min_length=1)] | None = None
    """Show only these, in this order."""
    panel: Annotated[Any, PlainValidator(_panel)] | None = None
    """Show one panel: by words of its labels, or by its number from 0."""
    size: (
        Annotated[tuple[_Inches, _Inches] | Literal["column", "page"], BeforeValidator(_size)]
        | None
    ) = None
    """column or page for that width, or a width and a height in inches."""


class FigureChoice(Settings):
    """Redraw figures, summary tables and reports from stored tables."""

    only: Annotated[Several[str], Field(min_length=1)] | None = None
    """Just the figures and summaries of these names, as in adaptation or rep_change_train."""
    family: str | None = None
    """Just those of this family."""
    out: Location | None = None
    """Write them to this folder, and leave the source as it is. The looks below need it."""
