"""From `file.py:name` or `module:name` to the object, in this process and in its workers."""

import importlib
import inspect
import runpy
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from importlib.machinery import PathFinder
from importlib.util import find_spec, spec_from_file_location
from pathlib import Path
from typing import Any, Self

from maml_analysis.errors import InputError, unknown_name
from maml_analysis.seeding import generator
from maml_analysis.user_code.calling import reporting_faults, seeded_globals
from maml_analysis.user_code.fingerprint import fingerprint
from maml_analysis.user_code.sources import digest_of, source_files, unwrapped

UNKNOWN = "unknown"
"""What stands in for a hash that was not recorded begins with this."""

_OBJECT, _KEPT_IMPORTS = "object-", 64
_namespaces: dict[uuid.UUID, dict[str, Any]] = {}
_importing: ContextVar[str | None] = ContextVar("importing", default=None)
_distrust: ContextVar[str | None] = ContextVar("distrust", default=None)
_use: ContextVar[uuid.UUID | None] = ContextVar("use", default=None)
_imported_digests: dict[Path, str] = {}


@dataclass(frozen=True)
class Code:
    """Something of the user's. Each process imports a file once, and only if it is unchanged."""

    name: str
    digest: str
    file: Path | None = None
    root: Path | None = None
    """The folder that the file's own imports start from."""
    target: Any = field(default=None, compare=False)
    """The object itself, if the user gave that. It travels with the jobs."""
    whole: str = ""
    """The hash of all of its files. `digest` leaves out the other analyses in its own."""
    # The token keeps one use's module-level state from the next.
    token: uuid.UUID = field(default_factory=uuid.uuid4, repr=False)

    @classmethod
    def named(cls, name: str, folder: Path) -> Self:
        """Find the code, and import it."""
        if advice := _distrust.get():
            raise InputError(f"the folder names code to run, {name}. {advice}")
        source = name.rpartition(":")[0]
        if source.endswith(".py"):
            file = (folder / Path(source).expanduser()).resolve()
            if not file.is_file():
                raise InputError(f"there is no file {source}. Give its path from {folder}")
            root = file.parent
        else:
            file, root = _module_file(source, folder)
        # The hash comes after the import, which may put other folders of its code on the path.
        code = cls(name, "", file, root, token=uuid.uuid5(_use.get() or uuid.uuid4(), str(file)))
        _ = code.namespace
        own = digest_of(source_files(file, root), name.rpartition(":")[2])
        return replace(code, digest=own, whole=_imported_digests[file])

    @classmethod
    def holding(cls, name: str, target: Any) -> Self:
        return cls(name, _OBJECT + fingerprint(target), target=target)

    def matches(self, digest: str) -> bool:
        """Whether that hash is this code's, be it from the file or from the object."""
        if digest in (self.digest, self.whole):
            return True
        if digest.startswith(_OBJECT):
            return self.file is not None and digest == _OBJECT + fingerprint(self.load())
        module = inspect.getmodule(unwrapped(self.target)) if self.file is None else None
        file = Path(getattr(module, "__file__", None) or "").resolve()
        files = source_files(file, file.parent) if file.is_file() else []
        names = (None, self.name.rpartition(":")[2]) if files else ()
        return any(digest == digest_of(files, name) for name in names)

    @property
    def namespace(self) -> dict[str, Any]:
        if self.token not in _namespaces:
            _namespaces[self.token] = _imported(self) if self.file else {}
            if len(_namespaces) > _KEPT_IMPORTS:
                del _namespaces[next(iter(_namespaces))]
        return _namespaces[self.token]

    def load(self) -> Any:
        if self.file is None:
            return self.target
        source, _, attribute = self.name.rpartition(":")
        names = self.namespace
        if attribute not in names:
            public = [key for key, value in names.items() if callable(value) and key[0] != "_"]
            raise unknown_name(f"name in {source}", attribute, public)
        return names[attribute]


def _module_file(module: str, folder: Path) -> tuple[Path, Path]:
    """A module's file and the folder above its top package, as `python -m` would find them."""
    if (here := str(folder)) not in sys.path:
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


def _imported(code: Code) -> dict[str, Any]:
    assert code.file and code.root
    source, files = code.name.rpartition(":")[0], source_files(code.file, code.root)
    if source == _importing.get():
        refuse_while_importing()
    if _imported_digests.get(code.file) not in (None, digest_of(files)):
        _forget_modules(files)
    # As `python file.py` would, let the code import its neighbours.
    if str(code.root) not in sys.path:
        sys.path.append(str(code.root))
    outer = _importing.set(source)
    try:
        with seeded_globals(generator(0)), reporting_faults(code.name, "while being imported"):
            try:
                if source.endswith(".py") or source == "__main__":
                    names = runpy.run_path(str(code.file))
                else:
                    names = vars(importlib.import_module(source))
            except ModuleNotFoundError as error:
                raise InputError(f"cannot import {source}: {error}") from None
    finally:
        _importing.reset(outer)
    _imported_digests[code.file] = digest_of(source_files(code.file, code.root))
    if code.whole not in ("", _imported_digests[code.file]):
        raise InputError(f"{source} was edited while it was in use. Start again")
    return names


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


@contextmanager
def one_use() -> Iterator[None]:
    """Within it, all that is named in one file comes from one import of it."""
    outer = _use.set(uuid.uuid4())
    try:
        yield
    finally:
        _use.reset(outer)


@contextmanager
def running_no_code(advice: str) -> Iterator[None]:
    """Within it, any code that is named is refused with this advice."""
    outer = _distrust.set(advice)
    try:
        yield
    finally:
        _distrust.reset(outer)
