"""What the locomotion tasks ask for and pay."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from maml_analysis.envs.episodes import Simulation
from maml_analysis.envs.family import Family
from maml_analysis.envs.locomotion.robots import Robot, Robots
from maml_analysis.envs.physics import check_stable
from maml_analysis.envs.tasks import Task
from maml_analysis.errors import InputError

_DIRECTIONS = {"forward": 1.0, "backward": -1.0}
_GYMNASIUM_CONTROL_STEP = 0.05


@dataclass(kw_only=True)
class Locomotion(Family):
    """A robot whose motors get `clip(action_scale * action, -1, 1)` every `control_step` seconds.

    The reward is the task's own term, plus the alive bonus, minus the robot's costs.
    """

    robot: Robot
    alive_bonus: float
    max_path_length: int = 200
    control_step: float = 0.0
    """Zero stands for the control step of the conventions."""
    action_scale: float = 1.0
    reset_noise: float = 1.0
    conventions: str = "paper"

    episodes_per_job = 40
    task_size = 1

    def __post_init__(self) -> None:
        usual = self.robot.control_step if self.conventions == "paper" else _GYMNASIUM_CONTROL_STEP
        self.control_step = self.control_step or usual

    @property
    def state_size(self) -> int:
        return self.robot.observation_size

    @property
    def action_size(self) -> int:
        return self.robot.motors

    @abstractmethod
    def task_reward(self, goal: np.ndarray, speed: np.ndarray, place: np.ndarray) -> np.ndarray:
        """From goal [task, 1, :], forward speed [task, episode] and place [task, episode, 2]."""

    def start(
        self, tasks: Sequence[Task], episodes: int, rngs: Sequence[np.random.Generator]
    ) -> Simulation:
        return _Walk(self, self._stacked_params(tasks, self.task_size), episodes, rngs)


@dataclass(kw_only=True)
class Direction(Locomotion):
    """Run forward or backward: the reward is the speed that way."""

    def classes(self, split: str) -> tuple[str, ...]:
        return tuple(_DIRECTIONS)

    def _draw_tasks(self, n: int, rng: np.random.Generator, split: str) -> list[Task]:
        return self._draw_from_classes(n, rng, split, self.classes(split))

    def _draw_from_classes(
        self, n: int, rng: np.random.Generator, split: str, classes: Sequence[str]
    ) -> list[Task]:
        names = np.resize(rng.permutation(classes), n).tolist()
        return [Task(name, [_DIRECTIONS[name]]) for name in names]

    def task_from(self, params: Any) -> Task:
        for name, sign in _DIRECTIONS.items():
            if params in (sign, [sign]):
                return Task(name, [sign])
        raise InputError(f"a task of {self.name} is 1 or -1, not {params}")

    def task_reward(self, goal: np.ndarray, speed: np.ndarray, place: np.ndarray) -> np.ndarray:
        return goal[..., 0] * speed


@dataclass(kw_only=True)
class _Target(Locomotion):
    """A target ~ U[task_range], which pays `peak` a step when met."""

    task_range: tuple[float, float]
    peak: float

    def _draw_tasks(self, n: int, rng: np.random.Generator, split: str) -> list[Task]:
        goals = rng.uniform(*self.task_range, (n, self.task_size))
        return [self.task_from(goal) for goal in goals.tolist()]


class Velocity(_Target):
    """Hold a forward speed: the reward falls by the error."""

    def task_reward(self, goal: np.ndarray, speed: np.ndarray, place: np.ndarray) -> np.ndarray:
        return self.peak - np.abs(speed - goal[..., 0])


class Goal(_Target):
    """Reach a place on the floor: the reward falls by the L1 distance."""

    task_size = 2

    def task_reward(self, goal: np.ndarray, speed: np.ndarray, place: np.ndarray) -> np.ndarray:
        return self.peak - np.abs(place - goal).sum(axis=-1)


class _Walk(Simulation):
    def __init__(
        self,
        family: Locomotion,
        goals: np.ndarray,
        episodes: int,
        rngs: Sequence[np.random.Generator],
    ) -> None:
        super().__init__(len(goals), episodes, family.max_path_length)
        self._family, self._goals = family, goals[:, None]
        self._robots = Robots(
            family.robot,
            family.control_step,
            family.reset_noise,
            paper=family.conventions == "paper",
            rngs=[rng for rng in rngs for _ in range(episodes)],
        )
        self.observations = self._by_task(self._robots.observe())

    def _by_task(self, rows: np.ndarray) -> np.ndarray:
        return rows.reshape(*self.running.shape, *rows.shape[1:])

    def step(self, time: int, actions: np.ndarray) -> None:
        family, robots = self._family, self._robots
        controls = (family.action_scale * actions).clip(-1.0, 1.0).reshape(self.running.size, -1)
        robots.advance(controls, self.running.ravel().tolist())
        self.observations = self._by_task(robots.observe())
        speed, place = self._by_task(robots.speed), self._by_task(robots.centre[:, :2])
        earned = family.task_reward(self._goals, speed, place) + family.alive_bonus
        self.rewards[:, :, time] = earned - self._by_task(robots.cost(controls))
        self.running &= self._by_task(robots.upright())

    def finish(self) -> None:
        check_stable(self._robots.worlds, self._family.name)

    def physics(self) -> tuple[Any, Any]:
        return self._robots.model, self._robots.worlds[0]
