"""One of four doors pays, and nothing shows which. Only a memory of earlier episodes can tell."""

from typing import Any

import gymnasium as gym
import numpy as np


class HiddenDoor(gym.Env):
    """A corridor of three cells leads to the doors. Any action walks on; at the end it chooses."""

    observation_space = gym.spaces.Discrete(4)
    action_space = gym.spaces.Discrete(4)
    door = 0

    def sample_tasks(self, n: int) -> list[int]:
        return self.np_random.integers(4, size=n).tolist()

    def set_task(self, task: int) -> None:
        self.door = task

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.int64, dict]:
        super().reset(seed=seed)
        self.cell = 0
        return np.int64(self.cell), {}

    def step(self, action: int) -> tuple[np.int64, float, bool, bool, dict]:
        is_over = self.cell == 3
        success = bool(is_over and action == self.door)
        self.cell = min(self.cell + 1, 3)
        return np.int64(self.cell), float(success), is_over, False, {"success": success}
