"""A user's own Gymnasium environment, named as `file.py:callable` or `module:callable`."""

import uuid
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Env, spaces

from maml_analysis.envs.family import Episodes, Family, Simulation, Task
from maml_analysis.envs.plain_data import from_plain, numbers_in, to_plain
from maml_analysis.envs.user_code import blamed, load, seeded_globals
from maml_analysis.errors import InputError, RunWarning
from maml_analysis.seeding import generator


@dataclass(kw_only=True)
class UserFamily(Family):
    """Any environment with `sample_tasks(n)` and `set_task(task)` or `reset_task(task)`.

    Each episode of a job gets its own instance. Discrete observations become one-hot, continuous
    actions are clipped to their box, and `info["success"]` is used where it is given.
    """

    max_path_length: int = 0
    """Zero stands for the environment's own time limit, or 100 without one."""

    episodes_per_job = 1

    def __post_init__(self) -> None:
        if self.reveal_task:
            raise InputError(f"an oracle needs to know what a task means; {self.name}'s are opaque")
        # The token gives each family new instances, so that an edited file is read again.
        self._source = (self.name, Path.cwd(), uuid.uuid4())
        (env,) = self._instances(1)
        self._observations, self._actions = (
            self._space(env, f"{k}_space") for k in ("observation", "action")
        )
        self.discrete = isinstance(self._actions, spaces.Discrete)
        self.max_path_length = self.max_path_length or _attribute(env, "_max_episode_steps") or 100
        tasks, again = self.sample_tasks(2), self.sample_tasks(2)
        if not all(map(np.array_equal, map(self.task_vector, tasks), map(self.task_vector, again))):
            message = "sample_tasks does not draw from self.np_random, so runs will not repeat"
            warnings.warn(f"{self.name}: {message}", RunWarning, stacklevel=1)
        with seeded_globals(generator(0)):
            trial = _Instances(self, tasks[:1], 1, [generator(0)])
            idle = np.zeros((1, 1) if self.discrete else (1, 1, self.action_size), int)
            for time in range(self.max_path_length):
                trial.step(time, idle)
        self.has_success = trial.reports_success

    @property
    def state_size(self) -> int:
        return spaces.flatdim(self._observations)

    @property
    def action_size(self) -> int:
        return spaces.flatdim(self._actions)

    def _space(self, env: Any, attribute: str) -> spaces.Box | spaces.Discrete:
        space = getattr(env, attribute, None)
        if not isinstance(space, spaces.Box | spaces.Discrete):
            raise InputError(
                f"{self.name}: {attribute} must be a Gymnasium Box or Discrete: {space}"
            )
        return space

    def _instances(self, count: int) -> list[Any]:
        make, made = load(*self._source)
        with blamed(self.name, "while being made"):
            made.extend(make() for _ in range(count - len(made)))
        if len({id(env) for env in made}) < len(made):
            raise InputError(f"{self.name} must return a new environment each time it is called")
        return made[:count]

    def _method(self, env: Any, *names: str) -> Callable[[Any], Any]:
        for name in names:
            if callable(method := _attribute(env, name)):
                return method
        raise InputError(f"{self.name}: the environment has no method {' or '.join(names)}")

    def _draw_tasks(self, n: int, rng: np.random.Generator, split: str) -> list[Task]:
        (env,) = self._instances(1)
        sample = self._method(env, "sample_tasks")
        getattr(env, "unwrapped", env).np_random = rng
        with seeded_globals(rng), blamed(self.name, "in sample_tasks"):
            tasks = [Task("task", to_plain(task)) for task in sample(n)]
        if len(tasks) != n:
            raise InputError(f"{self.name}: sample_tasks({n}) gave {len(tasks)} tasks")
        return tasks

    def classes(self, split: str) -> tuple[str, ...]:
        return ("task",)

    def task_from(self, params: Any) -> Task:
        return Task("task", to_plain(params))

    def task_vector(self, task: Task) -> np.ndarray:
        return np.array(list(numbers_in(from_plain(task.params))), dtype=float)

    def start(
        self, tasks: Sequence[Task], episodes: int, rngs: Sequence[np.random.Generator]
    ) -> Simulation:
        return _Instances(self, tasks, episodes, rngs)

    def _run(self, tasks: Sequence[Task], seeds: Sequence[int], *rest: Any) -> Episodes:
        with seeded_globals(generator(seeds[0], "globals")):
            return super()._run(tasks, seeds, *rest)

    def _observation(self, raw: Any, task: Task) -> np.ndarray:
        if isinstance(self._observations, spaces.Discrete):
            if np.ndim(raw) == 0 and self._observations.contains(int(raw)):
                return np.asarray(spaces.flatten(self._observations, int(raw)))
            raise InputError(
                f"{self.name}: the observation {raw!r} is outside {self._observations}"
            )
        if np.shape(raw) != self._observations.shape:
            shapes = f"shape {np.shape(raw)}, but observation_space has {self._observations.shape}"
            raise InputError(f"{self.name}: an observation has {shapes}")
        if not np.isfinite(raw).all():
            raise InputError(f"{self.name}: non-finite observation in the task {task.params}")
        return np.ravel(raw)

    def _action(self, action: np.ndarray) -> Any:
        space = self._actions
        if isinstance(space, spaces.Discrete):
            return int(action + space.start)
        return action.reshape(space.shape).clip(space.low, space.high).astype(space.dtype)


class _Instances(Simulation):
    def __init__(
        self,
        family: UserFamily,
        tasks: Sequence[Task],
        episodes: int,
        rngs: Sequence[np.random.Generator],
    ) -> None:
        super().__init__(len(tasks), episodes, family.max_path_length)
        self._family, self._tasks = family, tasks
        self._places = [f"in the task {task.params!r:.300}" for task in tasks]
        self.observations = np.zeros((len(tasks), episodes, family.state_size))
        self.reports_success = False
        lanes = list(np.ndindex(len(tasks), episodes))
        self._envs = dict(zip(lanes, family._instances(len(lanes)), strict=True))
        for (task, episode), env in self._envs.items():
            set_task = family._method(env, "set_task", "reset_task")
            with blamed(family.name, self._places[task]):
                set_task(from_plain(tasks[task].params))
                result = env.reset(seed=int(rngs[task].integers(2**31)))
            first, _ = self._unpacked(result, "reset", "observation", "info")
            self.observations[task, episode] = family._observation(first, tasks[task])

    def finish(self) -> None:
        if self.reports_success and not self._family.has_success:
            cause = "reports success in some episodes only; put it into every step's info"
            warnings.warn(f"{self._family.name} {cause}", RunWarning, stacklevel=1)

    def _unpacked(self, result: Any, method: str, *parts: str) -> tuple[Any, ...]:
        if not isinstance(result, tuple) or len(result) != len(parts):
            raise InputError(f"{self._family.name}: {method} must return ({', '.join(parts)})")
        return result

    def step(self, time: int, actions: np.ndarray) -> None:
        family = self._family
        for (task, episode), env in self._envs.items():
            if not self.running[task, episode]:
                continue
            with blamed(family.name, self._places[task]):
                result = env.step(family._action(actions[task, episode]))
            observation, reward, terminated, truncated, info = self._unpacked(
                result, "step", "observation", "reward", "terminated", "truncated", "info"
            )
            if np.size(reward) != 1 or reward is None or not np.isfinite(reward):
                fault = f"non-finite reward or not one number ({reward}) {self._places[task]}"
                raise InputError(f"{family.name}: {fault}")
            self.observations[task, episode] = family._observation(observation, self._tasks[task])
            self.rewards[task, episode, time] = np.asarray(reward).item()
            self.running[task, episode] = not (terminated or truncated)
            success = (info or {}).get("success", (info or {}).get("is_success"))
            self.reports_success |= success is not None
            self.successes[task, episode, time] = bool(success)


def _attribute(env: Any, name: str) -> Any:
    """An attribute of the environment or of any wrapper around it, or None."""
    if isinstance(env, Env) and env.has_wrapper_attr(name):
        return env.get_wrapper_attr(name)
    return getattr(env, name, None)
