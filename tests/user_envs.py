"""Environments as users write them, well and badly."""

import os
import time
from pathlib import Path
from typing import ClassVar

import gymnasium as gym
import numpy as np


class Drift(gym.Env):
    """Global randomness, array tasks, a reused buffer, and the older `reset_task`."""

    observation_space = gym.spaces.Box(-9, 9, (1, 2))
    action_space = gym.spaces.Box(-1, 1, (2,))

    def __init__(self):
        self.buffer = np.zeros((1, 2))

    def sample_tasks(self, n):
        return [{"goal": np.random.rand(2).astype("f"), "pair": (1, 2)} for _ in range(n)]

    def reset_task(self, task):
        assert task["goal"].dtype == np.float32
        assert task["pair"] == (1, 2)
        self.goal = task["goal"]

    def reset(self, *, seed=None, options=None):
        self.buffer[:] = 0
        return self.buffer, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.buffer += 0.1 * action
        reward = np.random.normal(0, 0.01) - np.abs(self.buffer - self.goal).sum()
        return self.buffer, reward, False, False, {}


class Doors(gym.Env):
    observation_space = gym.spaces.Discrete(3, start=5)
    action_space = gym.spaces.Discrete(2, start=-1)

    def sample_tasks(self, n):
        return self.np_random.integers(-1, 1, n)

    def set_task(self, task):
        self.door = task

    def reset(self, *, seed=None, options=None):
        return 6, {}

    def step(self, action):
        found = action == self.door
        return 7, float(found), found, False, {"success": True} if found else {}


class NoTasks(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)


class WrongShape(Drift):
    def step(self, action):
        return np.zeros(3), 0.0, False, False, {}


class NanReward(Drift):
    def step(self, action):
        return self.buffer, np.nan, False, False, {}


class OldStep(Drift):
    def step(self, action):
        return self.buffer, 0.0, False, {}


class DictSpace(Drift):
    observation_space: ClassVar = gym.spaces.Dict({"x": gym.spaces.Discrete(2)})


class Raises(Drift):
    def step(self, action):
        if self.buffer.any():
            raise KeyError("the wheel came off")
        return super().step(action)


class Faulty(Drift):
    """Does what the file `$FAULTS/<fault>` asks for, from its second step."""

    def step(self, action):
        folder = Path(os.environ["FAULTS"])
        if self.buffer.any() and (folder / "die").exists():
            (folder / "die").rename(folder / "died")
            os._exit(1)
        if self.buffer.any() and (folder / "hang").exists():
            (folder / "hanging").touch()
            time.sleep(600)
        return super().step(action)
