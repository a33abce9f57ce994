"""Each task learned alone from the starting point: what forward transfer is measured against."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import filelock

from maml_analysis.errors import InputError
from maml_analysis.instruments.analysed_run import Row
from maml_analysis.learning.parameters import Params
from maml_analysis.seeding import generator
from maml_analysis.sequences.journal import kept_at, progress_file
from maml_analysis.sequences.one_task import Scorer, SeededTask, learn
from maml_analysis.sequences.setup import Setup
from maml_analysis.store.files import read_json, write_atomically


@dataclass(frozen=True)
class Alone:
    """Long work is kept on disk, and shared by every remedy, order and sequence of the run."""

    setup: Setup
    seeded: SeededTask

    @property
    def _retry(self) -> list[str]:
        """The choice of heads matters only to how it tries again."""
        return [self.setup.settings.heads] if self.setup.may_retry else []

    @property
    def _path(self) -> Path:
        return kept_at(
            self.setup,
            "alone/{1}.json",
            "",
            self.seeded.learning.tasks,
            self.seeded.task,
            *self._retry,
        )

    @property
    def progress_file(self) -> Path:
        return progress_file(self.setup, self.seeded.learning.tasks, *self._retry)

    def curve(self, wait: bool = True) -> list[Row] | None:
        """The task's score before each update and after the last.

        None if another job is making it, and this one should not `wait`.
        """
        if not self.setup.is_long:
            return self._learn(None)
        path = self._path
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(path.with_name(f".{path.stem}.lock"), blocking=wait)
        with suppress(filelock.Timeout), lock:
            with suppress(FileNotFoundError, InputError, KeyError):
                return list(read_json(path)["curve"])
            curve = self._learn(self.progress_file)
            write_atomically(path, json.dumps({"task": self.seeded.task, "curve": curve}))
            return curve
        return None

    def _learn(self, progress: Path | None) -> list[Row]:
        setup, seeded, score = self.setup, self.seeded, Scorer(self.setup.analysed)

        def watch(number: int, params: Params) -> None:
            if progress:
                progress.write_text(str(number / setup.learner.updates))

        remedy = setup.remedy({}, 0, 1, generator(0), on=False)
        # The noise of a first task in a first order, which so has a transfer of exactly 0.
        stream, scorer = (setup.analysed.config.seed, 1), None if setup.is_long else score
        learned = learn(setup.learner, seeded, setup.start, {}, remedy, stream, scorer, watch)
        return [*learned.curve, score(seeded, learned.params)]
