"""One run of a study, and what it still lacks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from maml_analysis.analyses.analysis import LongWork
from maml_analysis.api.analyses import current_tables
from maml_analysis.api.starting import SharedStart
from maml_analysis.assembly import env_steps_after
from maml_analysis.config.training import TrainConfig
from maml_analysis.instruments.analysed_run import Snapshots
from maml_analysis.store.checkpoints import (
    DamagedCheckpointError,
    checkpoint_path,
    load_checkpoint,
    saved_iterations,
)
from maml_analysis.store.run import RunFolder, open_run
from maml_analysis.store.tables import StoredTable
from maml_analysis.user_code.loading import UNKNOWN


class PlannedAnalysis(NamedTuple):
    name: str
    settings: dict[str, Any]
    record: dict[str, Any]
    """The settings as they will be recorded."""
    steps: int
    """Environment steps, if no episode ends early."""
    long: LongWork | None = None


@dataclass(frozen=True)
class PlannedRun:
    label: str
    config: TrainConfig
    folder: Path
    analyses: list[PlannedAnalysis] = field(default_factory=list)
    needs: frozenset[Path] = frozenset()
    """The study's other runs that this one starts from or is compared with."""
    code: Mapping[str, str] = field(default_factory=dict)
    """The hash of each piece of the user's code."""
    shared: SharedStart | None = None

    @property
    def title(self) -> str:
        return f"{self.label} on {self.config.env}, seed {self.config.seed}"

    @property
    def exists(self) -> bool:
        return (self.folder / "config.json").exists()

    @property
    def iterations_done(self) -> int:
        return max(saved_iterations(self.folder), default=0)

    @property
    def is_trained(self) -> bool:
        try:
            load_checkpoint(checkpoint_path(self.folder, self.config.num_iterations))
        except (FileNotFoundError, DamagedCheckpointError):
            return False
        return True

    @property
    def steps_left(self) -> int:
        return self.steps_after(self.iterations_done)

    def steps_after(self, iteration: int) -> int:
        """Environment steps of the training still to do, if no episode ends early."""
        copied = self.shared.last if self.shared else 0
        return env_steps_after(self.config, max(iteration, copied))

    @property
    def iterations_logged(self) -> int:
        """It is ahead of the checkpoints, and cheap enough to ask for every second."""
        try:
            return max((self.folder / "metrics.csv").read_bytes().count(b"\n") - 1, 0)
        except OSError:
            return 0

    def open(self) -> RunFolder:
        return open_run(self.folder, self.config.named_code())

    def changed_code(self, stored: Mapping[str, Sequence[str]]) -> str | None:
        """The first piece of code that is not what trained a run with these hashes."""
        named = self.config.named_code()
        for key, digests in stored.items():
            for digest in set(digests) - {self.code.get(key), UNKNOWN}:
                if key not in named or not named[key].code.matches(digest):
                    return str(getattr(self.config, key, f"the network's {key}"))
        return None

    def tables_of(self, analysis: PlannedAnalysis, snapshots: Snapshots) -> list[StoredTable]:
        return current_tables(analysis.name, self.open(), analysis.settings, snapshots)

    def missing_analyses(self, snapshots: Snapshots) -> list[PlannedAnalysis]:
        trained = self.is_trained
        return [each for each in self.analyses if not (trained and self.tables_of(each, snapshots))]
