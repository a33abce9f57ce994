"""Environments as users write them, well and badly."""

import dataclasses
import enum
import os
import random
import sys
import time
import traceback
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch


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


class TextSpace(Drift):
    observation_space = gym.spaces.Text(5)


def _is_in_training():
    """For a fault that is too rare for the trial to meet."""
    return all(frame.f_code.co_name != "play" for frame, _ in traceback.walk_stack(None))


class Raises(Drift):
    def step(self, action):
        if _is_in_training():
            raise KeyError("the wheel came off")
        return super().step(action)


class Faulty(Drift):
    """Does what the file `$FAULTS/<fault>` asks for."""

    def step(self, action):
        folder = Path(os.environ["FAULTS"])
        if _is_in_training() and (folder / "die").exists():
            (folder / "die").rename(folder / "died")
            os._exit(1)
        if _is_in_training() and (folder / "hang").exists():
            (folder / "hanging").touch()
            time.sleep(600)
        return super().step(action)


class Chatty(Drift):
    def step(self, action):
        print("step")
        print("step", file=sys.stderr)
        return super().step(action)


class Side(enum.Enum):
    LEFT, RIGHT = -1, 1


class Pace:
    pass


PACES = [Pace(), Pace()]


@dataclasses.dataclass
class Errand:
    side: Side
    pace: Pace
    goal: torch.Tensor


class Errands(Drift):
    """Tasks of its own classes, told apart by identity, and randomness from everywhere."""

    def __init__(self):
        super().__init__()
        self.slope = np.random.rand()

    def sample_tasks(self, n):
        pairs = ((random.choice(list(Side)), random.choice(PACES)) for _ in range(n))
        return [Errand(*pair, goal) for pair, goal in zip(pairs, torch.rand(n), strict=True)]

    def reset_task(self, task):
        assert isinstance(task, Errand)
        self.gain = (task.side == Side.RIGHT) + 2 * PACES.index(task.pace) - task.goal

    def step(self, action):
        noise = torch.randn(()) + self.np_random.normal() + self.action_space.sample()[0]
        return self.buffer, self.gain * action[0] + self.slope + 0.01 * noise, False, False, {}


class UnseededTasks(Errands):
    def sample_tasks(self, n):
        goals = torch.tensor(np.random.default_rng().random(n))
        return [Errand(Side.LEFT, PACES[0], goal) for goal in goals]


class UnseededSteps(Drift):
    def step(self, action):
        return self.buffer, np.random.default_rng().random(), False, False, {}


def normalized():
    return gym.wrappers.NormalizeObservation(Drift())


class Curriculum(Drift):
    steps = 0

    def step(self, action):
        self.steps += 1
        return self.buffer, float(self.steps), False, False, {}


class NanSuccess(Drift):
    success = np.nan

    def step(self, action):
        return self.buffer, 0.0, False, False, {"success": self.success}


class TextSuccess(NanSuccess):
    success = "False"


class OldReset(Drift):
    def reset(self):
        return self.buffer


def old_step_wrapped():
    return gym.wrappers.TimeLimit(OldStep(), 5)


class Exits(Drift):
    def step(self, action):
        return sys.exit(0) if _is_in_training() else super().step(action)


class Tidy(Drift):
    """Holds a file in `$FAULTS` while it is open."""

    def __init__(self):
        super().__init__()
        self.sign = Path(os.environ["FAULTS"], f"open-{os.getpid()}-{id(self)}")
        self.sign.touch()

    def close(self):
        self.sign.rename(self.sign.with_name(self.sign.name.replace("open", "closed")))


class Panel(gym.Env):
    """Dials to set to the task's digits, and observations of every kind. Its splits differ."""

    observation_space = gym.spaces.Dict(
        {
            "time": gym.spaces.Box(0, 9, ()),
            "last": gym.spaces.Tuple([gym.spaces.Discrete(2), gym.spaces.MultiBinary(2)]),
        }
    )

    def __init__(self, binary=False, pay=1.0):
        dials = gym.spaces.MultiDiscrete([2, 3], start=[0, -1])
        self.action_space, self.pay = gym.spaces.MultiBinary(2) if binary else dials, pay

    def sample_tasks(self, n, split):
        return [[int(split == "test"), digit] for digit in self.np_random.integers(2, size=n)]

    def set_task(self, task):
        self.digits = task

    def reset(self, *, seed=None, options=None):
        return {"time": 0.0, "last": (0, np.zeros(2, "i1"))}, {}

    def step(self, action):
        assert self.action_space.contains(action)
        right = action == self.digits
        seen = {"time": 1.0, "last": (int(right.all()), right.astype("i1"))}
        return seen, self.pay * right.sum(), False, False, {}


class Picture(Drift):
    def __init__(self, shape=(20, 26, 3)):
        super().__init__()
        self.observation_space = gym.spaces.Box(0, 255, shape, np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset()
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), *super().step(action)[1:]


class InPlace(Drift):
    """Only real actions show that its first state is overwritten."""

    def reset(self, *, seed=None, options=None):
        return self.buffer, {}


def with_a_local_class():
    class Hand(enum.Enum):
        LEFT = 0

    env = Drift()
    env.sample_tasks = lambda n: [Hand.LEFT] * n
    return env
