"""Writing files whole or not at all."""

import json
import os
import re
import uuid
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from maml_analysis.errors import InputError

Content = str | bytes


def safe_name(label: str) -> str:
    """A folder name for any text. A label that had to change gets a hash, so no two collide."""
    plain = re.sub(r"[^a-z0-9_=.-]+", "-", label.lower()).strip(".-")[:60]
    return (
        plain
        if label and plain == label
        else f"{plain}-{zlib.crc32(label.encode()):08x}".lstrip("-")
    )


@contextmanager
def staged(path: Path, content: Content) -> Iterator[Path]:
    """A hidden file beside `path` that holds `content`, to be renamed within the context."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        try:
            with partial.open("wb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(path)) from None
        yield partial
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: Content) -> None:
    """A reader, or a crash at any moment, finds either the old file or the new one."""
    with staged(path, content) as partial:
        partial.replace(path)


def check_writable(folder: Path) -> None:
    """It makes nothing, so that it can come before any work."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        cause = f"{nearest} is {'read-only' if nearest.is_dir() else 'a file'}"
        raise InputError(f"cannot write to {folder}: {cause}. Name another folder with --out")


def as_json(values: Mapping[str, Any]) -> str:
    return json.dumps(values, indent=2, ensure_ascii=False) + "\n"


def read_json(path: Path) -> dict[str, Any]:
    try:
        values = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}") from None
    if not isinstance(values, dict):
        raise InputError(f"{path} is damaged: it holds no mapping")
    return values
