"""Episodes of one task through Meta-World's own `step`: the reference for the fast path."""

import numpy as np

from maml_analysis.envs.family import Task
from maml_analysis.envs.metaworld.scene import Layout, reset_env


class StockEpisodes:
    def __init__(self, task: Task, episodes: int, horizon: int, goal_visible: bool) -> None:
        self._envs, first = zip(
            *(reset_env(task, goal_visible) for _ in range(episodes)), strict=True
        )
        self.layout = Layout.of(self._envs[0].model)
        self.worlds = [env.data for env in self._envs]
        self.observations = np.stack(first)
        self._rewards = np.zeros((episodes, horizon))
        self._successes = np.zeros((episodes, horizon), dtype=bool)

    def step(self, time: int, actions: np.ndarray) -> None:
        self.layout.apply()
        for episode, env in enumerate(self._envs):
            self.observations[episode], reward, _, _, info = env.step(actions[episode])
            self._rewards[episode, time], self._successes[episode, time] = reward, info["success"]

    def scores(self) -> tuple[np.ndarray, np.ndarray]:
        return self._rewards, self._successes
