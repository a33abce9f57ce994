"""What all settings share: one check at the door, with errors that name the setting."""

import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from maml_analysis.errors import InputError, RunWarning, unknown_name

Item = TypeVar("Item")


def _as_list(value: object) -> object:
    """Let `64,64` and a lone value stand for a list."""
    value = value.tolist() if hasattr(value, "tolist") else value
    parts = value if isinstance(value, list | tuple | range) else [value]
    return [
        item
        for part in parts
        for item in (map(str.strip, part.split(",")) if isinstance(part, str) else [part])
        if item != ""
    ]


def _not_a_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


def _as_path(value: object) -> object:
    return Path(value).expanduser() if isinstance(value, str | os.PathLike) else value


Location = Annotated[Path, BeforeValidator(_as_path)]
Several = Annotated[tuple[Item, ...], BeforeValidator(_as_list)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_not_a_flag)]
Index = Annotated[int, Field(ge=0), BeforeValidator(_not_a_flag)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(_not_a_flag)]
NonNegative = Annotated[float, Field(ge=0), BeforeValidator(_not_a_flag)]
Fraction = Annotated[NonNegative, Field(le=1)]


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validate `values`, or raise an `InputError` for the first that is wrong."""
        for key in values:
            if key not in cls.model_fields:
                raise unknown_name("setting", key, cls.model_fields)
        try:
            return cls.model_validate(dict(values))
        except ValidationError as invalid:
            error = invalid.errors()[0]
            cause = error["msg"].removeprefix("Value error, ")
            if not error["loc"]:
                raise InputError(cause) from None
            key = str(error["loc"][0])
            if error["type"] == "missing":
                raise InputError(f"{key} is required") from None
            if error["type"] == "literal_error":
                valid = choices(cls.model_fields[key].annotation)
                raise unknown_name(key, error["input"], valid) from None
            raise InputError(f"{key} = {error['input']!r:.80}: {cause}") from None

    def warn_if_given(self, unused: Iterable[str], by: str) -> None:
        """Commands share settings, and one that does nothing must not look as if it had."""
        for key in sorted(self.model_fields_set.intersection(unused)):
            warnings.warn(f"{key} has no effect on {by}", RunWarning, stacklevel=1)


def choices(annotation: object) -> list[str]:
    """The literal values found anywhere in a field's type."""
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for part in get_args(annotation) for choice in choices(part)]


def with_underscores(
    values: Mapping[Any, Any], aliases: Mapping[str, str] | None = None
) -> dict[str, Any]:
    """`values` with `inner-lr` spelt `inner_lr`. Two spellings at once are a repeated key."""
    renamed: dict[str, Any] = {}
    for key, value in values.items():
        name = str(key).strip().replace("-", "_")
        name = (aliases or {}).get(name, name)
        if name in renamed:
            raise InputError(f"repeated key {name!r}")
        renamed[name] = value
    return renamed
