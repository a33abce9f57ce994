"""Environments in awkward units, or with a reward that is easily lost."""

import gymnasium as gym
import numpy as np


class TwoDoors(gym.Env):
    """Nine cells in a row, a start in the middle, and a reward only at the task's own end."""

    observation_space = gym.spaces.Discrete(9)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, steps=20):
        self._max_episode_steps = steps

    def sample_tasks(self, n):
        return self.np_random.choice([0, 8], n).tolist()

    def set_task(self, task):
        self.door = task

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = 4
        return self.cell, {}

    def step(self, action):
        self.cell += 2 * action - 1
        found = self.cell == self.door
        return self.cell, float(found), self.cell in (0, 8), False, {"success": found}


class Furnace(gym.Env):
    """Reach a hidden temperature of 300 to 700 degrees, with a heater of up to 5,000 watts."""

    _max_episode_steps = 20

    def __init__(self, degree=1.0, watt=1.0):
        self.degree, self.watt = degree, watt
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float64)
        self.action_space = gym.spaces.Box(0.0, 5000.0 * watt, (1,), np.float64)

    def sample_tasks(self, n):
        return self.np_random.uniform(300, 700, n).tolist()

    def set_task(self, task):
        self.wanted = task

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.heat = 500.0
        return np.array([self.heat * self.degree]), {}

    def step(self, action):
        self.heat += (action[0] / self.watt - 2500) / 50
        reward = -abs(self.heat - self.wanted) * self.degree
        return np.array([self.heat * self.degree]), reward, False, False, {}


class Drift(gym.Env):
    """A task is the step at which the episode truly ends. The time limit may come first."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = gym.spaces.Box(-100, 100, (2,), np.float32)

    def sample_tasks(self, n):
        return self.np_random.integers(3, 15, n).tolist()

    def set_task(self, task):
        self.end = task

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time = np.float32([0.3, -0.2]), 0
        return self.place, {}

    def step(self, action):
        self.place, self.time = self.place + np.float32(0.2) * action, self.time + 1
        return self.place, float(1 + self.place[0]), self.time == self.end, self.time == 10, {}
