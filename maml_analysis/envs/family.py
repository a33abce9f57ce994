"""The interface of a task family, and the one rollout loop."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self, cast

import numpy as np

from maml_analysis.config.family import FamilySettings
from maml_analysis.envs.features import Features
from maml_analysis.errors import InputError, NumericalError, unknown_name
from maml_analysis.seeding import derive_seed, generator

Act = Callable[[np.ndarray], np.ndarray]
_MAX_TASKS = 10_000_000


class Task(NamedTuple):
    """Plain data: the task's class, and in built-in families a list of numbers."""

    name: str
    params: Any


class Image(NamedTuple):
    """How to read observations that are pictures."""

    channels_first: bool
    brightest: float


@dataclass(frozen=True)
class Episodes:
    """Whole episodes, shaped [task, episode, time, ...]. Entries outside `mask` are zero."""

    observations: np.ndarray
    """What each action was chosen from."""
    actions: np.ndarray
    """As the policy gave them, before any clipping."""
    rewards: np.ndarray
    successes: np.ndarray | None
    """Each step's own flag, or None where the family has no such notion."""
    mask: np.ndarray
    final_observations: np.ndarray | None = None
    """[task, episode, :]: after the last step, in the episodes that are `truncated`."""
    truncated: np.ndarray | None = None
    """[task, episode]: whether a time limit ended it, so that it could have gone on."""

    def returns(self) -> np.ndarray:
        """[task, episode], undiscounted."""
        return np.where(self.mask, self.rewards, 0.0).sum(axis=2)

    def mean_return(self) -> np.ndarray:
        """[task]: the undiscounted return, averaged over episodes."""
        return np.asarray(self.returns().mean(axis=1))

    def mean_length(self) -> np.ndarray:
        return np.asarray(self.mask.sum(axis=2).mean(axis=1))

    def success_rate(self) -> np.ndarray:
        """[task]: the share of episodes in which any step succeeded, or NaN."""
        if self.successes is None:
            return np.full(len(self.mask), np.nan)
        return np.mean((self.successes & self.mask).any(axis=2), axis=1)


class Simulation(ABC):
    """Episodes in progress, all in step with each other."""

    observations: np.ndarray
    """[task, episode, :] for the coming step."""

    def __init__(self, tasks: int, episodes: int, horizon: int) -> None:
        self.rewards = np.zeros((tasks, episodes, horizon))
        self.successes = np.zeros((tasks, episodes, horizon), dtype=bool)
        self.running = np.ones((tasks, episodes), dtype=bool)
        self.truncated = np.zeros((tasks, episodes), dtype=bool)  # By a time limit of its own.

    @abstractmethod
    def step(self, time: int, actions: np.ndarray) -> None:
        """Advance the running episodes; update `observations`, `running` and the scores."""

    def finish(self) -> None:  # noqa: B027
        """Fill in scores that are computed over whole trajectories."""

    def physics(self) -> tuple[Any, Any]:
        """The MuJoCo model and data of the first episode, for rendering."""
        raise InputError("only navigation, locomotion and Meta-World can be rendered")


@dataclass(kw_only=True)
class Family(ABC):
    """A distribution of tasks. Its fields are its settings, and it holds no simulator."""

    name: str
    max_path_length: int
    reveal_task: bool = False

    discrete = False
    has_success = False
    is_metaworld = False
    costly = False
    """Whether episodes are so slow that analyses should default to fewer tasks."""
    is_drawn_as_paths = False
    """Whether its first two observed numbers are a place on a plane, and a task is a goal there."""
    action_options = cast("tuple[int, ...] | None", None)
    """Where an action is several choices, the number of options in each."""
    goal_numbers = cast("slice | None", None)
    """The observed numbers that are zero while the goal is hidden, if it has such a place."""
    code_digest = cast("str | None", None)
    """The hash of the user's code, in a family that has any."""
    episodes_per_job: ClassVar[int] = 200
    """How many episodes are best stepped together. It decides how tasks are grouped into jobs."""

    @property
    @abstractmethod
    def state_size(self) -> int:
        """Length of the simulator's own observation."""

    @property
    @abstractmethod
    def action_size(self) -> int:
        """Length of an action, or the number of discrete actions."""

    @abstractmethod
    def _draw_tasks(self, n: int, rng: np.random.Generator, split: str) -> list[Task]: ...

    @abstractmethod
    def start(
        self, tasks: Sequence[Task], episodes: int, rngs: Sequence[np.random.Generator]
    ) -> Simulation:
        """Reset `episodes` episodes of each task, with one generator for each task."""

    @classmethod
    def setting_names(cls) -> set[str]:
        return {field.name for field in fields(cls)} & FamilySettings.model_fields.keys()

    def settings_in_effect(self) -> set[str]:
        """Any that it does not know has been refused already, unless it was switched off."""
        return set(FamilySettings.model_fields)

    def portable_name(self) -> str | None:
        """One that carries the family to another process, where its plain name would not."""
        return None

    @property
    def own_preset(self) -> str | None:
        """One that its name does not tell."""
        return None

    @property
    def own_batch_size(self) -> int | None:
        """The episodes of an inner step, where they are part of the family's definition."""
        return None

    @property
    def observation_shape(self) -> tuple[int, ...]:
        """Episodes hold observations flat, and a network may read them in this shape."""
        return (self.observation_size,)

    @property
    def observation_dtype(self) -> type:
        return np.float64

    @property
    def image(self) -> Image | None:
        return None

    @property
    def action_box(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The lowest and highest action, where they are not of order 1 by design."""
        return None

    def relative_features(self) -> Features:
        raise InputError(f"inputs = 'relative' is for Meta-World, not for {self.name}")

    def cut_short(self, steps: int) -> Self:
        """The same family with episodes of at most `steps`. Zero leaves them as they are."""
        if not 0 < steps < self.max_path_length:
            return self
        shorter = copy.copy(self)
        shorter.max_path_length = steps
        return shorter

    def with_goal_shown(self) -> Self:
        """The same family with the goal in its observations, which keep their size."""
        if not self.reveal_task:
            advice = "Start from a run that was made with --reveal-task, such as an untrained one"
            raise InputError(
                f"the observations of {self.name} have no place for the goal. {advice}"
            )
        return self

    def whole_class(self, name: str, split: str) -> Task | None:
        """A task whose episodes each draw a goal of that class and split, if there is such."""
        return None

    @cached_property
    def task_size(self) -> int:
        """How many numbers `revealed` gives for a task."""
        return len(self.task_vector(self.sample_tasks(1)[0]))

    def revealed(self, task: Task, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For a critic: observations [..., :] with nothing hidden, and the task as numbers."""
        return observations, self.task_vector(task)

    def flattener(self) -> Callable[[Any], Any]:
        """From observations as the environment gives them to flat ones. It holds no simulator."""
        return _unchanged

    @property
    def action_shape(self) -> tuple[int, ...]:
        if self.action_options:
            return (len(self.action_options),)
        return () if self.discrete else (self.action_size,)

    @property
    def splits(self) -> tuple[str, ...]:
        return ("train", "test")

    @property
    def observation_size(self) -> int:
        return self.state_size + len(self._shown(self.sample_tasks(1)[0]))

    def classes(self, split: str) -> tuple[str, ...]:
        """The task classes of a split, in the family's order."""
        return (self.name,)

    def sample_tasks(
        self, n: int, seed: int = 0, split: str = "train", classes: Sequence[str] | None = None
    ) -> list[Task]:
        """`n` tasks of a split, spread evenly over its classes or over the named ones."""
        if split not in ("train", "test"):
            raise unknown_name("split", split, self.splits)
        if split not in self.splits:
            raise InputError(f"with the task revealed, {self.name} has only the train split")
        if not 1 <= n <= _MAX_TASKS:
            raise InputError(
                f"the number of tasks must be at least 1 and at most {_MAX_TASKS:,}: {n}"
            )
        rng = generator(seed, "tasks", split)
        if classes is None:
            return self._draw_tasks(n, rng, split)
        for name in classes:
            if name not in self.classes(split):
                raise unknown_name(f"class of the {split} split", name, self.classes(split))
        return self._draw_from_classes(n, rng, split, tuple(dict.fromkeys(classes)))

    def _draw_from_classes(
        self, n: int, rng: np.random.Generator, split: str, classes: Sequence[str]
    ) -> list[Task]:
        return self._draw_tasks(n, rng, split)

    def task_from(self, params: Any) -> Task:
        """The task with these parameters."""
        return Task(self.name, params)

    def check_tasks(self, tasks: Sequence[Task]) -> None:
        """Refuse tasks that a user named, if an episode of them cannot start."""
        for task in tasks:
            self.start([task], 1, [generator(0)])

    def adopt(self, task: Task) -> Task:
        """A task that was made elsewhere, as this family's own."""
        return task

    def task_vector(self, task: Task) -> np.ndarray:
        """The task's parameters as numbers."""
        try:
            return np.asarray(task.params, dtype=float).ravel()
        except (TypeError, ValueError):
            raise InputError(f"a task of {self.name} is a list of numbers: {task.params}") from None

    def _stacked_params(self, tasks: Sequence[Task], size: int) -> np.ndarray:
        vectors = [self.task_vector(task) for task in tasks]
        for task, vector in zip(tasks, vectors, strict=True):
            if len(vector) != size or not np.isfinite(vector).all():
                raise InputError(
                    f"a task of {self.name} is {size} finite numbers, not {task.params}"
                )
        return np.stack(vectors)

    def _shown(self, task: Task) -> np.ndarray:
        """What is appended to every observation of this task."""
        return self.task_vector(task) if self.reveal_task else np.zeros(0)

    def first_observations(self, tasks: Sequence[Task]) -> np.ndarray:
        """[task, :]: of one episode of each task."""
        states = self.start(tasks, 1, [generator(0, n) for n in range(len(tasks))]).observations
        return np.hstack([states[:, 0], np.stack([self._shown(task) for task in tasks])])

    def rollout(
        self,
        tasks: Sequence[Task],
        act: Act,
        episodes: int = 1,
        seed: int | Sequence[int] = 0,
        watch: Callable[[Simulation], None] | None = None,
    ) -> Episodes:
        """Run `episodes` episodes of each task, with one call of `act` a time step.

        `act` maps observations [task, episode, :] to actions [task, episode, :], or to integers
        [task, episode] in a discrete family. `seed` is one integer, or one for each task.
        `watch` sees the simulation before each step.
        """
        if not len(tasks) or episodes < 1:
            raise InputError("a rollout needs at least one task and one episode")
        if not isinstance(seed, Sequence):
            seed = [derive_seed(seed, index) for index in range(len(tasks))]
        return self._run(tasks, seed, act, episodes, watch)

    def _run(
        self,
        tasks: Sequence[Task],
        seeds: Sequence[int],
        act: Act,
        episodes: int,
        watch: Callable[[Simulation], None] | None,
    ) -> Episodes:
        simulation = self.start(tasks, episodes, [generator(seed, "world") for seed in seeds])
        shown = np.stack([self._shown(task) for task in tasks])[:, None]
        shape, state_size = (len(tasks), episodes, self.max_path_length), self.state_size
        observations = np.zeros((*shape, state_size + shown.shape[-1]), self.observation_dtype)
        observations[..., state_size:] = shown[:, None]
        actions = np.zeros((*shape, *self.action_shape), int if self.discrete else float)
        mask = np.zeros(shape, dtype=bool)
        for time in range(self.max_path_length):
            if watch:
                watch(simulation)
            mask[:, :, time] = simulation.running
            observations[:, :, time, :state_size] = simulation.observations
            chosen = np.asarray(act(observations[:, :, time].copy()))
            self._check_actions(chosen, actions[:, :, time].shape, time)
            actions[:, :, time] = chosen
            simulation.step(time, actions[:, :, time])
            if not simulation.running.any():
                break
        simulation.finish()
        padding = ~mask
        for array in (observations, actions, simulation.rewards, simulation.successes):
            array[padding] = 0
        successes = simulation.successes if self.has_success else None
        truncated, final = simulation.running | simulation.truncated, observations[:, :, 0].copy()
        final[truncated, :state_size] = simulation.observations[truncated]
        return Episodes(
            observations, actions, simulation.rewards, successes, mask, final, truncated
        )

    def _check_actions(self, actions: np.ndarray, shape: tuple[int, ...], time: int) -> None:
        if actions.shape != shape:
            raise InputError(f"{self.name} expects actions of shape {shape}, not {actions.shape}")
        if not np.isfinite(actions).all():
            raise NumericalError(
                f"the policy gave a non-finite action at step {time} of {self.name}"
            )
        if self.discrete:
            last = np.subtract(self.action_options or self.action_size, 1)
            if ((actions < 0) | (actions > last) | (actions % 1 != 0)).any():
                raise InputError(f"{self.name} expects whole actions from 0 to {last}")


def _unchanged(observations: Any) -> Any:
    return observations
