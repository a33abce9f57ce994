"""2-D navigation (Finn et al. 2017, section 5.3)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from maml_analysis.envs.abilities import OnAPlane
from maml_analysis.envs.episodes import Simulation
from maml_analysis.envs.family import Family
from maml_analysis.envs.tasks import Task

_ARRIVAL = 0.01


@dataclass(kw_only=True)
class Navigation(Family, OnAPlane):
    """A point starts at the origin and must reach a hidden goal ~ U[task_range]^2.

    It sees its position and moves by `action_scale * clip(action, -1, 1)`. The reward is minus the
    distance to the goal, and the episode ends within 0.01 of it on both axes. Under
    pytorch-maml-rl's conventions it moves by `clip(action, -action_scale, action_scale)`.
    """

    max_path_length: int = 100
    task_range: tuple[float, float] = (-0.5, 0.5)
    action_scale: float = 0.1
    conventions: str = "paper"

    state_size = 2
    action_size = 2

    def _draw_tasks(self, n: int, rng: np.random.Generator, split: str) -> list[Task]:
        return [self.task_from(goal) for goal in rng.uniform(*self.task_range, (n, 2)).tolist()]

    def start(
        self, tasks: Sequence[Task], episodes: int, rngs: Sequence[np.random.Generator]
    ) -> Simulation:
        return _Points(self, self._stacked_params(tasks, 2), episodes)


class _Points(Simulation):
    def __init__(self, family: Navigation, goals: np.ndarray, episodes: int) -> None:
        super().__init__(len(goals), episodes, family.max_path_length)
        self._goals = goals[:, None]
        self._limit = family.action_scale
        self._gain = family.action_scale if family.conventions == "paper" else 1.0
        self.observations = np.zeros((len(goals), episodes, 2))

    def step(self, time: int, actions: np.ndarray) -> None:
        self.observations += (self._gain * actions).clip(-self._limit, self._limit)
        offset = np.abs(self.observations - self._goals)
        self.rewards[:, :, time] = -np.hypot(offset[..., 0], offset[..., 1])
        self.running &= np.maximum(offset[..., 0], offset[..., 1]) >= _ARRIVAL
