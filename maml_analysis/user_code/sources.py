"""The files that a user's code consists of, and their hash."""

import ast
import hashlib
import sysconfig
from collections.abc import Iterator
from pathlib import Path

_OURS = Path(__file__).parent.parent.resolve()


def source_files(file: Path, root: Path) -> list[Path]:
    """`file`, and the files below `root` that it imports, directly or not.

    Installed packages are not followed: their versions identify them.
    """
    installed = [_OURS, *(Path(sysconfig.get_path(k)).resolve() for k in ("purelib", "stdlib"))]
    found = [file]
    for path in found:
        for candidate in _imported_by(path, root):
            is_local = candidate.is_file() and not any(map(candidate.is_relative_to, installed))
            if is_local and candidate not in found:
                found.append(candidate)
    return found


def _imported_by(file: Path, root: Path) -> Iterator[Path]:
    """Where each import of the file would be, if it were local."""
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):
        return  # Importing the file reports this properly.
    for node in ast.walk(tree):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        level, package = getattr(node, "level", 0), getattr(node, "module", None) or ""
        for alias in node.names:
            place = file.parents[min(level, len(file.parents)) - 1] if level else root
            for part in filter(None, f"{package}.{alias.name}".split(".")):
                place = place / part
                yield from (place.with_suffix(".py"), place / "__init__.py")


def digest_of(files: list[Path]) -> str:
    """It depends on neither the files' folder nor their line endings."""
    digest = hashlib.sha256()
    for file in files:
        digest.update(file.read_bytes().replace(b"\r\n", b"\n") + b"\0")
    return digest.hexdigest()
