"""Writing a run folder as training goes. Only one process at a time may."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from maml_analysis.errors import InputError, RunWarning
from maml_analysis.learning.loop import REVISION, State
from maml_analysis.learning.parameters import Params
from maml_analysis.store.checkpoints import (
    CONSTANTS,
    DamagedCheckpointError,
    checkpoint_path,
    load_checkpoint,
    save_checkpoint,
    save_tensors,
    saved_iterations,
)
from maml_analysis.store.files import as_json, write_atomically
from maml_analysis.store.metrics import MetricsLog
from maml_analysis.store.record import RunRecord
from maml_analysis.store.replacing import free_name
from maml_analysis.store.run import read_record
from maml_analysis.store.versions import package_versions, resumed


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
        self.metrics = MetricsLog(folder)

    def create(self, record: RunRecord, constants: Params) -> None:
        check_unused(self._folder)
        self._write(replace(record, versions=package_versions()))
        if constants:
            save_tensors(self._folder / CONSTANTS, constants, {})
        self.metrics.write()

    def _write(self, record: RunRecord) -> None:
        write_atomically(self._folder / "config.json", as_json(record.as_json()))

    def reopen(self, num_iterations: int, code: Mapping[str, Sequence[str]]) -> State | None:
        """The last sound state, with metrics cut back to it. None if there never was one."""
        if any(saved_iterations(self._folder)) or (self._folder / "metrics.csv").exists():
            self.metrics.read()
        state = self._last_sound_state()
        done = state.iteration if state else 0
        if num_iterations < done:
            raise InputError(f"{self._folder} already has {done} iterations, over {num_iterations}")
        old = read_record(self._folder)
        if state is None and old.imported:
            raise InputError(f"{self._folder} has no checkpoint. Import it again")
        new = replace(old, config=old.config.model_copy(update={"num_iterations": num_iterations}))
        if num_iterations > done:
            hashes = {key: _followed_by(old.code.get(key, []), own[0]) for key, own in code.items()}
            revisions, versions = _followed_by(old.revisions, REVISION), resumed(old.versions)
            new = replace(new, code={**old.code, **hashes}, revisions=revisions, versions=versions)
        if new != old:
            self._write(new)
        for leftover in self._folder.glob("checkpoints/.*.partial"):
            leftover.unlink()
        self.metrics.cut_back(done)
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
                path.rename(free_name(path, ".damaged"))
            return state
        if damaged:
            raise DamagedCheckpointError(f"every checkpoint of {self._folder} is damaged")
        return None

    def save(self, state: State) -> None:
        self.metrics.write()
        save_checkpoint(self._folder, state)


def _followed_by(history: Sequence[Any], now: Any) -> list[Any]:
    return list(history) if now in history[-1:] else [*history, now]
