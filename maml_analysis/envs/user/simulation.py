"""Stepping a user's environments, and checking all that they return."""

import math
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from gymnasium.wrappers import TimeLimit

from maml_analysis.envs.episodes import Simulation
from maml_analysis.envs.tasks import Task
from maml_analysis.envs.user.plain_data import from_plain
from maml_analysis.envs.user.source_code import layers_of
from maml_analysis.envs.user.spaces import Spaces, as_array
from maml_analysis.envs.user.tasks import OwnTasks
from maml_analysis.envs.user.varied import VariedAttributes
from maml_analysis.errors import EnvironmentFault, InputError, RunWarning
from maml_analysis.scores import BY_RETURN, Score, Scores
from maml_analysis.user_code.calling import reporting_faults

_OLD_GYM = (
    "follows the old Gym interface. As in Gymnasium, reset(seed=None, options=None) must return "
    "(observation, info), and step (observation, reward, terminated, truncated, info)"
)
# What Python says when a wrapper, or this module, calls such an environment.
_SIGNS_OF_OLD_GYM = ("keyword argument 'seed'", "keyword argument 'options'", "(expected 5, got 4)")


class Rules(NamedTuple):
    """What all episodes of one family share."""

    tasks: OwnTasks | VariedAttributes
    spaces: Spaces
    scores: Scores


class UserSimulation(Simulation):
    """`envs` holds one instance for each episode, task by task."""

    def __init__(
        self,
        rules: Rules,
        envs: Sequence[Any],
        tasks: Sequence[Task],
        rngs: Sequence[np.random.Generator],
        horizon: int,
    ) -> None:
        shape, (source, spaces, scores) = (len(tasks), len(envs) // len(tasks)), rules
        super().__init__(*shape, horizon)
        self._name, self._source, self._spaces = source.owner, source, spaces
        for layer in () if spaces.is_unchecked else (k for env in envs for k in layers_of(env)):
            if isinstance(layer, TimeLimit):
                layer._max_episode_steps = max(layer._max_episode_steps, horizon)
        self._horizon = horizon
        # Before any step, since importing it also keeps MuJoCo from writing a log file.
        self._physics = "mujoco" in sys.modules and import_module("maml_analysis.envs.physics")
        self._places = [f"in the task {task.params!r:.300}" for task in tasks]
        self._envs = dict(zip(np.ndindex(shape), envs, strict=True))
        self._own_scores = [score for score in scores if score.name not in BY_RETURN.names]
        self.outcomes = {score.name: np.full(shape, np.nan) for score in self._own_scores}
        self.reports_success = self.expects_success = False
        first = [
            self._reset(env, task, tasks[task].params, int(rngs[task].integers(2**31)))
            for (task, _), env in self._envs.items()
        ]
        self.observations = np.array(first, dtype=spaces.observation_dtype).reshape(*shape, -1)

    def _reset(self, env: Any, task: int, params: Any, seed: int) -> np.ndarray:
        with self._calling(task):
            # Not every `reset` passes its seed on, and `set_task` may draw as well.
            seed_generators(env, seed)
            self._source.apply(env, from_plain(params))
            result = env.reset(seed=seed)
            self._source.check_applied(env, params)
        with self._checking(task):
            observation, _ = _parts(result, "reset", "observation", "info")
            return self._spaces.observation(observation)

    def step(self, time: int, actions: np.ndarray) -> None:
        for (task, episode), env in self._envs.items():
            if not self.running[task, episode]:
                continue
            with self._calling(task):
                result = env.step(self._spaces.action(actions[task, episode]))
            with self._checking(task):
                observation, reward, terminated, truncated, info = _parts(
                    result, "step", "observation", "reward", "terminated", "truncated", "info"
                )
                self.rewards[task, episode, time] = _number(reward, "reward")
                self.observations[task, episode] = self._spaces.observation(observation)
                self.running[task, episode] = not (terminated or truncated)
                self.truncated[task, episode] = truncated and not terminated
                success = (info or {}).get("success", (info or {}).get("is_success"))
                if success is not None:
                    self.reports_success = True
                    if "success" not in info and not self._spaces.is_unchecked:
                        self.successes[task, episode] = False  # Only its last value counts.
                    self.successes[task, episode, time] = _succeeded(success)
                if self._own_scores and (terminated or truncated or time + 1 == self._horizon):
                    for score in self._own_scores:
                        self.outcomes[score.name][task, episode] = _outcome(score, info or {})

    def check_physics(self) -> None:
        """MuJoCo answers an explosion by starting again, in mid-episode and without an error."""
        if physics := self._physics:
            for (task, _), env in self._envs.items():
                worlds, name = (
                    physics.worlds_in(layers_of(env)[-1]),
                    f"{self._name} {self._places[task]}",
                )
                physics.check_stable(worlds, name, ". Narrow its range, or shorten the time step")

    def finish(self) -> None:
        self.check_physics()
        if self.reports_success and not self.expects_success:
            cause = "reports success in some episodes only; put it into every step's info"
            warnings.warn(f"{self._name} {cause}", RunWarning, stacklevel=1)

    @contextmanager
    def _calling(self, task: int) -> Iterator[None]:
        try:
            with reporting_faults(self._name, self._places[task]):
                yield
        except EnvironmentFault as fault:
            if any(sign in str(fault.__cause__) for sign in _SIGNS_OF_OLD_GYM):
                raise InputError(f"{self._name} {_OLD_GYM}") from None
            raise

    @contextmanager
    def _checking(self, task: int) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError, AttributeError) as error:
            raise InputError(f"{self._name}: {error} {self._places[task]}") from None


def seed_generators(env: Any, seed: int) -> None:
    getattr(env, "unwrapped", env).np_random = np.random.default_rng(seed)
    env.observation_space.seed(seed + 1)
    env.action_space.seed(seed + 2)


def _parts(result: Any, method: str, *parts: str) -> tuple[Any, ...]:
    if not isinstance(result, tuple) or len(result) != len(parts):
        raise ValueError(f"{method} must return ({', '.join(parts)}), as in Gymnasium, but did not")
    return result


def _number(value: Any, name: str) -> float:
    array = as_array(value)
    if array.size != 1 or array.dtype.kind not in "fiub":
        raise ValueError(f"{name} is not one number ({value!r:.80})")
    if not math.isfinite(number := array.item()):
        raise ValueError(f"non-finite {name} ({number})")
    return number


def _succeeded(value: Any) -> bool:
    if (number := _number(value, "info['success']")) < 0 or number % 1:
        raise ValueError(f"info['success'] must be True or False, but is {number}")
    return bool(number)


def _outcome(score: Score, info: Any) -> float:
    name, (low, high) = f"info[{score.name!r}]", score.range
    if score.name not in info:
        raise ValueError(f"{name} is one of its scores, and is missing at an episode's last step")
    number = _number(info[score.name], name)
    if not low <= number <= high or (score.is_rate and number % 1):
        wanted = "True or False" if score.is_rate else f"from {low:g} to {high:g}"
        raise ValueError(f"{name} is declared to be {wanted}, but is {number}")
    return number
