"""Writing a run folder as training goes. Only one process at a time may."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from maml_analysis.config.training import TrainConfig
from maml_analysis.errors import InputError, RunWarning
from maml_analysis.learning.loop import Metrics, State
from maml_analysis.store.checkpoints import (
    DamagedCheckpointError,
    checkpoint_path,
    load_checkpoint,
    save_checkpoint,
    saved_iterations,
)
from maml_analysis.store.files import write_atomically, write_json
from maml_analysis.store.run import FORMAT_VERSION, package_versions, read_record

_COLUMNS = (
    *("iteration", "env_steps", "seconds", "pre_return", "post_return", "pre_success"),
    *("post_success", "gain", "episode_length", "inner_step_size", "loss", "kl"),
    *("line_search_steps", "line_search_accepted", "sampling_seconds", "update_seconds"),
    *("test_pre_return", "test_post_return", "test_pre_success", "test_post_success"),
)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the folder against other writers. The system lets go if this process is killed."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"another process is writing to {folder}") from None
    with lock:
        yield


def check_unused(folder: Path) -> None:
    if (folder / "config.json").exists():
        advice = f"Choose another --out, or continue it with --resume {folder}"
        raise InputError(f"{folder} already exists and holds a run. {advice}")
    if folder.exists() and (folder.is_file() or any(folder.glob("[!.]*"))):
        raise InputError(
            f"{folder} already exists and is not an empty folder. Choose another --out"
        )


class RunWriter:
    """Use it inside `locked(folder)`. Metrics reach the disk before their checkpoint does."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._rows: list[str] = []

    def create(self, config: TrainConfig, **provenance: Any) -> None:
        check_unused(self._folder)
        settings = config.model_dump(mode="json")
        record = {"format_version": FORMAT_VERSION, "env": config.env, "algo": config.algo}
        record |= settings | {"versions": package_versions(), **provenance}
        write_json(self._folder / "config.json", record)
        self._write_metrics()

    def reopen(self, num_iterations: int) -> State | None:
        """The last sound state, with metrics cut back to it. None if there never was one."""
        state = self._last_sound_state()
        done = state.iteration if state else 0
        if num_iterations < done:
            raise InputError(f"{self._folder} already has {done} iterations, over {num_iterations}")
        record = read_record(self._folder)
        if record.get("num_iterations") != num_iterations:
            write_json(self._folder / "config.json", record | {"num_iterations": num_iterations})
        for leftover in self._folder.glob("**/.*.partial"):
            if leftover.parent.name != "analysis":
                leftover.unlink()
        metrics = self._folder / "metrics.csv"
        rows = metrics.read_text("utf-8").splitlines()[1:] if metrics.exists() else []
        whole = [row for row in rows if row.count(",") == len(_COLUMNS) - 1]
        self._rows = [row for row in whole if int(row.partition(",")[0]) <= done]
        self._write_metrics()
        return state

    def _last_sound_state(self) -> State | None:
        damaged: list[Path] = []
        for iteration in reversed(saved_iterations(self._folder)):
            path = checkpoint_path(self._folder, iteration)
            try:
                state = load_checkpoint(path)
            except DamagedCheckpointError as error:
                warnings.warn(f"{error}. Going back to the one before.", RunWarning, stacklevel=1)
                damaged.append(path)
                continue
            for path in damaged:
                path.replace(path.with_suffix(".damaged"))
            return state
        if damaged:
            raise DamagedCheckpointError(f"every checkpoint of {self._folder} is damaged")
        return None

    def history(self) -> list[Metrics]:
        cells = (zip(_COLUMNS, row.split(","), strict=True) for row in self._rows)
        return [{name: float(cell) for name, cell in row if cell} for row in cells]

    def log(self, metrics: Mapping[str, float]) -> None:
        values = (metrics.get(name, float("nan")) for name in _COLUMNS)
        self._rows.append(",".join("" if value != value else repr(value) for value in values))
        self._write_metrics()

    def save(self, state: State) -> None:
        save_checkpoint(self._folder, state)

    def _write_metrics(self) -> None:
        write_atomically(
            self._folder / "metrics.csv", "\n".join([",".join(_COLUMNS), *self._rows, ""])
        )
