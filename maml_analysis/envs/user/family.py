"""A user's own Gymnasium environment, named as `file.py:callable` or `module:callable`."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from maml_analysis.envs.family import Episodes, Family, Simulation, Task
from maml_analysis.envs.user.instances import Instances, attribute_of
from maml_analysis.envs.user.plain_data import from_plain, leaves_of, numbers_in, to_plain
from maml_analysis.envs.user.simulation import UserSimulation, method_of, seed_generators
from maml_analysis.envs.user.spaces import Spaces
from maml_analysis.errors import InputError, RunWarning
from maml_analysis.seeding import generator
from maml_analysis.user_code.calling import reporting_faults, seeded_globals
from maml_analysis.user_code.loading import Code

_STATE_ADVICE = (
    "Results would then depend on the workers, and that state would not be saved. Set everything "
    "afresh in reset, and draw from self.np_random. To normalise observations, use --input-offset "
    "and --input-scale"
)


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
        self._instances = Instances(Code.named(self.name))
        self.code_digest = self._instances.code.digest
        (env,) = self._instances.first(1)
        self._spaces = Spaces.of(env, self.name)
        self.discrete = isinstance(self._spaces.actions, spaces.Discrete)
        limit = attribute_of(env, "_max_episode_steps")
        self.max_path_length = self.max_path_length or limit or 100
        self._check_tasks_repeat()
        self._check_episodes_repeat()

    def _check_tasks_repeat(self) -> None:
        draws = {
            repr([list(leaves_of(task.params)) for task in self.sample_tasks(2)]) for _ in range(6)
        }
        if len(draws) > 1:
            self._warn_of_chance("sample_tasks")

    def _check_episodes_repeat(self) -> None:
        """Play one episode on two new instances, and on the first again after another task."""
        first, second = self._instances.first(2)
        if attribute_of(first, "update_running_mean"):
            cause = "has a wrapper that keeps running statistics from episode to episode"
            raise InputError(f"{self.name} {cause}. {_STATE_ADVICE}")
        task, other = self.sample_tasks(2)
        new, twin = self._trial(first, task, 0), self._trial(second, task, 0)
        self._trial(first, other, 1)
        again = self._trial(first, task, 0)
        if not np.allclose(new, twin, rtol=1e-6, atol=1e-9):
            self._warn_of_chance("reset or step")
        elif not np.allclose(new, again, rtol=1e-6, atol=1e-9):
            cause = "keeps state that outlives reset: one task and seed gave two different episodes"
            raise InputError(f"{self.name} {cause}. {_STATE_ADVICE}")

    def _trial(self, env: Any, task: Task, seed: int) -> np.ndarray:
        """An idle episode's summed observations and its rewards. It notes a report of success."""
        idle = np.zeros((1, 1) if self.discrete else (1, 1, self.action_size), int)
        with seeded_globals(generator(seed)):
            trial = self._simulation([env], [task], [generator(seed)])
            seen = trial.observations.copy()
            for time in range(self.max_path_length):
                trial.step(time, idle)
                seen += trial.observations
                if not trial.running.any():
                    break
        self.has_success |= trial.reports_success
        return np.append(seen, trial.rewards)

    def _warn_of_chance(self, method: str) -> None:
        cause = f"{method} draws from neither self.np_random nor a global generator"
        warnings.warn(f"{self.name}: {cause}, so runs will not repeat", RunWarning, stacklevel=1)

    @property
    def state_size(self) -> int:
        return spaces.flatdim(self._spaces.observations)

    @property
    def action_size(self) -> int:
        return spaces.flatdim(self._spaces.actions)

    def _draw_tasks(self, n: int, rng: np.random.Generator, split: str) -> list[Task]:
        (env,) = self._instances.first(1)
        sample = method_of(env, self.name, "sample_tasks")
        seed_generators(env, int(rng.spawn(1)[0].integers(2**31)))
        getattr(env, "unwrapped", env).np_random = rng
        with seeded_globals(rng), reporting_faults(self.name, "in sample_tasks"):
            tasks = [self._instances.task(to_plain(task)) for task in sample(n)]
        if len(tasks) != n:
            raise InputError(f"{self.name}: sample_tasks({n}) gave {len(tasks)} tasks")
        return tasks

    def classes(self, split: str) -> tuple[str, ...]:
        return ("task",)

    def task_from(self, params: Any) -> Task:
        return self.adopt(Task("task", to_plain(params)))

    def adopt(self, task: Task) -> Task:
        return self._instances.adopt(task)

    def task_vector(self, task: Task) -> np.ndarray:
        return np.array(list(numbers_in(from_plain(task.params))), dtype=float)

    def start(
        self, tasks: Sequence[Task], episodes: int, rngs: Sequence[np.random.Generator]
    ) -> Simulation:
        envs = self._instances.first(len(tasks) * episodes)
        simulation = self._simulation(envs, list(map(self.adopt, tasks)), rngs)
        simulation.expects_success = self.has_success
        return simulation

    def _simulation(
        self, envs: Sequence[Any], tasks: Sequence[Task], rngs: Sequence[np.random.Generator]
    ) -> UserSimulation:
        return UserSimulation(self.name, self._spaces, envs, tasks, rngs, self.max_path_length)

    def _run(self, tasks: Sequence[Task], seeds: Sequence[int], *rest: Any) -> Episodes:
        with seeded_globals(generator(seeds[0], "globals")):
            return super()._run(tasks, seeds, *rest)
