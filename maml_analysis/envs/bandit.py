"""Multi-armed bandits (Duan et al. 2016, section 3.1)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from maml_analysis.envs.episodes import Simulation
from maml_analysis.envs.family import Family
from maml_analysis.envs.tasks import Task
from maml_analysis.errors import InputError

_MAX_ARMS = 100_000


@dataclass(kw_only=True)
class Bandit(Family):
    """Arm means ~ U[0, 1]. An episode is one pull, paying Bernoulli(mean) or N(mean, 1).

    The observation is the constant 1: with 0 and zero biases only the head's bias would learn.
    Under pytorch-maml-rl's conventions it is 0, so that its checkpoints act as they were trained.
    """

    arms: int
    gaussian: bool
    pulls: int
    max_path_length: int = 1
    conventions: str = "paper"

    discrete = True
    episodes_per_job = 2000
    state_size = 1

    def __post_init__(self) -> None:
        if not 2 <= self.arms <= _MAX_ARMS:
            limit = f"at least 2 arms, and the limit is {_MAX_ARMS:,}"
            raise InputError(f"--env {self.name}: a bandit needs {limit}")
        # An episode is one pull under any limit.
        self.max_path_length = 1

    @property
    def action_size(self) -> int:
        return self.arms

    @property
    def own_batch_size(self) -> int:
        return self.pulls

    def settings_in_effect(self) -> set[str]:
        return super().settings_in_effect() - {"max_path_length"}

    def _draw_tasks(self, n: int, rng: np.random.Generator, split: str) -> list[Task]:
        return [self.task_from(means) for means in rng.random((n, self.arms)).tolist()]

    def start(
        self, tasks: Sequence[Task], episodes: int, rngs: Sequence[np.random.Generator]
    ) -> Simulation:
        return next(self.starts(tasks, episodes, 1, rngs))

    def starts(
        self, tasks: Sequence[Task], trials: int, episodes: int, rngs: Sequence[np.random.Generator]
    ) -> Iterator[Simulation]:
        means, shape = self._stacked_params(tasks, self.arms), (episodes, trials)
        noise = [rng.normal(size=shape) if self.gaussian else rng.random(shape) for rng in rngs]
        return (_Pulls(self, means, each) for each in np.stack(noise, axis=1))


class _Pulls(Simulation):
    def __init__(self, family: Bandit, means: np.ndarray, noise: np.ndarray) -> None:
        super().__init__(len(means), noise.shape[1], 1)
        self._means, self._gaussian, self._noise = means, family.gaussian, noise
        self.observations = np.full((*noise.shape, 1), float(family.conventions == "paper"))

    def step(self, time: int, actions: np.ndarray) -> None:
        means = np.take_along_axis(self._means, actions, axis=1)
        self.rewards[:, :, time] = means + self._noise if self._gaussian else self._noise < means
        self.running[:] = False
