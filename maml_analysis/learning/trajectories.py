"""Episodes as a critic reads them: with the task revealed."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from maml_analysis.envs.episodes import Episodes
from maml_analysis.envs.family import Family
from maml_analysis.envs.tasks import Task
from maml_analysis.learning.networks.inputs import Inputs

_MOST_TASK_NUMBERS = 64
_GRID = 12
"""A picture is averaged down to this many pixels a side."""


class Trajectories(NamedTuple):
    states: np.ndarray
    """[T, episode, time + 1, :], as the policy's network reads them. The last is the final one."""
    tasks: np.ndarray
    """[T, :]: the first numbers of each task."""
    classes: np.ndarray
    """[T]: the number of each task's class."""
    rewards: np.ndarray
    mask: np.ndarray
    truncated: np.ndarray

    @classmethod
    def of(
        cls,
        episodes: Episodes,
        tasks: Sequence[Task],
        family: Family,
        inputs: Inputs,
        class_names: Sequence[str] | None = None,
    ) -> Self:
        """Classes are numbered as in `class_names`, by default those of the training split."""
        assert episodes.final_observations is not None and episodes.truncated is not None
        states, numbers = [], np.zeros((len(tasks), task_width(family)), dtype=np.float32)
        for index, task in enumerate(tasks):
            seen = [episodes.observations[index], episodes.final_observations[index, :, None]]
            observations, vector = family.revealed(task, np.concatenate(seen, axis=1))
            states.append(_read(torch.from_numpy(observations), inputs).numpy())
            # A user's tasks may differ in length.
            numbers[index, : len(vector)] = vector[: numbers.shape[1]]
        names = class_names or family.classes("train")
        classes = np.array([names.index(task.name) for task in tasks])
        numbers = np.nan_to_num(numbers, posinf=0, neginf=0)
        return cls(
            np.stack(states), numbers, classes, episodes.rewards, episodes.mask, episodes.truncated
        )

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls._make(np.concatenate(fields) for fields in zip(*parts, strict=True))


def task_width(family: Family) -> int:
    return min(family.task_size, _MOST_TASK_NUMBERS)


def _read(observations: Tensor, inputs: Inputs) -> Tensor:
    x = inputs.scaled(observations)
    if inputs.image is None:
        return x
    flat = x.reshape(-1, x.shape[-1])
    planes = (picture.planes(flat).movedim(-1, 1) for picture in inputs.image.pictures)
    small = [torch.nn.functional.adaptive_avg_pool2d(each, _GRID).flatten(1) for each in planes]
    return torch.cat([*small, inputs.image.others(flat)], dim=1).reshape(*x.shape[:-1], -1)
