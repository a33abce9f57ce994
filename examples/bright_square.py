"""Pictures as observations: steer the red dot to the bright square of the task's colour.

maml-analysis train --env examples/bright_square.py:BrightSquare --env-kwargs size=24 --out runs/sq
"""

from typing import Any

import gymnasium as gym
import numpy as np


class BrightSquare(gym.Env):
    action_space = gym.spaces.Box(-1.0, 1.0, (2,))

    def __init__(self, size: int = 96) -> None:
        self.observation_space = gym.spaces.Box(0, 255, (size, size, 3), np.uint8)

    def sample_tasks(self, n: int) -> list[int]:
        return self.np_random.integers(1, 3, n).tolist()  # The green square, or the blue one.

    def set_task(self, channel: int) -> None:
        self.channel = channel

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.places, self.time = np.vstack([[0.5, 0.5], self.np_random.random((2, 2))]), 0
        return self.picture(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.places[0], self.time = (self.places[0] + 0.1 * action).clip(0, 1), self.time + 1
        distance = np.linalg.norm(self.places[0] - self.places[self.channel])
        return self.picture(), -distance, False, self.time == 10, {"success": distance < 0.15}

    def picture(self) -> np.ndarray:
        pixels = np.zeros(self.observation_space.shape, np.uint8)
        side = len(pixels) // 4
        for channel, (row, column) in enumerate((self.places * (len(pixels) - side)).astype(int)):
            pixels[row : row + side, column : column + side, channel] = 255
        return pixels
