"""Any Gymnasium environment as a task family: a user's own, or a registered one."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from gymnasium import spaces

from maml_analysis.config.family import UNCHECKED
from maml_analysis.envs.abilities import Trial, UsersOwn
from maml_analysis.envs.episodes import Simulation
from maml_analysis.envs.family import Family
from maml_analysis.envs.images import Image
from maml_analysis.envs.tasks import Task
from maml_analysis.envs.user.instances import Instances, Recipe, attribute_of
from maml_analysis.envs.user.plain_data import from_plain, numbers_in, to_plain
from maml_analysis.envs.user.player import Player
from maml_analysis.envs.user.scores import declared_scores
from maml_analysis.envs.user.simulation import Rules, UserSimulation, seed_generators
from maml_analysis.envs.user.spaces import Spaces
from maml_analysis.envs.user.tasks import OwnTasks
from maml_analysis.envs.user.trial import (
    USUAL_LENGTH,
    check_repeats,
    episode_length,
    marks_of,
    this_machine,
    tried,
    whole_numbers,
)
from maml_analysis.envs.user.varied import Ranges, VariedAttributes
from maml_analysis.errors import InputError
from maml_analysis.seeding import generator
from maml_analysis.user_code.calling import reporting_faults, seeded_globals
from maml_analysis.user_code.identity import local_classes

_WATCHED_STEPS = 100


@dataclass(kw_only=True)
class UserFamily(Family, UsersOwn):
    """Each episode of a job gets its own instance. docs/own-environment.md has the contract."""

    max_path_length: int = 0
    """Zero stands for the environment's own."""
    conventions: str | None = None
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
        (env,), is_unchecked = self._instances.first(1), self.conventions == UNCHECKED
        source: OwnTasks | VariedAttributes = OwnTasks(self.name)
        if self.vary:
            source = VariedAttributes(self.name, self.vary, self.test_vary or {})
            source = source if is_unchecked else source.made_consistent(self._instances)
        source.check(env)
        self._spaces = replace(Spaces.of(env, self.name), is_unchecked=is_unchecked)
        self.scores = declared_scores(attribute_of(env, "scores"), self.name)
        self.discrete = not isinstance(self._spaces.actions, spaces.Box)
        self.action_options = self._spaces.action_options
        self._rules = Rules(source, self._spaces, self.scores)
        self._limit = attribute_of(env, "_max_episode_steps")

    @property
    def _player(self) -> Player:
        return Player(self._instances, self._rules)

    def _draw_two(self, seed: int, split: str) -> list[Task]:
        return self.sample_tasks(2, seed, split)

    def try_out(self) -> None:
        self._check_classes_are_shared()
        given = self.max_path_length
        self.max_path_length, doubts = given or self._limit or USUAL_LENGTH, list[str]()
        if isinstance(source := self._rules.tasks, VariedAttributes):
            self._keep_whole(whole_numbers(self._player, source, self.max_path_length))
        if not self._spaces.is_unchecked and (given or not self._limit):
            tasks = [self.sample_tasks(2, seed)[0] for seed in range(3)]
            self.max_path_length, doubts = episode_length(self._player, tasks, given)
        self.recall(tried(self._player, self._draw_two, self.max_path_length, doubts))
        if not self.reports(self.scores.main):
            raise InputError(f"{self.name} is scored by success, and puts none into its info")

    def recall(self, trial: Trial | None) -> None:
        self.max_path_length = self.max_path_length or self._limit or USUAL_LENGTH
        if trial is None:
            tasks = enumerate(self.sample_tasks(2))
            played = (self._player.play(task, self.max_path_length, seed) for seed, task in tasks)
            self.has_success = any(each.reports_success for each in played)
        else:
            self.trial, self.has_success = trial, trial.reports_success
            self._keep_whole(frozenset(trial.whole))

    def _keep_whole(self, names: frozenset[str]) -> None:
        if isinstance(source := self._rules.tasks, VariedAttributes):
            self._rules = self._rules._replace(tasks=replace(source, whole=source.whole & names))

    def has_changed(self) -> bool:
        if not (self.trial and self.trial.marks):
            return False
        marks = marks_of(self._player, self._draw_two, self.trial.steps, episodes=1)
        now = self.trial._replace(marks=tuple(marks), machine=this_machine())
        return self.trial.differs_from(now)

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

    def _check_classes_are_shared(self) -> None:
        ours, theirs = (
            local_classes(self._drawn(e, 2, generator(0), "train"))
            for e in self._instances.first(2)
        )
        if ours != theirs:
            cause = f"each instance has its own class {min(c.__name__ for c in ours | theirs)}"
            raise InputError(
                f"{self.name}: {cause}, so tasks would not match. Define it at the top level"
            )

    def _draw_tasks(self, n: int, rng: np.random.Generator, split: str) -> list[Task]:
        drawn = self._drawn(self._instances.first(1)[0], n, rng, split)
        return [self._instances.task(to_plain(task)) for task in drawn]

    def _drawn(self, env: Any, n: int, rng: np.random.Generator, split: str) -> Sequence[Any]:
        seed_generators(env, int(rng.spawn(1)[0].integers(2**31)))
        getattr(env, "unwrapped", env).np_random = rng
        with seeded_globals(rng), reporting_faults(self.name, "in sample_tasks"):
            drawn = self._rules.tasks.draw(env, n, rng, split)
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
        tasks = list(map(self.adopt, tasks))
        envs = [
            self._player.instance(tasks[n // episodes], n) for n in range(len(tasks) * episodes)
        ]
        simulation = UserSimulation(self._rules, envs, tasks, rngs, self.max_path_length)
        simulation.expects_success = self.has_success
        return simulation

    def first_observations(self, tasks: Sequence[Task]) -> np.ndarray:
        with seeded_globals(generator(0)):
            return super().first_observations(tasks)

    @contextmanager
    def _playing(self, tasks: Sequence[Task], seeds: Sequence[int]) -> Iterator[None]:
        # Some state shows only after many episodes, so a short one is played again after 1, 2, 4,
        # ... rollouts.
        own, is_watched = self._instances, bool(self.trial and self.trial.repeats)
        if is_watched and not own.rollouts:
            task, steps = self.adopt(tasks[0]), min(self.max_path_length, _WATCHED_STEPS)
            own.first_episode = task.params, steps, self._player.play(task, steps)
        with seeded_globals(generator(seeds[0], "globals")):
            yield
        own.rollouts += 1
        if own.first_episode and own.rollouts.bit_count() == 1:
            params, steps, first = own.first_episode
            check_repeats(self.name, first, self._player.play(own.task(params), steps))
