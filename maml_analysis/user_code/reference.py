"""The one resolver, for a built-in name, `file.py:name`, `module:name` or the object itself.

A name is plain text where a run folder gives it, and a `Reference` where the user does. Only a
`Reference` can be loaded, so a folder from a stranger runs no code.
"""

import dataclasses
import sys
from collections.abc import Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from maml_analysis.errors import InputError, unknown_name
from maml_analysis.user_code.sources import unwrapped

if TYPE_CHECKING:
    from maml_analysis.user_code.loading import Code


def names_code(name: str) -> bool:
    return ":" in name


class Reference(str):
    """The name of a user's code, which knows how to find it."""

    source: Any
    """The text that the user typed, or the object itself."""
    folder: Path

    def __new__(cls, name: str, source: Any = None, folder: Path | None = None) -> Self:
        self = super().__new__(cls, name)
        self.source, self.folder = name if source is None else source, folder or Path.cwd()
        return self

    def __getstate__(self) -> dict[str, Any]:
        # An object is hashed where it was defined: a worker's copy has no source to read.
        return vars(self) | ({} if isinstance(self.source, str) else {"code": self.code})

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    @cached_property
    def code(self) -> "Code":
        from maml_analysis.user_code.loading import Code  # It imports PyTorch.

        if isinstance(self.source, str):
            return Code.named(self.source, self.folder)
        return Code.holding(str(self), self.source)

    def as_now(self, name: str | None = None) -> "Reference":
        """Perhaps under another name. A file is read again, in case it has been edited."""
        fresh = Reference(name or str(self), self.source, self.folder)
        if not isinstance(self.source, str):
            fresh.code = self.code
        return fresh


def as_named(value: Any) -> Any:
    """What a user gave for a part: a built-in's name as it is, and their own as a `Reference`."""
    if isinstance(value, Reference) or value is None:
        return value
    if isinstance(value, str):
        return Reference(value.strip()) if names_code(value) else value.strip()
    if isinstance(value, int | float | list | dict | tuple | Path):
        raise InputError(f"expected a name, file.py:name or an object, not {value!r:.80}")
    module = getattr(unwrapped(value), "__module__", None) or "__main__"
    script = getattr(sys.modules.get(module), "__file__", None) if module == "__main__" else None
    return Reference(f"{Path(script).name if script else module}:{name_of(value)}", value)


def name_of(value: Any) -> str:
    """With any arguments that set it apart from others of its kind."""
    if isinstance(value, partial):
        name, arguments = name_of(value.func), [*map(_short, value.args)]
        arguments += [f"{key}={_short(each)}" for key, each in value.keywords.items()]
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        name, fields = type(value).__name__, dataclasses.fields(value)
        arguments = [f"{f.name}={_short(getattr(value, f.name))}" for f in fields if f.repr]
    else:
        return str(getattr(value, "__name__", type(value).__name__))
    return f"{name}({', '.join(arguments)})".replace(":", "=") if arguments else name


def _short(value: Any) -> str:
    """Never an address in memory, which would differ from run to run."""
    is_plain = isinstance(value, int | float | str | tuple | list | None)
    return f"{value!r:.40}" if is_plain and " at 0x" not in repr(value) else name_of(value)


def short_name(name: str) -> str:
    """`make` for `my/env.py:make`."""
    return name.rpartition(":")[2]


def resolve(kind: str, name: str, built_in: Mapping[str, Any]) -> Any:
    if isinstance(name, Reference):
        return name.code.load()
    if names_code(name):
        raise InputError(f"the {kind} {name} is code, which runs only if you name it yourself")
    if name not in built_in:
        raise unknown_name(kind, name, built_in)
    return built_in[name]
