"""What only some families can do. Ask with `isinstance`."""

from abc import ABC, abstractmethod
from typing import Self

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


class UsersOwn(ABC):
    @property
    @abstractmethod
    def own_preset(self) -> str:
        """The preset that its spaces call for."""

    @abstractmethod
    def portable_name(self) -> str | None:
        """One that carries the family to another process, where its plain name would not."""
