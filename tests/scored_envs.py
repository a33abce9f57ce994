"""Environments that differ only in what they are scored by."""

import gymnasium as gym
import numpy as np

import maml_analysis as ma


class Slider(gym.Env):
    """A point on a line must find a hidden place. It declares nothing, and reports success."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gym.spaces.Box(-1, 1, (1,))
    _max_episode_steps = 4

    def sample_tasks(self, n):
        return list(self.np_random.choice([-1, 1], n) * self.np_random.uniform(0.6, 1, n))

    def set_task(self, task):
        self.goal = task

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time = 0.0, 0
        return self._seen(), {}

    def step(self, action):
        self.place, self.time = self.place + 0.25 * float(action[0]), self.time + 1
        miss = abs(self.goal - self.place)
        return self._seen(), -miss, False, False, {"success": miss < 0.3, "miss": miss}

    def _seen(self):
        return np.array([self.place, self.time], dtype=np.float32)


class ByMiss(Slider):
    scores = (ma.Score("miss", better="lower", low=0, words="final miss"),)


class BySuccess(Slider):
    scores = ("success", "return")
