"""Users' environments that only a policy with memory can solve."""

import gymnasium as gym
import numpy as np


class Cue(gym.Env):
    """The side that pays is shown at the first step alone, and changes with each episode."""

    observation_space = gym.spaces.Box(-1, 1, (2,), np.float32)
    action_space = gym.spaces.Discrete(2)
    length = 6

    def sample_tasks(self, n):
        return self.np_random.integers(6, 12, size=n).tolist()

    def set_task(self, task):
        self.length = task

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, self.time = int(self.np_random.integers(2)), 0
        return np.float32([2 * self.side - 1, 0]), {}

    def step(self, action):
        self.time += 1
        is_over = self.time > self.length
        success = bool(is_over and action == self.side)
        seen = np.float32([0, self.time >= self.length])
        return seen, float(success), is_over, False, {"success": success}


class Dial(gym.Env):
    """One try at a hidden setting, in units far from 1. The reward tells how far off it was."""

    observation_space = gym.spaces.Box(0, 1000, (1,), np.float32)
    action_space = gym.spaces.Box(100, 300, (1,), np.float32)
    setting = 200.0

    def sample_tasks(self, n):
        return self.np_random.uniform(120, 280, n).tolist()

    def set_task(self, task):
        self.setting = task

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.float32([500]), {}

    def step(self, action):
        return np.float32([500]), 1e4 - 30 * abs(action[0] - self.setting), True, False, {}
