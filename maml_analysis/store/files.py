"""Writing files whole or not at all."""

import json
import os
import re
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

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


def as_bytes(content: Content) -> bytes:
    return content.encode() if isinstance(content, str) else content


def write_durably(path: Path, content: Content, meant_for: Path) -> None:
    """An error names the file that the user knows."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            file.write(as_bytes(content))
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(meant_for)) from None


def write_atomically(path: Path, content: Content) -> None:
    """A reader, or a crash at any moment, finds either the old file or the new one.

    What a crash leaves is taken over by the next write, so only one process may write `path`.
    """
    partial = path.with_name(f".{path.name}.partial")
    try:
        write_durably(partial, content, path)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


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


@contextmanager
def locked(folder: Path, wait: bool = False) -> Iterator[None]:
    """Hold the folder against other writers. The system lets go if this process is killed."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / ".lock").acquire(blocking=wait)
    except filelock.Timeout:
        raise InputError(f"another process is writing to {folder}") from None
    with lock:
        yield
