"""Environments that a trial must refuse, each for its own cause, and some that only look broken."""

import os
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Point(gym.Env):
    """A sound one: move along a line to the goal."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,), float)
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self):
        self.goal = 0.0

    def sample_tasks(self, n):
        return self.np_random.uniform(-1, 1, n).tolist()

    def set_task(self, task):
        self.goal = task

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t = self.np_random.uniform(-0.1, 0.1), 0
        return self.observe(), {}

    def step(self, action):
        self.x, self.t = self.x + 0.1 * float(action[0]), self.t + 1
        return self.observe(), self.reward(), *self.ends(), self.info()

    def observe(self):
        return np.array([self.x])

    def reward(self):
        return -abs(self.x - self.goal)

    def ends(self):
        return False, False

    def info(self):
        return {}


# Tasks that are all the same.


class Forgetful(Point):
    def set_task(self, task):
        pass


class Redraws(Point):
    def reset(self, *, seed=None, options=None):
        result = super().reset(seed=seed)
        self.goal = self.np_random.uniform(-1, 1)
        return result


class RedrawsAndKeepsACopy(Redraws):
    def set_task(self, task):
        self.task = self.goal = task


class Restores(Point):
    def reset(self, *, seed=None, options=None):
        self.goal = 0.5
        return super().reset(seed=seed)


class Misspelt(Point):
    def set_task(self, task):
        self.gaol = task


class _SetsItsOwn(gym.Wrapper):
    def set_task(self, task):
        self.goal = task


def on_a_wrapper():
    return _SetsItsOwn(Point())


class _Gravities(gym.Wrapper):
    def sample_tasks(self, n):
        return self.np_random.uniform(2, 12, n)

    def set_task(self, task):
        self.env.g = task


def pendulum_through_a_wrapper():
    return _Gravities(gym.make("Pendulum-v1"))


class _Masses(_Gravities):
    def set_task(self, task):
        self.env.masses = task


def cheetah_through_a_wrapper():
    return _Masses(gym.make("HalfCheetah-v5"))


class NoisyAndForgetful(Forgetful):
    def reward(self):
        return super().reward() + np.random.default_rng().normal()


# Other faults.


class GrowingActions(Point):
    def set_task(self, task):
        self.goal, self.action_space = task, spaces.Box(-2 - task, 2 + task, (1,), float)


class GrowingObservations(Point):
    def set_task(self, task):
        self.goal, self.size = task, 1 + (task > 0)
        self.observation_space = spaces.Box(-np.inf, np.inf, (self.size,), float)

    def observe(self):
        return np.full(self.size, self.x)


class Derives(Point):
    def __init__(self):
        self.goal, self.mass = 0.5, 1.0
        self.inertia = self.mass / 3

    def reward(self):
        return -abs(self.x / self.inertia - self.goal * self.mass)


class Saturates(Point):
    """Above 0.1, the limit is never met."""

    limit = 0.05

    def step(self, action):
        return super().step(np.clip(0.1 * action, -self.limit, self.limit) * 10)


class EndsWhenItLikes(Point):
    def ends(self):
        return False, self.t >= 200 + 50 * self.goal


class DerivesAnArray(Point):
    def __init__(self):
        self.goal, self.mass = 0.5, 1.0
        self.inertia = np.eye(2) * self.mass

    def set_mass(self, mass):
        self.mass, self.inertia = mass, np.eye(2) * mass

    def reward(self):
        return -abs(self.x / self.inertia[0, 0] - self.goal * self.mass)


class _Poles(_Gravities):
    def set_task(self, task):
        self.unwrapped.masspole = task


def heavier_poles():
    return _Poles(gym.make("CartPole-v1"))


# Sound ones.


class Sparse(Point):
    """No random actions reach the goal."""

    def reward(self):
        return float(abs(self.x - 50 - self.goal) < 1e-3)


class SparseInAHelper(Point):
    def __init__(self):
        self.world = SimpleNamespace(target=np.zeros(1))

    def set_task(self, task):
        self.world.target[0] = task

    def reward(self):
        return _is_there(self.world, self.x)


def _is_there(world, x):
    return float(abs(x - 50 - world.target[0]) < 1e-3)


class SparseAtReset(Sparse):
    """`reset` moves the task to where `step` reads it."""

    def set_task(self, task):
        self.pending = task

    def reset(self, *, seed=None, options=None):
        self.goal, self.pending = self.pending, None
        return super().reset(seed=seed)


class SparseThroughGetTask(Point):
    def set_task(self, task):
        self._task = task

    def get_task(self):
        return self._task

    def reward(self):
        return float(abs(self.x - 50 - self.get_task()) < 1e-3)


class SparseInASlot(Sparse):
    __slots__ = ("goal",)


class SparseAndMovesTheStart(Sparse):
    def set_task(self, task):
        self.goal = self.x = task


class TasksAreFunctions(Point):
    def sample_tasks(self, n):
        return [lambda x, goal=goal: -abs(x - goal) for goal in super().sample_tasks(n)]

    def reward(self):
        return self.goal(self.x)


class SparseWithJitter(Sparse):
    def reset(self, *, seed=None, options=None):
        result = super().reset(seed=seed)
        self.goal += self.np_random.normal(0, 0.01)
        return result


class _PaysForItsOwn(_SetsItsOwn):
    def step(self, action):
        seen, _, *rest = self.env.step(action)
        return seen, float(abs(seen[0] - 50 - self.goal) < 1e-3), *rest


def sparse_on_a_wrapper():
    return _PaysForItsOwn(Point())


class Bandit(gym.Env):
    """Tasks differ only in what an arm pays on average, and hardly at all."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(3)

    def sample_tasks(self, n):
        return list(self.np_random.uniform(0.5, 0.5001, (n, 3)))

    def set_task(self, task):
        self.chances = task

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, float(self.np_random.random() < self.chances[action]), True, False, {}


class Noisy(Point):
    def reward(self):
        return super().reward() + self.np_random.normal(0, 10)


class Unseeded(Point):
    def reward(self):
        return super().reward() + np.random.default_rng().normal()


class OneTask(Point):
    def sample_tasks(self, n):
        return [0.5] * n


class FourGoals(Point):
    def sample_tasks(self, n):
        return self.np_random.choice([-1, -0.5, 0.5, 1], n).tolist()


class Compass(Point):
    def sample_tasks(self, n):
        return self.np_random.choice(["east", "west"], n).tolist()

    def set_task(self, task):
        self.goal = {"east": 1, "west": -1}[task]


class Takes(Derives):
    def __init__(self, mass=1.0):
        self.goal, self.mass, self.inertia = 0.5, mass, mass / 3


class Counted(Point):
    """Both are integers, and only `turn` has to be."""

    def __init__(self):
        self.goal, self.turn = 0, 3

    def reward(self):
        return super().reward() * (self.t == self.turn)


class MostlySaturated(Saturates):
    def sample_tasks(self, n):
        return self.np_random.uniform(0.01, 0.9, n).tolist()

    def set_task(self, task):
        self.limit = task


class Terminates(Point):
    """It has a clock of its own, and pays at the end."""

    def ends(self):
        return self.t == 150, False

    def reward(self):
        return -0.001 - 29 * (self.t == 150) * (1 + self.goal**2)


class Truncates(Terminates):
    def ends(self):
        return super().ends()[::-1]


class FailsOrTerminates(Terminates):
    def ends(self):
        return self.t == 150 or abs(self.x) > 0.2, False


class SucceedsLate(Point):
    scores = ("success",)

    def ends(self):
        return False, self.t == 300

    def info(self):
        return {"success": True} if self.t == 300 else {}


def takes_any(**arguments):
    return Takes(**arguments)


class PassesThrough(Point):
    key = "is_success"

    def info(self):
        return {self.key: self.t == 2}


class Succeeds(PassesThrough):
    key = "success"


class Steps(Point):
    action_space = spaces.Box(-3, 3, (1,), int)


class Faint(Point):
    def reward(self):
        return 1e-9 * super().reward()


class Far(Point):
    def observe(self):
        return 1.7e9 + super().observe()


class ReadsAFile(Point):
    def __init__(self):
        self.goal, self.price = 0.0, float(Path(os.environ["PRICES"]).read_text())

    def reward(self):
        return super().reward() + self.price * (self.t == 8)


class Pictured(Point):
    """Its place is a bright column."""

    def __init__(self, kind):
        frame, grey = (spaces.Box(0, 255, shape, np.uint8) for shape in [(12, 16, 3), (12, 12)])
        self.observation_space = {
            "stacked": gym.vector.utils.batch_space(frame, 4),
            "six greys": gym.vector.utils.batch_space(grey, 6),
            "six greys last": spaces.Box(0, 255, (12, 12, 6), np.uint8),
            "dict": spaces.Dict(camera=frame, speed=spaces.Box(-9, 9, (2,))),
            "two cameras": spaces.Tuple([frame, spaces.Discrete(3), grey]),
        }[kind]

    def observe(self):
        return self.observation_space.sample()
