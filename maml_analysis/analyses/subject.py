"""The policy under study, and the steps that every analysis takes with it."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import Any, Generic, NamedTuple, TypeVar

import pandas as pd

from maml_analysis.config.analyses import AnalysisSettings
from maml_analysis.config.resolve import BANDIT_NAME
from maml_analysis.envs.family import Episodes, Family, Task
from maml_analysis.errors import RunWarning
from maml_analysis.learning.batch import Batch
from maml_analysis.learning.inner import Penalty, adapt
from maml_analysis.learning.memory import check_memory
from maml_analysis.learning.parameters import Params
from maml_analysis.learning.policy import Policy
from maml_analysis.learning.sampling import TaskGroup, group_tasks
from maml_analysis.seeding import derive_seed
from maml_analysis.store.checkpoints import checkpoint_path
from maml_analysis.store.run import Run, load_run, state_of, warn_of_changed_simulators
from maml_analysis.store.trust import family_for
from maml_analysis.user_code.loading import refuse_while_importing
from maml_analysis.workers import Workers

Options = TypeVar("Options", bound=AnalysisSettings, covariant=True)
Result = TypeVar("Result")
Row = dict[str, Any]
Tables = dict[str, pd.DataFrame]


class Step(NamedTuple):
    """One inner step: what it learned from, how strongly, and where it led."""

    batch: Batch
    scale: float
    params: Params


class Work(NamedTuple):
    """What an analysis is about to do."""

    tasks: int
    episodes: int
    inputs: Mapping[str, Any] = MappingProxyType({})
    """For the record: what else the result depends on."""


class Snapshot(NamedTuple):
    """A run at one of its checkpoints."""

    run: Run
    iteration: int
    params: Params
    checkpoints: Sequence[int]


Snapshots = Callable[[Run | Path, int | None], Snapshot]


def stored_snapshot(source: Run | Path, iteration: int | None) -> Snapshot:
    """By default the last that was saved, with a warning if that is not the run's last."""
    run = load_run(source)
    state, last = state_of(run, iteration), run.config.num_iterations
    if iteration is None and state.iteration < last:
        missing = f"{checkpoint_path(run.path, last)} is missing or not yet written"
        message = f"{missing}, so this is iteration {state.iteration} of {last}"
        warnings.warn(message, RunWarning, stacklevel=1)
    return Snapshot(run, state.iteration, state.params, run.checkpoints)


@dataclass(frozen=True)
class Subject(Generic[Options]):
    """A checkpoint, the family it is tested on, and the analysis's settings."""

    run: Run
    settings: Options
    family: Family
    policy: Policy
    params: Params
    checkpoint: int
    checkpoints: Sequence[int]
    snapshots: Snapshots
    """Opens other runs and checkpoints. A study's plan gives them as they will be."""

    @property
    def split(self) -> str:
        return self.settings.split or self.family.splits[-1]

    @property
    def steps(self) -> int:
        steps = self.settings.adapt_steps
        return self.policy.config.adapt_steps if steps is None else steps

    @property
    def full_rate_steps(self) -> int:
        """How many steps keep the whole rate under `halve_rate`: those that the run trained for."""
        return max(1, self.policy.config.training_steps)

    @property
    def adapt_episodes(self) -> int:
        config, bandit = self.policy.config, BANDIT_NAME.fullmatch(self.family.name)
        pulls = int(bandit[3]) if bandit and self.family.name != config.env else None
        return self.settings.adapt_batch_size or pulls or config.adapt_batch_size

    @property
    def episodes_to_adapt(self) -> int:
        return self.steps * self.adapt_episodes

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

    def groups(self, tasks: Sequence[Task], stream: str = "episodes") -> list[TaskGroup]:
        episodes = max(self.adapt_episodes, self.settings.eval_episodes)
        seed = derive_seed(self.settings.seed, stream)
        return group_tasks(self.policy, self.family, tasks, episodes, seed)

    def for_each_group(
        self, job: Callable[[Any, TaskGroup], Result], tasks: Sequence[Task], workers: Workers
    ) -> list[Result]:
        """Run `job(subject, group)` on the workers."""
        return workers.run([partial(job, self, group) for group in self.groups(tasks)])

    def explore(self, group: TaskGroup, params: Params, step: int, *stream: int | str) -> Batch:
        """The episodes that inner step number `step`, from 0, learns from."""
        return group.roll_out(params, self.adapt_episodes, "adapt", step, *stream).batch

    def adapting(
        self,
        group: TaskGroup,
        params: Params,
        *stream: int | str,
        groups: Sequence[str] | None = None,
        penalty: Penalty | None = None,
    ) -> Iterator[Step]:
        """Take the inner steps from `params`, each on new episodes. `penalty` skips the first."""
        for step in range(self.steps):
            batch = self.explore(group, params, step, *stream)
            is_halved = self.settings.halve_rate and step >= self.full_rate_steps
            scale = self.settings.step_scale * (0.5 if is_halved else 1.0)
            pull = penalty if step else None
            params = adapt(
                self.policy, params, batch, step_scale=scale, groups=groups, penalty=pull
            )
            yield Step(batch, scale, params)

    def adapted(self, group: TaskGroup, params: Params, **options: Any) -> Params:
        """The parameters after the last inner step."""
        for step in self.adapting(group, params, **options):
            params = step.params
        return params

    def score(self, group: TaskGroup, params: Params) -> Episodes:
        """Episodes that nothing adapts on. Their noise is the same for any parameters."""
        mean_actions = self.settings.actions == "mean"
        episodes = self.settings.eval_episodes
        return group.roll_out(params, episodes, "score", mean_actions=mean_actions).episodes

    def table(self, parts: Iterable[Iterable[Row]]) -> pd.DataFrame:
        rows = pd.DataFrame([row for part in parts for row in part])
        return rows.assign(split=self.split, checkpoint=self.checkpoint)


def open_subject(
    source: Run | Path, settings: AnalysisSettings, snapshots: Snapshots = stored_snapshot
) -> Subject[Any]:
    refuse_while_importing()
    run, iteration, params, checkpoints = snapshots(source, settings.checkpoint)
    family = family_for(run, settings.env, settings.family_overrides())
    policy = Policy.for_family(run.config, family)
    policy.check_fit(params, run.path, family.name)
    warn_of_changed_simulators(run)
    subject = Subject(run, settings, family, policy, params, iteration, checkpoints, snapshots)
    episodes = max(subject.adapt_episodes, settings.eval_episodes)
    flags = "--eval-episodes, --adapt-batch-size, --adapt-steps or --max-path-length"
    check_memory(policy, family, episodes, 1, max(subject.steps, 1), flags)
    return subject


def task_rows(group: TaskGroup, values: Mapping[str, Any], **constants: Any) -> list[Row]:
    """One row for each task of the group, from arrays [task]."""
    return [
        {"task": group.first + index, "task_class": task.name, **constants}
        | {name: float(column[index]) for name, column in values.items()}
        for index, task in enumerate(group.tasks)
    ]


def scores_of(episodes: Episodes) -> dict[str, Any]:
    return {"return": episodes.mean_return(), "success": episodes.success_rate()}
