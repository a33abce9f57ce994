"""An analysis's tables on disk, each beside the settings that made it."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from maml_analysis.errors import InputError
from maml_analysis.store.files import (
    read_json,
    read_table,
    write_atomically,
    write_json,
    write_table,
)
from maml_analysis.store.run import package_versions


@dataclass(frozen=True)
class Destination:
    """A folder, and the suffix that tells one split or checkpoint from another."""

    folder: Path
    suffix: str = ""

    def path(self, name: str, extension: str) -> Path:
        return self.folder / f"{name}{self.suffix}.{extension}"

    def check_writable(self) -> None:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.folder).close()
        except OSError as error:
            advice = "Name another folder with --out"
            raise InputError(f"cannot write to {self.folder}: {error.strerror}. {advice}") from None

    def write(self, name: str, contents: Mapping[str, str | bytes]) -> list[Path]:
        """One file for each extension in `contents`."""
        for extension, content in contents.items():
            write_atomically(self.path(name, extension), content)
        return [self.path(name, extension) for extension in contents]

    def store(
        self, analysis: str, tables: Mapping[str, pd.DataFrame], settings: Mapping[str, Any]
    ) -> list[Path]:
        """Replace what this analysis stored here. Settings go last: they mark a whole result."""
        for old in self.stored(analysis):
            for extension in ("json",) if old.name in tables else ("json", "csv", "png", "pdf"):
                self.path(old.name, extension).unlink(missing_ok=True)
        for name, table in tables.items():
            write_table(self.path(name, "csv"), table)
        for name in reversed(list(tables)):
            record = {"analysis": analysis, "table": name, "tables": list(tables), **settings}
            write_json(self.path(name, "json"), record | {"versions": package_versions()})
        return [self.path(name, "csv") for name in tables]

    def stored(self, analysis: str) -> list["StoredTable"]:
        found = stored_tables(self.folder)
        return [t for t in found if t.place == self and t.record["analysis"] == analysis]


class StoredTable(NamedTuple):
    name: str
    place: Destination
    record: dict[str, Any]

    def read(self) -> pd.DataFrame:
        return read_table(self.place.path(self.name, "csv"))


def stored_tables(folder: Path) -> Iterator[StoredTable]:
    for path in sorted(folder.glob("*.json")):
        # The folder may hold other people's files, and another analysis may be replacing its own.
        with suppress(FileNotFoundError, InputError):
            record = read_json(path)
            name = str(record.get("table"))
            if (
                "analysis" in record
                and path.stem.startswith(name)
                and path.with_suffix(".csv").exists()
            ):
                yield StoredTable(name, Destination(folder, path.stem.removeprefix(name)), record)
