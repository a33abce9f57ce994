"""Reading a run folder. docs/run-format.md describes it."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from maml_analysis.config.training import TrainConfig
from maml_analysis.errors import InputError, RunWarning, nearest_name, unknown_name
from maml_analysis.learning.loop import State
from maml_analysis.store import migrate
from maml_analysis.store.checkpoints import checkpoint_path, load_checkpoint, saved_iterations
from maml_analysis.store.csv_tables import DamagedTableError, read_table
from maml_analysis.store.files import read_json
from maml_analysis.store.keys import result_key
from maml_analysis.store.metrics import COLUMNS, read_metrics
from maml_analysis.store.record import RunRecord
from maml_analysis.store.replacing import EARLIER
from maml_analysis.store.tables import StoredResult, results_in
from maml_analysis.store.versions import SIMULATORS, installed_version
from maml_analysis.user_code.reference import as_named


@dataclass(frozen=True)
class RunFolder:
    """A run folder. Its checkpoints and tables are read when asked for, so it may be training."""

    path: Path
    record: RunRecord = field(repr=False)
    named: dict[str, str] = field(default_factory=dict, repr=False)
    """The code that the user has named for it, by setting."""
    until: int | None = field(default=None, repr=False)
    """If it is seen as it was at an earlier iteration, that one."""

    @property
    def config(self) -> TrainConfig:
        """Every setting, as resolved."""
        return self.record.config

    @property
    def versions(self) -> Mapping[str, str]:
        return self.record.versions

    @property
    def checkpoints(self) -> list[int]:
        """The iterations that have a checkpoint."""
        return [k for k in saved_iterations(self.path) if self.until is None or k <= self.until]

    @property
    def metrics(self) -> pd.DataFrame:
        """One row for each training iteration."""
        return read_metrics(self.path)

    def table(self, name: str) -> pd.DataFrame:
        """A table that an analysis stored, such as "continual_metrics"."""
        recorded = {
            each.place.path(key, "csv").stem: partial(each.read, key)
            for each in stored_results(self)
            for key in each.checksums
        }
        tables = {path.stem: partial(read_table, path) for path in self.path.glob("analysis/*.csv")}
        if name not in tables:
            raise unknown_name(f"table of {self.path}", name, sorted(tables))
        return (tables | recorded)[name]()

    def __fspath__(self) -> str:
        return str(self.path)


def open_run(path: str | os.PathLike[str], named: Mapping[str, Any] | None = None) -> RunFolder:
    """`named` is the user's code, by setting. An open run keeps what was named for it before."""
    if isinstance(path, RunFolder) and not named:
        return path
    own = {key: as_named(value) for key, value in (named or {}).items() if value is not None}
    folder = Path(path).expanduser()
    return RunFolder(
        folder, read_record(folder), getattr(path, "named", {}) | own, getattr(path, "until", None)
    )


def stored_results(run: RunFolder, folder: Path | None = None) -> list[StoredResult]:
    """Those in `folder`, which is by default the run's own. Another may hold other runs' too."""
    own = run.path / "analysis"
    return results_in(folder or own, run.record, (folder or own).resolve() == own.resolve())


def results_by_key(run: RunFolder) -> dict[str, StoredResult]:
    """With those that were set aside."""
    folders = [*sorted(run.path.glob(f"analysis/{EARLIER}/*")), None]
    found = (result for folder in folders for result in stored_results(run, folder))
    return {result_key(result.record): result for result in found}


def holds_run(folder: Path) -> bool:
    """Whether the folder is one of our runs, even a damaged one, and not another tool's."""
    try:
        return "format_version" in read_json(folder / "config.json")
    except InputError:
        return (folder / "metrics.csv").exists()
    except OSError:
        return False


def read_record(folder: Path) -> RunRecord:
    if not (folder / "config.json").is_file():
        cause = "it has no config.json" if folder.exists() else "it does not exist"
        nearby = [*folder.glob("*/config.json"), *folder.parent.glob("*/config.json")]
        by_name = {path.parent.name: path.parent for path in sorted(nearby)}
        inside = [name for name, path in by_name.items() if path.parent == folder]
        nearest = inside[0] if inside else nearest_name(folder.name, by_name)
        hint = f" Did you mean {by_name[nearest]}?" if nearest else ""
        raise InputError(f"{folder} is not a run folder: {cause}.{hint}")
    values = read_json(folder / "config.json")
    if not isinstance(values.get("format_version"), int):
        hint = "If another tool made it, try `maml-analysis import`"
        raise InputError(f"{folder} is not a run folder: config.json has no format_version. {hint}")
    values = migrate.run_record(values, folder)
    try:
        return RunRecord.parse(values)
    except InputError as error:
        raise InputError(f"{folder / 'config.json'}: {error}") from None


def state_of(run: RunFolder, checkpoint: int | None = None) -> State:
    """The state at an iteration, by default the last saved."""
    saved = run.checkpoints
    if not saved:
        raise InputError(f"{run.path} has no checkpoint yet")
    check_saved(run.path, checkpoint := saved[-1] if checkpoint is None else checkpoint, saved)
    return load_checkpoint(checkpoint_path(run.path, checkpoint))


def check_saved(folder: Path, checkpoint: int, saved: Sequence[int]) -> None:
    if checkpoint not in saved:
        nearest = min(saved, key=lambda iteration: abs(iteration - checkpoint))
        raise InputError(f"{folder} has no checkpoint {checkpoint}; the nearest is {nearest}")


def warn_of_changed_simulators(run: RunFolder) -> None:
    for name in SIMULATORS:
        now = installed_version(name)
        if (then := run.versions.get(name, now)) != now:
            message = f"{run.path} was made with {name} {then}, and this is {now}"
            warnings.warn(f"{message}; episodes may differ", RunWarning, stacklevel=2)


def run_of(source: Path) -> Path:
    """The run folder that `source` is, or that holds the checkpoint file `source`."""
    return source.resolve().parent.parent if source.suffix == ".safetensors" else source


def whole_metrics(run: RunFolder) -> pd.DataFrame:
    """Our columns of a run's metrics, which must reach its last checkpoint."""
    stages = [f"{split}{when}_" for split in ("", "test_") for when in ("pre", "post")]
    ours = dict.fromkeys(
        [*COLUMNS, *(s + name for s in stages for name in run.record.scores.names)]
    )
    metrics, last = run.metrics.reindex(columns=list(ours)), max(run.checkpoints, default=0)
    if last and last not in set(metrics["iteration"]) and not run.record.imported:
        cause = f"it has no row for iteration {last}, which has a checkpoint"
        raise DamagedTableError(f"{run.path / 'metrics.csv'} is damaged: {cause}")
    return metrics
