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


def digest_of(files: list[Path], name: str | None = None) -> str:
    """It ignores the files' folder, their line endings, and what runs only in a script.

    For one `name` in the first file, it also ignores the analyses there that this does not use.
    """
    digest = hashlib.sha256()
    for file in files:
        text = _MAIN_BLOCK.sub(b"", file.read_bytes().replace(b"\r\n", b"\n"))
        text = _without_other_analyses(text, name) if name and file == files[0] else text
        digest.update(text.strip() + b"\0")
    return digest.hexdigest()


def _without_other_analyses(text: bytes, name: str) -> bytes:
    """So that editing one leaves the runs of an inner step in the same file as they are."""
    try:
        statements = ast.parse(text).body
    except (SyntaxError, ValueError):
        return text
    others = [
        each
        for each in statements
        if isinstance(each, ast.FunctionDef)
        and each.name != name
        and [argument.arg for argument in each.args.args[:2]] == ["run", "tasks"]
    ]
    kept = [each for each in statements if each not in others]
    for statement in kept:
        used = {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}
        kept += [each for each in others if each.name in used and each not in kept]
    lines = text.split(b"\n")
    for each in (each for each in reversed(others) if each not in kept):
        first = min([each.lineno, *(part.lineno for part in each.decorator_list)]) - 1
        while first and not lines[first - 1].strip():
            first -= 1
        del lines[first : each.end_lineno]
    return b"\n".join(lines)


def unwrapped(value: Any) -> Any:
    return unwrapped(value.func) if isinstance(value, partial) else value
