"""Pictures as observations: steer the red square to the white one, whose place is the task.

maml-analysis train --env examples/bright_square.py:BrightSquare --env-kwargs size=24 --out runs/sq
"""

from typing import Any

import gymnasium as gym
import numpy as np


class BrightSquare(gym.Env):
    action_space = gym.spaces.Box(-1.0, 1.0, (2,))

    def __init__(self, size: int = 96) -> None:
        self.observation_space = gym.spaces.Box(0, 255, (size, size, 3), np.uint8)

    def sample_tasks(self, n: int) -> np.ndarray:
        return self.np_random.random((n, 2))

    def set_task(self, goal: np.ndarray) -> None:
        self.goal = goal

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.place, self.time = self.np_random.random(2), 0
        return self.picture(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.place, self.time = (self.place + 0.1 * action).clip(0, 1), self.time + 1
        distance = np.linalg.norm(self.place - self.goal)
        return self.picture(), -distance, False, self.time == 10, {"success": distance < 0.15}

    def picture(self) -> np.ndarray:
        pixels = np.zeros(self.observation_space.shape, np.uint8)
        side = len(pixels) // 4
        for place, colour in ((self.goal, 255), (self.place, (255, 0, 0))):
            row, column = (place * (len(pixels) - side)).astype(int)
            pixels[row : row + side, column : column + side] = colour
        return pixels
