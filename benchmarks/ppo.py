"""Our PPO against Stable-Baselines3's, on one Meta-World class with its goal shown."""

import time
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback

from benchmarks.measuring import Row, iterations
from maml_analysis.envs.metaworld.scene import reset_env
from maml_analysis.envs.registry import make_family

FAMILY, LENGTH = "ml1-window-open", 160
WINDOW, GOOD, MOST_STEPS = 24, 0.9, 150_000
"""Success is that of the last `WINDOW` training episodes. The peer stops at `GOOD`."""
# The preset's batch is for ten classes. This one is the peer's size: 1,920 steps to its 2,048.
OURS = {"env": FAMILY, "algo": "oracle-ppo", "adapt_path_length": LENGTH, "minibatches": 8}
OURS |= {"meta_batch_size": 3, "outer_batch_size": 4}


class Reached(NamedTuple):
    success: float
    steps: int
    seconds: float

    def __str__(self) -> str:
        return f"{self.success:.0%} after {self.steps:,} steps and {self.seconds:.0f} s"


def rows() -> Iterator[Row]:
    torch.set_num_threads(1)
    theirs = _theirs()
    if not theirs.success:
        raise RuntimeError(f"Stable-Baselines3 never succeeded on {FAMILY}, so there is no race")
    ours = _ours(theirs.success)
    detail = f"{ours}, against {theirs}"
    steps = ours.steps / theirs.steps if ours.success >= theirs.success else np.inf
    yield Row("PPO's steps to its success, over Stable-Baselines3's", steps, "x", None, 1, detail)
    yield Row("the same, in time", ours.seconds / theirs.seconds, "x", at_most=0.25)


def _ours(wanted: float) -> Reached:
    each = OURS["meta_batch_size"] * OURS["outer_batch_size"]
    began, recent = time.perf_counter(), deque(maxlen=WINDOW // each)
    for metrics in iterations(OURS, 2 * MOST_STEPS // (each * LENGTH), workers=1):
        recent.append(metrics["post_success"])
        if sum(recent) / recent.maxlen >= wanted:
            break
    return Reached(np.mean(recent), int(metrics["env_steps"]), time.perf_counter() - began)


class _Stock(gym.Env):
    """Meta-World's own environment, at one of the same 50 training goals in each episode."""

    def __init__(self) -> None:
        self._tasks = make_family(FAMILY).sample_tasks(50)
        self._env, _ = reset_env(self._tasks[0], goal_visible=True)
        self.observation_space = self._env.sawyer_observation_space
        self.action_space, self.successes = self._env.action_space, deque(maxlen=WINDOW)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._env._last_rand_vec = np.array(self._tasks[self.np_random.integers(50)].params)
        self._succeeded = False
        return self._env.reset()

    def step(self, action: np.ndarray) -> Any:
        observation, reward, _, _, info = self._env.step(action)
        self._succeeded |= bool(info["success"])
        if is_over := self._env.curr_path_length == LENGTH:
            self.successes.append(self._succeeded)
        return observation, reward, False, is_over, {}


def _theirs() -> Reached:
    """At its defaults. If it never gets to `GOOD`, the first time that it was at its best."""
    began, env, best = time.perf_counter(), _Stock(), [Reached(0.0, 0, 0.0)]

    class UntilGood(BaseCallback):
        def _on_step(self) -> bool:
            if (success := sum(env.successes) / WINDOW) > best[-1].success:
                best.append(Reached(success, self.num_timesteps, time.perf_counter() - began))
            return success < GOOD

    PPO("MlpPolicy", env, seed=0, device="cpu").learn(MOST_STEPS, UntilGood())
    return best[-1]
