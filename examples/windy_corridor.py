"""Your own task family: any Gymnasium environment with `sample_tasks` and `set_task`.

maml-analysis train --env examples/windy_corridor.py:make --num-iterations 20 --out runs/corridor
maml-analysis adaptation --run runs/corridor --env examples/windy_corridor.py:make
"""

from typing import Any

import gymnasium as gym
import numpy as np


class WindyCorridor(gym.Env):
    """Stay at 0 for 20 steps, against a wind whose strength is the hidden task."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gym.spaces.Box(-2.0, 2.0, (1,))

    def sample_tasks(self, n: int) -> list[dict[str, float]]:
        return [{"wind": wind} for wind in self.np_random.uniform(-1.0, 1.0, n)]

    def set_task(self, task: dict[str, float]) -> None:
        self.wind = task["wind"]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.position = np.zeros(1, dtype=np.float32)
        return self.position, {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.position += 0.1 * (action + self.wind)
        return self.position, -abs(self.position.item()), False, False, {}


def make() -> gym.Env:
    return gym.wrappers.TimeLimit(WindyCorridor(), max_episode_steps=20)
