"""A study's folder: its manifest, the pooled tables, and what is drawn from them."""

import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from maml_analysis.errors import InputError
from maml_analysis.store.csv_tables import (
    Checksums,
    DamagedTableError,
    alteration,
    as_csv,
    checksums_of,
    read_table,
)
from maml_analysis.store.files import Content, as_json, read_json
from maml_analysis.store.replacing import check_replaceable, replace_files
from maml_analysis.store.tables import check_whole

MANIFEST, REPORT = "study.json", "report.html"
RUN_COLUMNS = ["method", "family", "seed"]
Tables = Mapping[str, pd.DataFrame]


def holds_study(folder: Path) -> bool:
    """Whether the folder holds our manifest, and not some other file of that name."""
    try:
        return {"runs", "labels"} <= read_json(folder / MANIFEST).keys()
    except (OSError, InputError):
        return False


class StudyFolder:
    """It touches only the files that its manifest lists."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest: dict[str, Any] = read_json(path / MANIFEST) if holds_study(path) else {}
        if not self.manifest and (path / MANIFEST).exists():
            cause = "is not the manifest of a study, or is damaged, and would be overwritten"
            raise InputError(f"{path / MANIFEST} {cause}. Choose another folder")

    def table_path(self, name: str) -> Path:
        return self.path / "tables" / f"{name}.csv"

    @property
    def checksums(self) -> dict[str, Checksums | None]:
        """Of each pooled table. The first release listed its tables without them."""
        listed = self.manifest.get("tables")
        if listed is None:
            runs, analyses = self.manifest.get("runs", ()), self.manifest.get("analyses", ())
            trained = any(
                run["settings"]["num_iterations"] and "imported" not in run for run in runs
            )
            names = [name for record in analyses for name in record["tables"]]
            listed = dict.fromkeys(["metrics", *names] if trained else names)
        return {name: each for name, each in listed.items() if name.isidentifier()}

    def read(self, name: str) -> pd.DataFrame:
        path, checksums = self.table_path(name), self.checksums[name]
        if not path.exists():
            raise DamagedTableError(f"{path} is missing. Restore it, or run the study again")
        table = read_table(path, checksums)
        if checksums is None:
            check_whole(path, table, RUN_COLUMNS)
            if unknown := set(table["method"]) - set(self.manifest["labels"]):
                cause = (
                    f"the study has no method {min(unknown)!r}. A spreadsheet may have retyped it"
                )
                raise DamagedTableError(f"{path} is damaged: {cause}")
        return table

    def _drawn(self) -> list[Path]:
        """With the manifest itself. A stranger's manifest cannot name a file outside the folder."""
        pattern = r"(figures|summary)/[\w=][\w=.-]*/\w[\w=.-]*"
        listed = [name for name in self.manifest.get("drawn", ()) if re.fullmatch(pattern, name)]
        return [self.path / name for name in (MANIFEST, REPORT, *listed) if self.manifest]

    def check_free(self, paths: Iterable[Path]) -> None:
        check_replaceable(paths, [*self._drawn(), *map(self.table_path, self.checksums)])

    def redraw(self, drawings: Mapping[Path, Content]) -> None:
        """Replace the figures, summaries and report, and leave the tables as they are."""
        replace_files(self._with_manifest(self.manifest, drawings), self._drawn())

    def replace(
        self,
        manifest: Mapping[str, Any],
        tables: Tables,
        drawings: Mapping[Path, Content],
        keep: Mapping[str, str] | None = None,
    ) -> None:
        """Replace everything at once. The old tables named in `keep` are set aside, with why."""
        texts = {name: as_csv(table) for name, table in tables.items()}
        listed = {"tables": {name: checksums_of(text) for name, text in texts.items()}}
        new = self._with_manifest({**manifest, **listed}, drawings)
        new |= {self.table_path(name): text for name, text in texts.items()}
        reasons = {
            path: (keep or {}).get(name) or alteration(path, checksums)
            for name, checksums in self.checksums.items()
            if (path := self.table_path(name)).exists()
        }
        ours = [*self._drawn(), *map(self.table_path, self.checksums)]
        replace_files(new, ours, {path: why for path, why in reasons.items() if why})

    def _with_manifest(
        self, manifest: Mapping[str, Any], drawings: Mapping[Path, Content]
    ) -> dict[Path, Content]:
        drawn = [path.relative_to(self.path).as_posix() for path in drawings if path.name != REPORT]
        return {self.path / MANIFEST: as_json({**manifest, "drawn": drawn}), **drawings}

    def tables_that_shrink(self, tables: Tables, staying_only: bool = False) -> list[str]:
        """The stored tables in which some run, or some run that stays, would lose rows to these."""

        def sizes(table: pd.DataFrame) -> pd.Series:
            return table.groupby([*RUN_COLUMNS, *({"split"} & set(table.columns))]).size()

        shrinking = []
        for name in self.checksums:
            with suppress(DamagedTableError):  # It is set aside in any case.
                old = sizes(self.read(name))
                new = sizes(tables[name]).reindex(old.index) if name in tables else old * math.nan
                if (new < old).any() or (new.isna().any() and not staying_only):
                    shrinking.append(name)
        return shrinking

    def irreplaceable(self, tables: Tables, runs_are_gone: bool) -> dict[str, str]:
        """For `replace`: the tables with rows that nothing could bring back."""
        names = self.tables_that_shrink(tables, staying_only=not runs_are_gone)
        # An analysis can be redone from its run, but the history of training cannot.
        names = [name for name in names if runs_are_gone or name == "metrics"]
        return {
            name: f"{self.table_path(name)} has rows that its runs no longer have" for name in names
        }
