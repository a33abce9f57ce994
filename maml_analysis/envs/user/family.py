"""Any Gymnasium environment as a task family: a user's own, or a registered one."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from maml_analysis.envs.abilities import UsersOwn
from maml_analysis.envs.episodes import Episodes, Simulation
from maml_analysis.envs.family import Family, Image
from maml_analysis.envs.tasks import Task
from maml_analysis.envs.user.instances import Instances, Recipe, attribute_of
from maml_analysis.envs.user.plain_data import from_plain, leaves_of, numbers_in, to_plain
from maml_analysis.envs.user.scores import declared_scores
from maml_analysis.envs.user.simulation import UserSimulation, seed_generators
from maml_analysis.envs.user.spaces import Spaces
from maml_analysis.envs.user.tasks import OwnTasks, Ranges, VariedAttributes
from maml_analysis.errors import InputError, RunWarning
from maml_analysis.seeding import generator
from maml_analysis.user_code.calling import reporting_faults, seeded_globals
from maml_analysis.user_code.identity import local_classes

_STATE_ADVICE = (
    "Results would then depend on the workers, and that state would not be saved. Set everything "
    "afresh in reset, and draw from self.np_random. Observations are scaled for you (--inputs), "
    "or by --input-offset and --input-scale"
)


@dataclass(kw_only=True)
class UserFamily(Family, UsersOwn):
    """Each episode of a job gets its own instance. docs/own-environment.md has the contract."""

    max_path_length: int = 0
    """Zero stands for the environment's own time limit, or 100 without one."""
    env_kwargs: Mapping[str, Any] | None = None
    vary: Ranges | None = None
    test_vary: Ranges | None = None

    episodes_per_job = 1

    def __post_init__(self) -> None:
        if self.reveal_task and not self.vary:
            raise InputError(f"an oracle needs to know what a task means; {self.name}'s are opaque")
        if extra := set(self.test_vary or ()) - set(self.vary or ()):
            raise InputError(
                f"--test-vary names {min(extra)}, so --vary must give its training range"
            )
        self._instances = Instances(Recipe.of(self.name, self.env_kwargs or {}))
        self.name = str(self.name)
        self.code_digest = self._instances.recipe.digest
        self._tasks = (
            VariedAttributes(self.name, self.vary, self.test_vary or {})
            if self.vary
            else OwnTasks(self.name)
        )
        (env,) = self._instances.first(1)
        self._tasks.check(env)
        self._spaces = Spaces.of(env, self.name)
        self.scores = declared_scores(attribute_of(env, "scores"), self.name)
        self.discrete = not isinstance(self._spaces.actions, spaces.Box)
        self.action_options = self._spaces.action_options
        limit = attribute_of(env, "_max_episode_steps")
        self.max_path_length = self.max_path_length or limit or 100
        self._repeats, self._trial_length = True, self.max_path_length
        self._check_tasks_repeat()
        self._check_episodes_repeat()
        if not self.reports(self.scores.main):
            raise InputError(f"{self.name} is scored by success, and puts none into its info")
        if self.vary and self._repeats:
            self._check_each_attribute_matters(self.vary)

    @property
    def state_size(self) -> int:
        return spaces.flatdim(self._spaces.observations)

    @property
    def action_size(self) -> int:
        return sum(self.action_options or [spaces.flatdim(self._spaces.actions)])

    @property
    def observation_shape(self) -> tuple[int, ...]:
        return super().observation_shape if self.reveal_task else self._spaces.observation_shape

    @property
    def observation_dtype(self) -> type:
        return np.float64 if self.reveal_task else self._spaces.observation_dtype

    @property
    def image(self) -> Image | None:
        return None if self.reveal_task else self._spaces.image

    @property
    def action_box(self) -> tuple[np.ndarray, np.ndarray] | None:
        box = self._spaces.actions
        return (box.low.ravel(), box.high.ravel()) if isinstance(box, spaces.Box) else None

    @property
    def own_preset(self) -> str:
        if self.image:
            return "image"
        return "own-discrete" if self.discrete else "own"

    def portable_name(self) -> str | None:
        return self._instances.recipe.as_reference()

    def flattener(self) -> Callable[[Any], Any]:
        return self._spaces.flattened_for_policy

    def _check_tasks_repeat(self) -> None:
        draws = {
            repr([list(leaves_of(task.params)) for task in self.sample_tasks(2)]) for _ in range(6)
        }
        if len(draws) > 1:
            self._warn_of_chance("sample_tasks")
        ours, theirs = (
            local_classes(self._drawn(e, 2, generator(0), "train"))
            for e in self._instances.first(2)
        )
        if ours != theirs:
            cause = f"each instance has its own class {min(c.__name__ for c in ours | theirs)}"
            raise InputError(
                f"{self.name}: {cause}, so tasks would not match. Define it at the top level"
            )

    def _check_episodes_repeat(self) -> None:
        """Play one idle episode on two new instances, and on the first again after another task."""
        first, second = self._instances.first(2)
        if attribute_of(first, "update_running_mean"):
            cause = "has a wrapper that keeps running statistics from episode to episode"
            raise InputError(f"{self.name} {cause}. {_STATE_ADVICE}")
        self._probe, other = self.sample_tasks(2)
        self._expected = self._trial(first, self._probe, 0)
        if not _alike(self._expected, self._trial(second, self._probe, 0)):
            self._warn_of_chance("reset or step")
            self._repeats = False
        self._trial(first, other, 1)
        self._check_nothing_outlives_reset(first)

    def _check_nothing_outlives_reset(self, env: Any) -> None:
        if self._repeats and not _alike(self._expected, self._trial(env, self._probe, 0)):
            cause = "keeps state that outlives reset: one task and seed gave two different episodes"
            raise InputError(f"{self.name} {cause}. {_STATE_ADVICE}")

    def _check_each_attribute_matters(self, ranges: Ranges) -> None:
        """One that was only read when the environment was made would leave all tasks the same."""
        (env,), lows = self._instances.first(1), {name: low for name, (low, _) in ranges.items()}
        lowest = self._trial(env, self.task_from(lows), 0, idle=False)
        for name, (low, high) in ranges.items():
            varied = self._trial(env, self.task_from(lows | {name: high}), 0, idle=False)
            if high > low and np.array_equal(varied, lowest):
                cause = f"{name} changed nothing in a trial episode of {self.name}"
                warnings.warn(f"{cause}. Check that step reads it", RunWarning, stacklevel=1)

    def _trial(self, env: Any, task: Task, seed: int, idle: bool = True) -> np.ndarray:
        """An episode's summed observations and its rewards. It notes a report of success."""
        rng, shape = generator(seed), (self._trial_length, 1, 1, *self.action_shape)
        options = self.action_options or self.action_size
        actions = rng.integers(options, size=shape) if self.discrete else rng.normal(size=shape)
        actions[:] = 0 if idle else actions
        with seeded_globals(generator(seed)):
            trial = self._simulation([env], [task], [generator(seed)], self._trial_length)
            seen = trial.observations.astype(float)
            for time in range(self._trial_length):
                trial.step(time, actions[time])
                seen += trial.observations
                if not trial.running.any():
                    break
        self.has_success |= trial.reports_success
        return np.append(seen, trial.rewards)

    def _warn_of_chance(self, method: str) -> None:
        cause = f"{method} draws from neither self.np_random nor a global generator"
        warnings.warn(f"{self.name}: {cause}, so runs will not repeat", RunWarning, stacklevel=1)

    def _draw_tasks(self, n: int, rng: np.random.Generator, split: str) -> list[Task]:
        drawn = self._drawn(self._instances.first(1)[0], n, rng, split)
        return [self._instances.task(to_plain(task)) for task in drawn]

    def _drawn(self, env: Any, n: int, rng: np.random.Generator, split: str) -> Sequence[Any]:
        seed_generators(env, int(rng.spawn(1)[0].integers(2**31)))
        getattr(env, "unwrapped", env).np_random = rng
        with seeded_globals(rng), reporting_faults(self.name, "in sample_tasks"):
            drawn = self._tasks.draw(env, n, rng, split)
        if len(drawn) != n:
            raise InputError(f"{self.name}: sample_tasks({n}) gave {len(drawn)} tasks")
        return drawn

    def classes(self, split: str) -> tuple[str, ...]:
        return ("task",)

    def task_from(self, params: Any) -> Task:
        """With `vary`, a list of the attributes' values, or a mapping from their names."""
        if self.vary:
            is_named = isinstance(params, Mapping) and params.keys() == self.vary.keys()
            values = [params[name] for name in self.vary] if is_named else params
            return self._instances.task(self.task_vector(Task("task", values)).tolist())
        return self.adopt(Task("task", to_plain(params)))

    def adopt(self, task: Task) -> Task:
        return self._instances.adopt(task)

    def task_vector(self, task: Task) -> np.ndarray:
        return np.array(list(numbers_in(from_plain(task.params))), dtype=float)

    def start(
        self, tasks: Sequence[Task], episodes: int, rngs: Sequence[np.random.Generator]
    ) -> Simulation:
        envs = self._instances.first(len(tasks) * episodes)
        simulation = self._simulation(
            envs, list(map(self.adopt, tasks)), rngs, self.max_path_length
        )
        simulation.expects_success = self.has_success
        return simulation

    def first_observations(self, tasks: Sequence[Task]) -> np.ndarray:
        with seeded_globals(generator(0)):
            return super().first_observations(tasks)

    def _simulation(
        self,
        envs: Sequence[Any],
        tasks: Sequence[Task],
        rngs: Sequence[np.random.Generator],
        steps: int,
    ) -> UserSimulation:
        return UserSimulation(self._tasks, self._spaces, envs, tasks, rngs, steps, self.scores)

    def _run(self, tasks: Sequence[Task], seeds: Sequence[int], *rest: Any) -> Episodes:
        with seeded_globals(generator(seeds[0], "globals")):
            episodes = super()._run(tasks, seeds, *rest)
        # Some state shows only after real actions or many resets, so the trial is played again
        # after 1, 2, 4, ... rollouts.
        self._instances.rollouts += 1
        if self._instances.rollouts.bit_count() == 1:
            self._check_nothing_outlives_reset(self._instances.first(1)[0])
        return episodes


def _alike(first: np.ndarray, second: np.ndarray) -> bool:
    return bool(np.allclose(first, second, rtol=1e-6, atol=1e-9))
