import gymnasium
import numpy as np


class Target(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def sample_tasks(self, n):
        return self.np_random.uniform(size=n).tolist()

    def set_task(self, task):
        self.goal = task + 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), -abs(action[0] - self.goal), False, False, {}
