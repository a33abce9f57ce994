"""Writing a run folder as training goes. Only one process at a time may."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from maml_analysis.config.training import TrainConfig
from maml_analysis.errors import InputError, RunWarning
from maml_analysis.learning.loop import State
from maml_analysis.store.checkpoints import (
    DamagedCheckpointError,
    checkpoint_path,
    load_checkpoint,
    save_checkpoint,
    saved_iterations,
)
from maml_analysis.store.files import as_json, write_atomically
from maml_analysis.store.metrics import MetricsLog
from maml_analysis.store.replacing import set_aside
from maml_analysis.store.run import FORMAT_VERSION, read_record
from maml_analysis.store.versions import package_versions, resumed
from maml_analysis.user_code.loading import UNKNOWN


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
        self.metrics = MetricsLog(folder)

    def create(self, config: TrainConfig, code: Mapping[str, str], **provenance: Any) -> None:
        check_unused(self._folder)
        settings = config.model_dump(mode="json")
        record = {"format_version": FORMAT_VERSION, "env": config.env, "algo": config.algo}
        record |= settings | {
            "versions": package_versions(),
            **{k: v for k, v in provenance.items() if v},
        }
        write_atomically(self._folder / "config.json", as_json(_with_code(record, code)))
        self.metrics.write()

    def reopen(self, num_iterations: int, code: Mapping[str, str]) -> State | None:
        """The last sound state, with metrics cut back to it. None if there never was one."""
        if any(saved_iterations(self._folder)) or (self._folder / "metrics.csv").exists():
            self.metrics.read()
        state = self._last_sound_state()
        done = state.iteration if state else 0
        if num_iterations < done:
            raise InputError(f"{self._folder} already has {done} iterations, over {num_iterations}")
        old = read_record(self._folder)
        if state is None and "imported" in old:
            raise InputError(f"{self._folder} has no checkpoint. Import it again")
        new = old | {"num_iterations": num_iterations}
        if num_iterations > done:
            new["versions"] = resumed(old.get("versions", {}))
            # The first release kept no hash, so it is unknown what trained such a run so far.
            unknown = {key: [UNKNOWN] for key in code if done and "imported" not in old}
            new = _with_code(new | ({"code": unknown | old.get("code", {})} if code else {}), code)
        if new != old:
            write_atomically(self._folder / "config.json", as_json(new))
        for leftover in self._folder.glob("**/.*.partial"):
            if leftover.parent.name != "analysis":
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
                set_aside(path, ".damaged")
            return state
        if damaged:
            raise DamagedCheckpointError(f"every checkpoint of {self._folder} is damaged")
        return None

    def save(self, state: State) -> None:
        save_checkpoint(self._folder, state)


def _with_code(record: dict[str, Any], code: Mapping[str, str]) -> dict[str, Any]:
    """Add each hash that is not the last one recorded."""
    known = dict(record.get("code", {}))
    for key, digest in code.items():
        if known.get(key, [None])[-1] != digest:
            known[key] = [*known.get(key, ()), digest]
    return record | ({"code": known} if known else {})
