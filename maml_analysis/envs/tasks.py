"""What every source of tasks answers, whatever its tasks are."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, cast

import numpy as np

from maml_analysis.config.family import FamilySettings
from maml_analysis.errors import InputError, unknown_name
from maml_analysis.scores import BY_RETURN, Score
from maml_analysis.seeding import generator

_MAX_TASKS = 10_000_000
SPLITS = ("train", "validation", "test")


class Task(NamedTuple):
    """Plain data: the task's class, and in built-in families a list of numbers."""

    name: str
    params: Any


@dataclass(kw_only=True)
class TaskSource(ABC):
    """A distribution of tasks, in splits and classes. Its fields are its settings."""

    name: str

    costly = False
    """Whether tasks are so slow that analyses should default to fewer."""
    scores = BY_RETURN
    """What it is judged by. One that it does not report has an empty column."""
    code_digest = cast("str | None", None)
    """The hash of the user's code, in a source that has any."""

    @abstractmethod
    def _draw_tasks(self, n: int, rng: np.random.Generator, split: str) -> list[Task]: ...

    @property
    def splits(self) -> tuple[str, ...]:
        return SPLITS

    @property
    def usual_split(self) -> str:
        """The one that results are reported on."""
        return "test" if "test" in self.splits else "train"

    def classes(self, split: str) -> tuple[str, ...]:
        """The task classes of a split, in the family's order."""
        return (self.name,)

    def sample_tasks(
        self, n: int, seed: int = 0, split: str = "train", classes: Sequence[str] | None = None
    ) -> list[Task]:
        """`n` tasks of a split, spread evenly over its classes or over the named ones."""
        if split not in SPLITS:
            raise unknown_name("split", split, self.splits)
        self._check_split(split)
        if not 1 <= n <= _MAX_TASKS:
            raise InputError(
                f"the number of tasks must be at least 1 and at most {_MAX_TASKS:,}: {n}"
            )
        rng = generator(seed, "tasks", split)
        if classes is None:
            return self._draw_tasks(n, rng, split)
        for name in classes:
            if name not in self.classes(split):
                raise unknown_name(f"class of the {split} split", name, self.classes(split))
        return self._draw_from_classes(n, rng, split, tuple(dict.fromkeys(classes)))

    def _check_split(self, split: str) -> None:
        if split not in self.splits:
            raise InputError(f"with the task revealed, {self.name} has no {split} split")

    @property
    def own_preset(self) -> str | None:
        """The preset that it calls for, where its name does not tell."""
        return None

    def _draw_from_classes(
        self, n: int, rng: np.random.Generator, split: str, classes: Sequence[str]
    ) -> list[Task]:
        return self._draw_tasks(n, rng, split)

    def reports(self, score: Score) -> bool:
        return True

    def score_named(self, name: str) -> Score:
        reported = [score.name for score in self.scores if self.reports(score)]
        if name not in reported:
            raise unknown_name(f"score of {self.name}", name, reported)
        return self.scores.named(name)

    def task_from(self, params: Any) -> Task:
        """The task with these parameters."""
        return Task(self.name, params)

    def adopt(self, task: Task) -> Task:
        """A task that was made elsewhere, as this family's own."""
        return task

    @classmethod
    def setting_names(cls) -> set[str]:
        return {field.name for field in fields(cls)} & FamilySettings.model_fields.keys()

    def settings_in_effect(self) -> set[str]:
        """Any that it does not know has been refused already, unless it was switched off."""
        return set(FamilySettings.model_fields)
