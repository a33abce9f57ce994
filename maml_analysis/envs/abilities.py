"""What only some families can do. Ask with `isinstance`."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple, Self

from maml_analysis.envs.features import Features
from maml_analysis.envs.tasks import Task


class OnAPlane:
    """Its first two observed numbers are a place, and a task is a goal there: it can be drawn."""


class HidesGoal(ABC):
    goal_numbers: slice
    """The observed numbers that are zero while the goal is hidden."""

    @abstractmethod
    def with_goal_shown(self) -> Self:
        """The same family with the goal in its observations, which keep their size."""


class WholeClasses(ABC):
    @abstractmethod
    def whole_class(self, name: str, split: str) -> Task:
        """A task whose episodes each draw a goal of that class and split."""


class RelativeInputs(ABC):
    @abstractmethod
    def relative_features(self) -> Features:
        """The observed places, as the robot's hand sees them."""


class Trial(NamedTuple):
    """What the trial of a user's environment found. A run keeps it."""

    repeats: bool
    reports_success: bool
    doubts: tuple[str, ...]
    """What it could not settle, or what a reader must know. The findings carry these."""
    whole: tuple[str, ...]
    """The varied attributes that take whole numbers only."""
    steps: int
    marks: tuple[float, ...]
    """Numbers that change if the environment does. The first two are of an episode of `steps`."""
    machine: str

    def differs_from(self, other: "Trial") -> bool:
        """By more than another machine would. There, a whole episode may go quite another way."""
        first = 0 if self.machine == other.machine else 2
        pairs = zip(self.marks[first:], other.marks[first:], strict=False)
        return not all(math.isclose(ours, theirs, rel_tol=1e-5) for ours, theirs in pairs)


class UsersOwn(ABC):
    trial: Trial | None = None

    @abstractmethod
    def try_out(self) -> None:
        """Refuse what cannot be trained on, and keep the `trial`."""

    @abstractmethod
    def recall(self, trial: Trial | None) -> None:
        """Take a run's word for what a trial would find, if it has one."""

    @abstractmethod
    def has_changed(self) -> bool:
        """Whether one episode is no longer what it was in the `trial`."""

    @abstractmethod
    def portable_name(self) -> str | None:
        """One that carries the family to another process, where its plain name would not."""
