"""Random tabular MDPs (Duan et al. 2016, section 3.2)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from maml_analysis.envs.episodes import Simulation
from maml_analysis.envs.family import Family
from maml_analysis.envs.tasks import Task

_STATES, _ACTIONS = 10, 5
_PAIRS = _STATES * _ACTIONS


@dataclass(kw_only=True)
class TabularMDP(Family):
    """10 states seen one-hot, 5 actions, and episodes that start in state 0.

    A task's parameters are its mean rewards [state, action] ~ N(1, 1), then its transitions
    [state, action, next state] ~ flat Dirichlet, both flattened. Rewards are N(mean, 1).
    """

    max_path_length: int = 10

    discrete = True
    episodes_per_job = 1000
    state_size = _STATES
    action_size = _ACTIONS

    def _draw_tasks(self, n: int, rng: np.random.Generator, split: str) -> list[Task]:
        means = rng.normal(1.0, 1.0, (n, _PAIRS))
        transitions = rng.dirichlet(np.ones(_STATES), (n, _PAIRS)).reshape(n, -1)
        return [self.task_from(params) for params in np.hstack([means, transitions]).tolist()]

    def start(
        self, tasks: Sequence[Task], episodes: int, rngs: Sequence[np.random.Generator]
    ) -> Simulation:
        return next(self.starts(tasks, episodes, 1, rngs))

    def starts(
        self, tasks: Sequence[Task], trials: int, episodes: int, rngs: Sequence[np.random.Generator]
    ) -> Iterator[Simulation]:
        params = self._stacked_params(tasks, _PAIRS * (1 + _STATES))
        means = params[:, :_PAIRS].reshape(-1, _STATES, _ACTIONS)
        transitions = params[:, _PAIRS:].reshape(-1, _STATES, _ACTIONS, _STATES)
        thresholds = transitions.cumsum(axis=-1)[..., :-1]
        shape = (episodes, trials, self.max_path_length)
        noise = np.stack([rng.normal(size=shape) for rng in rngs], axis=1)
        dice = np.stack([rng.random((*shape, 1)) for rng in rngs], axis=1)
        return (_Chains(means, thresholds, *own) for own in zip(noise, dice, strict=True))


class _Chains(Simulation):
    def __init__(
        self, means: np.ndarray, thresholds: np.ndarray, reward_noise: np.ndarray, dice: np.ndarray
    ) -> None:
        super().__init__(*reward_noise.shape)
        self._task, self._means, self._thresholds = (
            np.arange(len(means))[:, None],
            means,
            thresholds,
        )
        self._reward_noise, self._dice = reward_noise, dice
        self._enter(np.zeros(reward_noise.shape[:2], dtype=int))

    def _enter(self, states: np.ndarray) -> None:
        self._states = states
        self.observations = np.eye(_STATES)[states]

    def step(self, time: int, actions: np.ndarray) -> None:
        pair = (self._task, self._states, actions)
        self.rewards[:, :, time] = self._means[pair] + self._reward_noise[:, :, time]
        self._enter((self._dice[:, :, time] >= self._thresholds[pair]).sum(axis=-1))
