"""An analysis's tables on disk, each beside the record of what made it."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import pandas as pd

from maml_analysis.errors import InputError
from maml_analysis.store.csv_tables import (
    DamagedTableError,
    alteration,
    as_csv,
    checksums_of,
    read_table,
)
from maml_analysis.store.files import Content, as_json, read_json
from maml_analysis.store.replacing import check_replaceable, replace_files

Record = Mapping[str, Any]

PROVENANCE = (
    "table",
    "run",
    "run_id",
    "parameters",
    "other_parameters",
    "parts",
    "checksums",
    "versions",
)
"""The keys of a record that differ between the seeds of one analysis."""
_BEFORE_IT_WAS_RECORDED = {
    "full_rate_steps": 1,
    "standardized_by": "steps",
    "code": None,
    "benchmark_seed": None,
}
_BEFORE_THE_PPO_LEARNER: Record = {
    **dict.fromkeys(("sequence", "steps_per_task", "probe_steps", "curve_points", "transfer")),
    "learner": "inner",
    "heads": "shared",
    "reveal_task": False,
    "ppo_settings": {},
    "penalty": None,
}


def upgraded(record: Record) -> dict[str, Any]:
    """With what the first release did, where it left that unsaid.

    Its remedies weighed their penalty otherwise, so their results never pass for today's.
    """
    if record.get("remedy") == "none" and "learner" not in record:
        record = {**record, **_BEFORE_THE_PPO_LEARNER}
    if record.get("analysis") == "adaptation":
        record = {"tuning_tasks": None, "tune_on": "return", **record}
    if record.get("analysis") == "attribution":
        # Its shares still stand, so a study does not redo them for the sake of the newer columns.
        record = {"controls": True, "sufficiency": True, "orders": None, **record}
    return {**record, **{k: v for k, v in _BEFORE_IT_WAS_RECORDED.items() if k not in record}}


def family_of(record: Record) -> str:
    """What a result is filed under. A named sequence has tasks of its own."""
    return "-".join(filter(None, [record["env"], record.get("sequence")]))


@dataclass(frozen=True)
class Destination:
    """A folder, and the suffix that tells one split or checkpoint from another."""

    folder: Path
    suffix: str = ""

    def path(self, name: str, extension: str) -> Path:
        return self.folder / f"{name}{self.suffix}.{extension}"

    def paths(self, names: Iterable[str], *extensions: str) -> list[Path]:
        return [self.path(name, extension) for name in names for extension in extensions]

    def stored(self, analysis: str) -> list["StoredTable"]:
        found = stored_tables(self.folder)
        return [t for t in found if t.place == self and t.record["analysis"] == analysis]

    def check_free(self, analysis: str, tables: Collection[str]) -> None:
        """Refuse if a file that is not this analysis's has the name of one of its `tables`."""
        ours = self.paths((old.name for old in self.stored(analysis)), "json", "csv")
        for path in self.paths(tables, "json"):
            if path.exists():
                read_json(path)
        check_replaceable(self.paths(tables, "json", "csv"), ours)

    def store(
        self,
        analysis: str,
        tables: Mapping[str, pd.DataFrame],
        record: Record,
        keep_because: str | None = None,
    ) -> list[Path]:
        """Replace what this analysis stored here. `keep_because` has the old tables set aside."""
        texts = {name: as_csv(table) for name, table in tables.items()}
        new: dict[Path, Content] = {}
        for name, text in texts.items():
            own = {"analysis": analysis, "table": name, "tables": list(tables), **record}
            new[self.path(name, "json")] = as_json(own | {"checksums": checksums_of(text)})
        new |= {self.path(name, "csv"): text for name, text in texts.items()}
        self.folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(self.folder / ".lock"):
            old = self.stored(analysis)
            reasons = {
                table.path: f"{table.path} {keep_because}"
                if keep_because
                else alteration(table.path, table.record.get("checksums"))
                for table in old
            }
            ours = self.paths((table.name for table in old), "json", "csv")
            ours += self.paths({table.name for table in old} - set(tables), "png", "pdf")
            replace_files(new, ours, {path: why for path, why in reasons.items() if why})
        return self.paths(tables, "csv")


class StoredTable(NamedTuple):
    name: str
    place: Destination
    record: dict[str, Any]

    @property
    def path(self) -> Path:
        return self.place.path(self.name, "csv")

    def read(self) -> pd.DataFrame:
        """The table as it was written, or a `DamagedTableError`."""
        table = read_table(self.path, self.record.get("checksums"))
        if "checksums" not in self.record and self.name != "render":
            check_whole(self.path, table)
            for key, column in (("n_tasks", "task"), ("orders", "order")):
                if column in table and self.record.get(key) not in (None, table[column].nunique()):
                    raise DamagedTableError(f"{self.path} is damaged: it lacks some {column}s")
        return table


def check_whole(path: Path, table: pd.DataFrame, runs: Collection[str] = ()) -> None:
    """For a table without checksums: no row is cut off, and in a run all tasks have as many."""
    required = [*runs, *(() if "env_steps" in table else ("split", "checkpoint"))]
    if table.empty or table.reindex(columns=required).isna().any(axis=None):
        raise DamagedTableError(f"{path} is damaged: it lacks a row's {' or '.join(required)}")
    for unit in {"task", "order"} & set(table.columns):
        keys = [*runs, "split", *({"protocol"} & set(table.columns))]
        if (table.groupby([*keys, unit]).size().groupby(keys).nunique() > 1).any():
            raise DamagedTableError(f"{path} is damaged: some {unit} lacks rows")


def stored_tables(folder: Path) -> Iterator[StoredTable]:
    for path in sorted(folder.glob("*.json")):
        # The folder may hold other people's files, and another analysis may be replacing its own.
        with suppress(FileNotFoundError, IsADirectoryError, InputError):
            record = read_json(path)
            name = str(record.get("table"))
            if {"analysis", "tables"} <= record.keys() and path.stem.startswith(name):
                place = Destination(folder, path.stem.removeprefix(name))
                yield StoredTable(name, place, upgraded(record))
