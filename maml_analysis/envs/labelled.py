"""Families whose tasks give labelled samples: a support set to adapt on, and query batches."""

import zlib
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from maml_analysis.envs.episodes import Simulation
from maml_analysis.envs.family import Family
from maml_analysis.envs.tasks import Task
from maml_analysis.errors import InputError
from maml_analysis.scores import Score, Scores

_MSE = Score("mse", "lower", low=0, words="squared error")


class Samples(NamedTuple):
    x: np.ndarray
    """[sample, ...] in float32."""
    y: np.ndarray
    """[sample]: each one's class among the task's, from 0; or [sample, :] in a regression."""


@dataclass(kw_only=True)
class LabelledFamily(Family):
    """A task alone decides its samples. A batch of them takes an episode's place."""

    shots: int
    queries: int

    @abstractmethod
    def batches(self, task: Task, count: int) -> list[Samples]:
        """The support set, and then so many query batches, which have none of its samples."""

    @abstractmethod
    def scored(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Each sample's score [...], from a network's outputs [..., :]."""

    def support(self, task: Task) -> Samples:
        return self.batches(task, 0)[0]

    def query(self, task: Task, batch: int = 0) -> Samples:
        return self.batches(task, batch + 1)[-1]

    def start(
        self, tasks: Sequence[Task], episodes: int, rngs: Sequence[np.random.Generator]
    ) -> Simulation:
        raise InputError(
            f"{self.name} has no episodes to play. Take its support(task) and query(task)"
        )

    def check_tasks(self, tasks: Sequence[Task]) -> None:
        for task in tasks:
            self.support(task)

    def first_observations(self, tasks: Sequence[Task]) -> np.ndarray:
        return np.stack([self.support(task).x[0].ravel() for task in tasks])

    def flattener(self) -> Callable[[Any], Any]:
        return partial(_flat, self.observation_shape)

    @classmethod
    def setting_names(cls) -> set[str]:
        return super().setting_names() - {"max_path_length", "reveal_task"}


def _flat(shape: tuple[int, ...], x: Any) -> Any:
    has_shape = tuple(x.shape[-len(shape) :]) == shape
    return x.reshape(*x.shape[: -len(shape)], -1) if has_shape else x


@dataclass(kw_only=True)
class Sinusoid(LabelledFamily):
    """y = a sin(x - b), with a in U[0.1, 5], b in U[0, pi] and x in U[-5, 5] (Finn et al. 2017)."""

    shots: int = 5
    queries: int = 10
    max_path_length: int = 0

    scores = Scores((_MSE,), _MSE)
    state_size = action_size = 1

    def __post_init__(self) -> None:
        self.max_path_length = self.queries

    def _draw_tasks(self, n: int, rng: np.random.Generator, split: str) -> list[Task]:
        return [Task(self.name, own) for own in rng.uniform((0.1, 0), (5, np.pi), (n, 2)).tolist()]

    def batches(self, task: Task, count: int) -> list[Samples]:
        amplitude, phase = params = self._stacked_params([task], 2)[0]
        rng = np.random.default_rng(zlib.crc32(params.tobytes()))
        x = rng.uniform(-5, 5, (self.shots + count * self.queries, 1)).astype(np.float32)
        y = (amplitude * np.sin(x - phase)).astype(np.float32)
        ends = [0, *range(self.shots, len(x) + 1, self.queries)]
        return [Samples(x[a:b], y[a:b]) for a, b in pairwise(ends)]

    def scored(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.asarray(np.square(outputs.astype(float) - y).sum(axis=-1))
