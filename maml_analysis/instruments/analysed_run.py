"""The learner under study, and the steps that every analysis takes with it.

An analysis asks it for `support`, `scores`, `probe_inputs` and `controls`, whatever it learns from.
Anything more, the analysis declares among its `needs`.
"""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np
import pandas as pd

from maml_analysis.assembly import make_policy
from maml_analysis.config.analyses import AnalysisSettings, OverTrainingSettings
from maml_analysis.config.training import TrainConfig
from maml_analysis.envs.family import Family
from maml_analysis.envs.tasks import Task
from maml_analysis.errors import InputError, RunWarning
from maml_analysis.learning.batch import Batch, Support
from maml_analysis.learning.groups import group_tasks
from maml_analysis.learning.method import Method
from maml_analysis.learning.parameters import Params
from maml_analysis.learning.policy import Policy
from maml_analysis.learning.sampling import TaskGroup
from maml_analysis.scores import Scores
from maml_analysis.seeding import derive_seed
from maml_analysis.store.checkpoints import checkpoint_path
from maml_analysis.store.keys import run_key
from maml_analysis.store.run import RunFolder, open_run, state_of
from maml_analysis.store.trust import named_again, restore_constants, untrusted_code
from maml_analysis.user_code.reference import names_code
from maml_analysis.workers.pool import Workers

Options = TypeVar("Options", bound=AnalysisSettings, covariant=True)
Result = TypeVar("Result")
Row = dict[str, Any]
Tables = dict[str, pd.DataFrame]


class Step(NamedTuple):
    """One inner step: what it learned from, how strongly, and where it led."""

    batch: Support
    scale: float
    params: Params


class Control(NamedTuple):
    """For each inner step, where adapting leads if its experience says nothing of the task."""

    from_start: Sequence[Params]
    from_previous: Sequence[Params]
    """If the steps before it were real."""


class Snapshot(NamedTuple):
    """A run at one of its checkpoints."""

    run: RunFolder
    iteration: int
    params: Params
    checkpoints: Sequence[int]

    @property
    def key(self) -> str:
        return run_key(self.run.record)


Snapshots = Callable[[RunFolder | Path, int | None], Snapshot]


def stored_snapshot(source: RunFolder | Path, iteration: int | None) -> Snapshot:
    """By default the last that was saved, with a warning if that is not the run's last."""
    run = open_run(source)
    state, last = state_of(run, iteration), run.config.num_iterations
    if iteration is None and run.until is None and state.iteration < last:
        missing = f"{checkpoint_path(run.path, last)} is missing or not yet written"
        message = f"{missing}, so this is iteration {state.iteration} of {last}"
        warnings.warn(message, RunWarning, stacklevel=1)
    return Snapshot(run, state.iteration, state.params, run.checkpoints)


@dataclass(frozen=True)
class AnalysedRun(ABC, Generic[Options]):
    """A checkpoint, the family it is tested on, and the analysis's settings."""

    run: RunFolder
    settings: Options
    config: TrainConfig
    """The run's, with its code as the user named it."""
    family: Family
    method: Method
    params: Params
    checkpoint: int
    checkpoints: Sequence[int]
    snapshots: Snapshots
    """Opens other runs and checkpoints. A study's plan gives them as they will be."""

    offers: ClassVar[frozenset[str]] = frozenset()
    """Those of the analyses' needs that this kind of learner meets."""

    @abstractmethod
    def support(self, group: TaskGroup, params: Params, step: int, *stream: int | str) -> Batch:
        """The experience that inner step number `step`, from 0, learns from."""

    @abstractmethod
    def scores(self, group: TaskGroup, params: Params) -> dict[str, np.ndarray]:
        """[task] for each declared score, and then for anything that describes the scoring.

        They are from experience that nothing adapts on, with the same noise for any parameters.
        """

    @abstractmethod
    def probe_inputs(self, group: TaskGroup, params: Params | None) -> list[np.ndarray]:
        """For each task, the inputs [sample, :] that these parameters meet when they are scored.

        Without parameters, they are inputs that no learner has chosen: the same for every run.
        """

    @abstractmethod
    def controls(
        self, group: TaskGroup, start: Params, steps: Sequence[Step]
    ) -> dict[str, Control]:
        """By name, with the main one first."""

    @property
    def declared(self) -> Scores:
        return self.family.scores.choosing(self.settings.score)

    @property
    def policy(self) -> Policy:
        return self.method.policy

    @property
    def folder(self) -> Path:
        """Where results go."""
        return self.settings.out or self.run.path / "analysis"

    @property
    def split(self) -> str:
        return self.settings.split or self.family.usual_split

    @property
    def iterations(self) -> list[int]:
        """Those that are analysed, each on the same tasks and noise."""
        if not isinstance(self.settings, OverTrainingSettings):
            return [self.checkpoint]
        return self.settings.iterations([k for k in self.checkpoints if k <= self.checkpoint])

    def at(self, iteration: int) -> Self:
        if iteration == self.checkpoint:
            return self
        return replace(self, checkpoint=iteration, params=self.params_at(iteration))

    @property
    def steps(self) -> int:
        steps = self.settings.adapt_steps
        return self.config.adapt_steps if steps is None else steps

    @property
    def full_rate_steps(self) -> int:
        """How many steps keep the whole rate under `halve_rate`: those that the run trained for."""
        return max(1, self.config.training_steps)

    @property
    def adapt_episodes(self) -> int:
        own = self.family.own_batch_size if self.family.name != self.config.env else None
        return self.settings.adapt_batch_size or own or self.config.adapt_batch_size

    @property
    def episodes_at_once(self) -> int:
        """The most of one task that are played side by side."""
        return max(self.adapt_episodes, self.settings.eval_episodes)

    @property
    def episodes_per_step(self) -> float:
        """What an inner step costs, in whole episodes: its own may be cut short."""
        short = self.family.cut_short(self.method.adapt_path_length)
        return self.adapt_episodes * short.max_path_length / self.family.max_path_length

    @property
    def episodes_to_adapt(self) -> float:
        return self.steps * self.episodes_per_step

    @property
    def classes(self) -> Sequence[str]:
        return self.settings.classes or self.family.classes(self.split)

    def draw_tasks(self, default: int = 20, fewest_per_class: int = 2) -> list[Task]:
        """The tasks that the settings ask for. In a slow family the default is halved, but each
        class keeps two: an interval needs the spread within classes."""
        classes = len(self.classes)
        if self.family.costly:
            default = classes * max(fewest_per_class, default // 2 // classes)
        return self.requested_tasks(default)

    def requested_tasks(self, default: int) -> list[Task]:
        """As many tasks as the settings ask for, or else `default`."""
        settings = self.settings
        n = settings.n_tasks or len(self.classes) * (settings.goals_per_class or 0) or default
        seed = derive_seed(settings.seed, "analysis")
        return self.family.sample_tasks(n, seed, self.split, settings.classes)

    def with_settings(self, **changes: object) -> Self:
        return replace(self, settings=self.settings.model_copy(update=changes))

    def for_tuning(self, split: str = "train") -> Self:
        """On tasks of this split, drawn independently of those that are reported."""
        seed = derive_seed(self.settings.seed, "tuning")
        classes = self.settings.classes if self.split == split else None
        return self.with_settings(split=split, classes=classes, seed=seed)

    def groups(self, tasks: Sequence[Task], stream: str = "episodes") -> list[TaskGroup]:
        seed = derive_seed(self.settings.seed, stream)
        return group_tasks(self.method, self.family, tasks, self.episodes_at_once, seed)

    def for_each_group(
        self, job: Callable[[Any, TaskGroup], Result], tasks: Sequence[Task], workers: Workers
    ) -> list[Result]:
        """Run `job(analysed, group)` on the workers."""
        return workers.run([partial(job, self, group) for group in self.groups(tasks)])

    def scale_of(self, step: int) -> float:
        """What inner step number `step`, from 0, is multiplied by."""
        is_halved = self.settings.halve_rate and step >= self.full_rate_steps
        return self.settings.step_scale * (0.5 if is_halved else 1.0)

    def adapting(
        self,
        group: TaskGroup,
        params: Params,
        *stream: int | str,
        groups: Sequence[str] | None = None,
    ) -> Iterator[Step]:
        """Take the inner steps from `params`, each on new episodes."""
        for step in range(self.steps):
            batch, scale = self._gathered(group, params, step, stream, groups), self.scale_of(step)
            params = self.method.adapt(params, batch, step_scale=scale, groups=groups)
            yield Step(batch, scale, params)

    def _gathered(
        self,
        group: TaskGroup,
        params: Params,
        step: int,
        stream: Sequence[int | str],
        groups: Sequence[str] | None,
    ) -> Support:
        """What that step learns from. Only a search's depends on the `groups` that adapt."""
        return self.support(group, params, step, *stream)

    def adapted(self, group: TaskGroup, params: Params, **options: Any) -> Params:
        """The parameters after the last inner step."""
        for step in self.adapting(group, params, **options):
            params = step.params
        return params

    def first_step(self, group: TaskGroup, start: Params) -> Callable[[float], Params]:
        """From a scale to the parameters after one inner step of that size."""
        batch = self.support(group, start, 0)
        return lambda scale: self.method.adapt(start, batch, step_scale=scale)

    def episodes_for_scales(self, count: int) -> float:
        """What `first_step` costs for so many scales, in whole episodes."""
        return self.episodes_per_step

    def params_at(self, iteration: int) -> Params:
        return self.snapshots(self.run, iteration).params

    def other_policy(self, other: Snapshot, network: str | None) -> Policy:
        """Another run's, on this family. If both have one network, it need be named only once."""
        is_shared = other.run.config.network == self.config.network
        named = (
            network
            or other.run.named.get("network")
            or (self.config.network if is_shared else None)
        )
        if named is None and names_code(other.run.config.network):
            raise untrusted_code(other.run.path, {"other_network": other.run.config.network})
        if other.run.config.has_memory != self.config.has_memory:
            cause = "reads whole episodes, and one without reads states"
            raise InputError(f"a policy with memory {cause}, so they have no inputs in common")
        policy = make_policy(named_again(other.run, ["network"], {"network": named}), self.family)
        policy.check_params(other.params, other.run.path, self.family.name)
        restore_constants(other.run, policy)
        return policy

    def table(self, parts: Iterable[Iterable[Row]]) -> pd.DataFrame:
        rows = pd.DataFrame([row for part in parts for row in part])
        return rows.assign(split=self.split, checkpoint=self.checkpoint)


def task_rows(group: TaskGroup, values: Mapping[str, Any], **constants: Any) -> list[Row]:
    """One row for each task of the group, from arrays [task]."""
    return [
        {"task": group.first + index, "task_class": task.name, **constants}
        | {name: float(column[index]) for name, column in values.items()}
        for index, task in enumerate(group.tasks)
    ]
