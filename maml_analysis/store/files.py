"""Writing files whole or not at all, and tables in which text stays text."""

import json
import os
import re
import uuid
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from maml_analysis.errors import InputError

_FORMULA_START = r"^(?=[=+\-@\t\r'])"
_TEXT_COLUMNS = ("method", "other", "family", "task_class", "eval_class", "layer", "measure")


def safe_name(label: str) -> str:
    """A folder name for any text. A label that had to change gets a hash, so no two collide."""
    plain = re.sub(r"[^a-z0-9_=.-]+", "-", label.lower()).strip(".-")[:60]
    return (
        plain
        if label and plain == label
        else f"{plain}-{zlib.crc32(label.encode()):08x}".lstrip("-")
    )


def write_atomically(path: Path, content: str | bytes) -> None:
    """A reader, or a crash at any moment, finds either the old file or the new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, values: Mapping[str, Any]) -> None:
    write_atomically(path, json.dumps(values, indent=2, ensure_ascii=False) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        values = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}") from None
    if not isinstance(values, dict):
        raise InputError(f"{path} is damaged: it holds no mapping")
    return values


def write_table(path: Path, table: pd.DataFrame) -> None:
    """Text that a spreadsheet would run as a formula gets a leading quote."""
    quoted = _edit_text(table, _FORMULA_START, "'")
    write_atomically(path, quoted.to_csv(index=False, lineterminator="\n"))


def read_table(path: Path) -> pd.DataFrame:
    """The inverse of `write_table`. Only an empty cell is missing: a label may be `NA` or `1`."""
    try:
        table = pd.read_csv(
            path,
            dtype=dict.fromkeys(_TEXT_COLUMNS, "str"),
            keep_default_na=False,
            na_values=[""],
        )
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from None
    return _edit_text(table, "^'", "")


def _edit_text(table: pd.DataFrame, pattern: str, replacement: str) -> pd.DataFrame:
    columns = table.columns.intersection(_TEXT_COLUMNS)
    edits = {name: table[name].replace(pattern, replacement, regex=True) for name in columns}
    return table.assign(**edits)
