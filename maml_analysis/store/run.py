"""Reading a run folder. docs/run-format.md describes it."""

import hashlib
import json
import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from maml_analysis.config.training import TrainConfig
from maml_analysis.errors import InputError, RunWarning, nearest_name, unknown_name
from maml_analysis.learning.loop import State
from maml_analysis.store.checkpoints import checkpoint_path, load_checkpoint, saved_iterations
from maml_analysis.store.csv_tables import read_table
from maml_analysis.store.files import read_json
from maml_analysis.store.metrics import read_metrics
from maml_analysis.store.tables import stored_tables
from maml_analysis.store.versions import SIMULATORS
from maml_analysis.user_code.reference import as_named

FORMAT_VERSION = 1
RECORD_KEYS = ("format_version", "versions", "imported", "code", "descriptions")
"""The entries of config.json that are not settings."""


@dataclass(frozen=True)
class RunFolder:
    """A run folder. Its checkpoints and tables are read when asked for, so it may be training."""

    path: Path
    config: TrainConfig = field(repr=False)
    versions: dict[str, str] = field(repr=False)
    _named: dict[str, str] = field(default_factory=dict, repr=False)
    """The code that the user has named for it, by setting."""
    _imported: Any = field(default=None, repr=False)
    _code: dict[str, list[str]] = field(default_factory=dict, repr=False)
    """For each setting that names a user's code, the hash of each version that trained the run."""
    _descriptions: dict[str, str] = field(default_factory=dict, repr=False)

    @property
    def checkpoints(self) -> list[int]:
        """The iterations that have a checkpoint."""
        return saved_iterations(self.path)

    @property
    def metrics(self) -> pd.DataFrame:
        """One row for each training iteration."""
        return read_metrics(self.path)

    def table(self, name: str) -> pd.DataFrame:
        """A table that an analysis stored, such as "continual_metrics"."""
        stored = {path.stem: path for path in sorted(self.path.glob("analysis/*.csv"))}
        if name not in stored:
            raise unknown_name(f"table of {self.path}", name, stored)
        recorded = {table.path: table for table in stored_tables(self.path / "analysis")}
        return (
            recorded[stored[name]].read() if stored[name] in recorded else read_table(stored[name])
        )

    def __fspath__(self) -> str:
        return str(self.path)


def open_run(path: str | os.PathLike[str], named: Mapping[str, Any] | None = None) -> RunFolder:
    """`named` is the user's code, by setting. An open run keeps what was named for it before."""
    if isinstance(path, RunFolder) and not named:
        return path
    own = {key: as_named(value) for key, value in (named or {}).items() if value is not None}
    own = getattr(path, "_named", {}) | own
    folder = Path(path).expanduser()
    record = read_record(folder)
    try:
        config = TrainConfig.parse({k: v for k, v in record.items() if k not in RECORD_KEYS})
    except InputError as error:
        raise InputError(f"{folder / 'config.json'}: {error}") from None
    versions, code = record.get("versions", {}), record.get("code", {})
    return RunFolder(
        folder, config, versions, own, record.get("imported"), code, record.get("descriptions", {})
    )


def holds_run(folder: Path) -> bool:
    """Whether the folder is one of our runs, even a damaged one, and not another tool's."""
    try:
        return "format_version" in read_json(folder / "config.json")
    except InputError:
        return (folder / "metrics.csv").exists()
    except OSError:
        return False


def run_id(config: TrainConfig) -> str:
    """The same for a run that is extended, and after a release adds settings."""
    apart = {"num_iterations", *config.measured}
    settings = config.model_dump(mode="json", exclude_defaults=True, exclude=apart)
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:16]


def description_of(run: RunFolder) -> dict[str, Any]:
    """The settings and versions, any user's code, and where an imported run came from."""
    notes = {"imported": run._imported, "code": run._code, "descriptions": run._descriptions}
    origin = {key: value for key, value in notes.items() if value}
    return {"settings": run.config.model_dump(mode="json"), "versions": run.versions, **origin}


def read_record(folder: Path) -> dict[str, Any]:
    """The content of config.json, if this version can read it."""
    if not (folder / "config.json").is_file():
        cause = "it has no config.json" if folder.exists() else "it does not exist"
        nearby = [*folder.glob("*/config.json"), *folder.parent.glob("*/config.json")]
        by_name = {path.parent.name: path.parent for path in sorted(nearby)}
        inside = [name for name, path in by_name.items() if path.parent == folder]
        nearest = inside[0] if inside else nearest_name(folder.name, by_name)
        hint = f" Did you mean {by_name[nearest]}?" if nearest else ""
        raise InputError(f"{folder} is not a run folder: {cause}.{hint}")
    record = read_json(folder / "config.json")
    found = record.get("format_version")
    if not isinstance(found, int):
        hint = "If another tool made it, try `maml-analysis import`"
        raise InputError(f"{folder} is not a run folder: config.json has no format_version. {hint}")
    if found > FORMAT_VERSION:
        newer = f"has format version {found}, and this program reads up to {FORMAT_VERSION}"
        raise InputError(f"{folder} {newer}. Upgrade maml-analysis.")
    return record


def state_of(run: RunFolder, checkpoint: int | None = None) -> State:
    """The state at an iteration, by default the last saved."""
    saved = run.checkpoints
    if not saved:
        raise InputError(f"{run.path} has no checkpoint yet")
    if checkpoint is not None and checkpoint not in saved:
        nearest = min(saved, key=lambda iteration: abs(iteration - checkpoint))
        raise InputError(f"{run.path} has no checkpoint {checkpoint}; the nearest is {nearest}")
    return load_checkpoint(
        checkpoint_path(run.path, saved[-1] if checkpoint is None else checkpoint)
    )


def warn_of_changed_simulators(run: RunFolder) -> None:
    for name in SIMULATORS:
        if (then := run.versions.get(name, version(name))) != version(name):
            message = f"{run.path} was made with {name} {then}, and this is {version(name)}"
            warnings.warn(f"{message}; episodes may differ", RunWarning, stacklevel=2)
