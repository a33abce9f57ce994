"""From `file.py:name` or `module:name` to the object, in this process and in its workers."""

import importlib
import runpy
import sys
import uuid
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, spec_from_file_location
from pathlib import Path
from typing import Any, Self

from maml_analysis.errors import InputError, unknown_name
from maml_analysis.seeding import generator
from maml_analysis.user_code.calling import reporting_faults, seeded_globals
from maml_analysis.user_code.sources import digest_of, source_files

_importing: ContextVar[str | None] = ContextVar("importing", default=None)
_imported_digests: dict[Path, str] = {}


@dataclass(frozen=True)
class Code:
    """A callable of the user's. Each process imports it once, and only if it is unchanged."""

    name: str
    file: Path
    root: Path
    """The folder that its own imports start from."""
    digest: str
    # The token keeps one use's module-level state from the next.
    token: uuid.UUID = field(default_factory=uuid.uuid4, repr=False)

    @classmethod
    def named(cls, name: str) -> Self:
        """Find the code, without running it."""
        source = name.rpartition(":")[0]
        if source.endswith(".py"):
            file = Path(source).expanduser().resolve()
            if not file.is_file():
                raise InputError(f"there is no file {source}. Give its path from {Path.cwd()}")
            root = file.parent
        else:
            file, root = _module_file(source)
        return cls(name, file, root, digest_of(source_files(file, root)))

    @property
    def namespace(self) -> dict[str, Any]:
        return _imported(self)

    def load(self) -> Any:
        source, _, attribute = self.name.rpartition(":")
        names = self.namespace
        if not callable(names.get(attribute)):
            public = [key for key, value in names.items() if callable(value) and key[0] != "_"]
            raise unknown_name(f"callable in {source}", attribute, public)
        return names[attribute]


def _module_file(module: str) -> tuple[Path, Path]:
    """A module's file and the folder above its top package, as `python -m` would find them."""
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    importlib.invalidate_caches()
    top, *below = module.split(".")
    spec = find_spec(top) if top.isidentifier() and top != "__main__" else None
    if top == "__main__" and hasattr(sys.modules[top], "__file__"):
        spec = spec_from_file_location(top, sys.modules[top].__file__)
    for part in below:
        places = spec and spec.submodule_search_locations
        spec = PathFinder.find_spec(part, list(places)) if places else None
    if not (spec and spec.origin and spec.has_location):
        raise InputError(f"cannot import {module}: there is no such module")
    file = Path(spec.origin).resolve()
    return file, file.parents[len(below) + (file.stem == "__init__")]


@lru_cache(maxsize=16)
def _imported(code: Code) -> dict[str, Any]:
    source, files = code.name.rpartition(":")[0], source_files(code.file, code.root)
    if digest_of(files) != code.digest:
        raise InputError(f"{source} was edited while it was in use. Start again")
    if source == _importing.get():
        refuse_while_importing()
    if _imported_digests.get(code.file, code.digest) != code.digest:
        _forget_modules(files)
    _imported_digests[code.file] = code.digest
    # As `python file.py` would, let the code import its neighbours.
    if str(code.root) not in sys.path:
        sys.path.append(str(code.root))
    outer = _importing.set(source)
    try:
        with seeded_globals(generator(0)), reporting_faults(code.name, "while being imported"):
            try:
                if source.endswith(".py") or source == "__main__":
                    return runpy.run_path(str(code.file))
                return vars(importlib.import_module(source))
            except ModuleNotFoundError as error:
                raise InputError(f"cannot import {source}: {error}") from None
    finally:
        _importing.reset(outer)


def _forget_modules(files: list[Path]) -> None:
    """Have edited files read again, so that what runs is what was hashed."""
    for name in modules_of(files):
        if name != "__main__":
            del sys.modules[name]


def modules_of(files: list[Path]) -> list[str]:
    """The names under which these files are imported."""
    names = {file.name for file in files}
    paths = {
        name: getattr(m, "__dict__", {}).get("__file__") for name, m in sys.modules.copy().items()
    }
    return [
        name
        for name, path in paths.items()
        if isinstance(path, str) and Path(path).name in names and Path(path).resolve() in files
    ]


def refuse_while_importing() -> None:
    """A script that names its own code would otherwise run itself without end."""
    if source := _importing.get():
        guard = 'Put that work under `if __name__ == "__main__":`'
        raise InputError(f"{source} starts training or an analysis when it is imported. {guard}")
