"""What a study's folder holds, by key: the runs in runs/, and the results in its tables."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from maml_analysis.analyses.catalogue import UNCOMPARED
from maml_analysis.store import migrate
from maml_analysis.store.checkpoints import (
    DamagedCheckpointError,
    checkpoint_path,
    load_checkpoint,
    parameters_digest,
)
from maml_analysis.store.csv_tables import DamagedTableError
from maml_analysis.store.keys import Record, result_key, run_changes, run_key
from maml_analysis.store.record import RunRecord
from maml_analysis.store.run import holds_run, open_run, read_record, stored_results, whole_metrics
from maml_analysis.store.study_folder import StudyFolder


class ListedRun(NamedTuple):
    """A finished run of the manifest."""

    label: str
    key: str
    record: RunRecord
    folder: Path | None
    """Where it is, or was."""
    parameters: str | None
    """The hash of its last weights."""


class HeldResult(NamedTuple):
    run: ListedRun
    record: Record
    rows: Mapping[str, list[int]]
    """In each table, its first row and the one after its last."""


def training_record(run: RunRecord) -> dict[str, Any]:
    """The history of training is a result like any other."""
    where = {"env": run.config.env, "split": "test", "checkpoint": run.config.num_iterations}
    return {
        "analysis": "training",
        "run_key": run_key(run),
        **where,
        "scores": run.scores.as_json(),
    }


def runs_on_disk(out: Path) -> dict[Path, RunRecord]:
    return {path: read_record(path) for path in sorted(out.glob("runs/*/*/*")) if holds_run(path)}


def listed_runs(folder: StudyFolder, on_disk: Mapping[Path, RunRecord]) -> list[ListedRun]:
    places = {(run_key(run), run.config.num_iterations): path for path, run in on_disk.items()}
    found = []
    for entry in folder.manifest.get("runs", ()):
        record = RunRecord.parse(entry["record"])
        key = run_key(record)
        # A stranger's manifest cannot name a folder outside runs/.
        parts = Path(entry.get("folder", "")).parts
        was = folder.path.joinpath(*parts) if parts[:1] == ("runs",) and ".." not in parts else None
        if not (was and was in on_disk and run_key(on_disk[was]) == key):
            was = places.get((key, record.config.num_iterations), was)
        found.append(ListedRun(entry["label"], key, record, was, entry.get("parameters")))
    return found


def weights_digest(folder: Path, iteration: int) -> str | None:
    """None if that checkpoint is gone or damaged."""
    with suppress(FileNotFoundError, DamagedCheckpointError):
        return parameters_digest(load_checkpoint(checkpoint_path(folder, iteration)).params)
    return None


class Inventory:
    def __init__(self, out: Path) -> None:
        self.folder, self.on_disk = StudyFolder(out), runs_on_disk(out)
        self.listed = listed_runs(self.folder, self.on_disk)
        were_at = {run.folder: run.record for run in self.listed if run.folder}
        self.by_folder = were_at | self.on_disk
        """Each run by where it is, or was."""
        self._read = cache(self.folder.read)
        records = [*self.on_disk.values(), *(run.record for run in self.listed)]
        self._records = {run_key(record): record for record in records}
        self.results = {result_key(each.record): each for each in reversed(list(self._pooled()))}

    def _pooled(self) -> Iterator[HeldResult]:
        """Rows that several analyses may have made are listed under each, if the run cannot say."""
        manifest, makers = self.folder.manifest, defaultdict(list)
        for entry in migrate.results_in(manifest, self._read) if manifest else ():
            run, index = self.listed[entry["run"]], entry["analysis"]
            record = training_record(run.record)
            if index is not None:
                record = manifest["analyses"][index] | {"run_key": record["run_key"]}
            makers[str(entry["rows"])].append(HeldResult(run, record, entry["rows"]))
        for own in makers.values():
            if len(own) > 1 and (folder := own[0].run.folder) in self.on_disk:
                there = {result_key(each.record) for each in stored_results(open_run(folder))}
                own = [each for each in own if result_key(each.record) in there] or own
            yield from own

    def recognised(self, spellings: Iterable[RunRecord]) -> RunRecord | None:
        """The stored record of a run that is wanted, with its length and names as wanted."""
        for wanted in spellings if self._records else ():
            kind = wanted.config.seed, wanted.config.algo
            alike = (r for r in self._records.values() if (r.config.seed, r.config.algo) == kind)
            same = (record for record in alike if not any(run_changes(record, wanted)))
            if stored := self._records.get(run_key(wanted)) or next(same, None):
                return renamed(stored, wanted)
        return None

    def can_remake(self, result: HeldResult) -> bool:
        """Whether its run's folder has what it came from."""
        with suppress(DamagedTableError):
            if result.run.folder and self.has_checkpoint(result.run):
                if result.record["analysis"] == "training":
                    whole_metrics(open_run(result.run.folder))
                return True
        return False

    def has_checkpoint(self, run: ListedRun) -> bool:
        """Whether its last weights are on disk, and are those that its results came from."""
        if not (run.folder and run.folder in self.on_disk):
            return False
        found = weights_digest(run.folder, run.record.config.num_iterations)
        is_its = run_key(self.on_disk[run.folder]) == run.key and run.parameters in (None, found)
        return is_its and found is not None

    def held(self, records: Iterable[Record]) -> HeldResult | None:
        """The first of these that the tables hold whole. Damage that no run can mend is refused."""
        for result in filter(None, (self.results.get(result_key(each)) for each in records)):
            try:
                self.tables_of(result)
                return result
            except DamagedTableError:
                if result.run.folder not in self.on_disk:
                    raise
        return None

    def tables_of(self, result: HeldResult) -> dict[str, pd.DataFrame]:
        return {
            name.removeprefix(UNCOMPARED): self._read(name)[slice(*span)]
            for name, span in result.rows.items()
        }


def renamed(stored: RunRecord, wanted: RunRecord) -> RunRecord:
    """With the length of `wanted`, and its paths to the user's code."""
    found = {key: getattr(stored.config, key) for key in stored.measured}
    config = wanted.config.model_copy(update=found)
    return replace(stored, config=config, trial=stored.trial or wanted.trial)
