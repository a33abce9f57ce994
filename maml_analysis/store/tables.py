"""An analysis's tables on disk, each beside the record of what made it."""

import warnings
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from maml_analysis.errors import InputError, RunWarning
from maml_analysis.store import migrate
from maml_analysis.store.csv_tables import Checksums, alteration, as_csv, checksums_of, read_table
from maml_analysis.store.files import Content, as_json, read_json
from maml_analysis.store.keys import Record, result_changes, result_key
from maml_analysis.store.record import FORMAT_VERSION, RunRecord
from maml_analysis.store.replacing import EARLIER, free_name, replace_files, settle


@dataclass(frozen=True)
class Destination:
    """A folder, and the suffix that tells one split or checkpoint from another."""

    folder: Path
    suffix: str = ""

    def path(self, name: str, extension: str) -> Path:
        return self.folder / f"{name}{self.suffix}.{extension}"

    def paths(self, names: Iterable[str], *extensions: str) -> list[Path]:
        return [self.path(name, extension) for name in names for extension in extensions]


class StoredResult(NamedTuple):
    """The tables of one analysis."""

    place: Destination
    record: dict[str, Any]
    checksums: dict[str, Checksums | None]
    """By the name of each table that has its record."""

    @property
    def files(self) -> list[Path]:
        return self.place.paths(self.checksums, "json", "csv")

    def read(self, name: str) -> pd.DataFrame:
        """The table as it was written, or a `DamagedTableError`."""
        table = read_table(path := self.place.path(name, "csv"), self.checksums[name])
        return migrate.run_table(path, table, self.record)

    def tables(self) -> dict[str, pd.DataFrame]:
        return {name: self.read(name) for name in self.record["tables"] if name in self.checksums}


def results_in(folder: Path, run: RunRecord, is_in_the_run: bool) -> list[StoredResult]:
    settle(folder)
    found: dict[tuple[str, Destination], StoredResult] = {}
    for path in sorted(folder.glob("*.json")):
        # The folder may hold other people's files, and another analysis may be replacing its own.
        with suppress(FileNotFoundError, IsADirectoryError, InputError):
            record = read_json(path)
            name = str(record.get("table"))
            if {"analysis", "tables"} <= record.keys() and path.stem.startswith(name):
                record = migrate.table_record(record, path, run, is_in_the_run)
                place = Destination(folder, path.stem.removeprefix(name))
                result = found.setdefault(
                    (record["analysis"], place), StoredResult(place, record, {})
                )
                result.checksums[name] = record.get("checksums")
    return list(found.values())


def store_result(
    place: Destination,
    tables: Mapping[str, pd.DataFrame],
    record: Record,
    old: StoredResult | None = None,
    drawn: Collection[Path] = (),
) -> list[Path]:
    """Put it in place of the `old` one and its figures, which are `drawn`.

    If that is another result, it moves to a folder of its own.
    """
    new: dict[Path, Content] = {}
    for name, text in zip(tables, map(as_csv, tables.values()), strict=True):
        own = {"format_version": FORMAT_VERSION, "table": name, "tables": list(tables), **record}
        new[place.path(name, "json")] = as_json(own | {"checksums": checksums_of(text)})
        new[place.path(name, "csv")] = text
    ours, aside = [*old.files, *drawn] if old else [], None
    if old and (changes := _changes(old.record, record)):
        aside = free_name(place.folder / EARLIER / result_key(old.record)[:8], "")
        new |= {aside / path.name: path.read_bytes() for path in ours if path.exists()}
    altered = {
        path: alteration(path, checksums)
        for name, checksums in (old.checksums if old and not aside else {}).items()
        if (path := place.path(name, "csv")).exists()
    }
    replace_files(place.folder, new, ours, altered)
    if aside:
        message = f"the earlier {record['analysis']}, whose {changes[0]}, is set aside in {aside}"
        warnings.warn(message, RunWarning, stacklevel=1)
    return place.paths(tables, "csv")


def _changes(old: Record, new: Record) -> list[str]:
    is_alike = old.get("parameters") in (None, new.get("parameters"))
    return result_changes(old, new) or ([] if is_alike else ["checkpoint had other weights"])
