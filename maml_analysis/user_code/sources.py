"""The files that a user's code consists of, and their hash."""

import ast
import hashlib
import re
import sys
import sysconfig
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

_MAIN_BLOCK = re.compile(rb"(?m)^if __name__ == [\"']__main__[\"']:.*(\n([ \t].*)?$)*")
_INSTALLED = [
    Path(__file__).parent.parent.resolve(),
    *(Path(sysconfig.get_path(key)).resolve() for key in ("purelib", "platlib", "stdlib")),
]


def is_installed(file: Path) -> bool:
    """Such code is not followed: its package's version identifies it."""
    file = file.resolve()
    return "site-packages" in file.parts or any(map(file.is_relative_to, _INSTALLED))


def source_files(file: Path, root: Path) -> list[Path]:
    """`file`, and the user's files that it imports, directly or not, from `root` or the path."""
    places = dict.fromkeys([root, *(Path(entry).resolve() for entry in sys.path)])
    roots, found = [place for place in places if not is_installed(place)], [file]
    for path in found:
        for spellings in _imported_by(path, roots):
            first = next((each for each in spellings if each.is_file()), None)
            if first and first not in found and not is_installed(first):
                found.append(first)
    return found


def _imported_by(file: Path, roots: list[Path]) -> Iterator[list[Path]]:
    """For each module that the file imports, the places where it could be."""
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):
        return  # Importing the file reports this properly.
    for node in ast.walk(tree):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        level, package = getattr(node, "level", 0), getattr(node, "module", None) or ""
        for alias in node.names:
            places = [file.parents[min(level, len(file.parents)) - 1]] if level else roots
            for part in filter(None, f"{package}.{alias.name}".split(".")):
                places = [place / part for place in places]
                yield [path for p in places for path in (p / "__init__.py", p.with_suffix(".py"))]


def digest_of(files: list[Path]) -> str:
    """It ignores the files' folder, their line endings, and what runs only in a script."""
    digest = hashlib.sha256()
    for file in files:
        text = file.read_bytes().replace(b"\r\n", b"\n")
        digest.update(_MAIN_BLOCK.sub(b"", text).strip() + b"\0")
    return digest.hexdigest()


def unwrapped(value: Any) -> Any:
    return unwrapped(value.func) if isinstance(value, partial) else value
