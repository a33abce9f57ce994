"""RL^2's steps a second against sb3-contrib's `RecurrentPPO`, with one LSTM and on one core."""

import statistics
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.vec_env import DummyVecEnv

from benchmarks.measuring import Row, alternating, iterations, seconds
from maml_analysis.workers.isolation import isolated

_ARMS, _TRIALS, _UNITS, _EPOCHS, _MINIBATCHES = 5, 256, 48, 2, 4


class _Trials(gym.Env):
    """A trial of a bandit as one episode, with as many inputs as ours."""

    observation_space = gym.spaces.Box(-1, 1, (2 * _ARMS + 5,), np.float32)
    action_space = gym.spaces.Discrete(_ARMS)

    def __init__(self, pulls: int) -> None:
        self._pulls = pulls

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._means, self._time = self.np_random.random(_ARMS), 0
        return np.zeros(self.observation_space.shape, np.float32), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        reward, self._time = float(self.np_random.random() < self._means[action]), self._time + 1
        told = np.zeros(self.observation_space.shape, np.float32)
        told[action], told[_ARMS + action], told[-1] = 1, reward, reward
        return told, reward, self._time == self._pulls, False, {}


def rows() -> Iterator[Row]:
    for pulls in (10, 100):
        works = (lambda n=pulls: _ours(n, "lstm")), (lambda n=pulls: _ours(n, "gru"))
        ours, with_gru, theirs = alternating(*works, lambda n=pulls: _theirs(n), repeats=3)
        rates = (f"{pulls * _TRIALS / each:,.0f}" for each in (ours, theirs, with_gru))
        detail = "{} steps a second against {}; with our GRU, {}".format(*rates)
        yield Row(
            f"RL^2 on {pulls} pulls, against sb3-contrib", theirs / ours, "x", 5, detail=detail
        )


@isolated()
def _ours(pulls: int, network: str) -> float:
    settings = {"algo": "rl2-ppo", "env": f"bandit-k{_ARMS}-n{pulls}", "network": network}
    settings |= {"meta_batch_size": _TRIALS, "hidden_sizes": (), "memory_size": _UNITS}
    settings |= {"ppo_epochs": _EPOCHS, "minibatches": _MINIBATCHES, "max_kl": 100}
    found = list(iterations(settings, 8, 1))[2:]
    return statistics.median(row["sampling_seconds"] + row["update_seconds"] for row in found)


def _theirs(pulls: int) -> float:
    torch.set_num_threads(1)
    layout = {"net_arch": [], "lstm_hidden_size": _UNITS, "shared_lstm": True}
    peer = RecurrentPPO(
        "MlpLstmPolicy",
        DummyVecEnv([lambda: _Trials(pulls)] * _TRIALS),
        n_steps=pulls,
        batch_size=pulls * _TRIALS // _MINIBATCHES,
        n_epochs=_EPOCHS,
        policy_kwargs=layout | {"enable_critic_lstm": False},
    )
    peer.learn(1)
    return seconds(lambda: peer.learn(pulls * _TRIALS, reset_num_timesteps=False), 3)
