"""Running an analysis, and storing its tables, their settings and their figures.

Each public function takes a run (or its folder) and the flags of its command as keywords. It
returns its main table; `run.table(name)` reads the others.
"""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from maml_analysis.analyses import adaptation as _adaptation
from maml_analysis.analyses import attribution as _attribution
from maml_analysis.analyses import between_runs as _between_runs
from maml_analysis.analyses import probe as _probe
from maml_analysis.analyses import rep_change as _rep_change
from maml_analysis.analyses import through_training as _through_training
from maml_analysis.analyses.continual import tables as _continual
from maml_analysis.analyses.continual.sequence import named_task
from maml_analysis.analyses.subject import Subject, Tables, open_subject
from maml_analysis.api.figures import draw_run_table
from maml_analysis.config.analyses import ANALYSES, AdaptationSettings
from maml_analysis.errors import InputError
from maml_analysis.learning.module import PolicyModule
from maml_analysis.store.run import Run, load_run
from maml_analysis.store.tables import Destination
from maml_analysis.workers import Progress, Workers

RunLike = Run | str | os.PathLike[str]

_COMPUTE: dict[str, Callable[[Subject[Any], Workers], Tables]] = {
    "adaptation": _adaptation.analyse,
    "rep_change": _rep_change.analyse,
    "attribution": _attribution.analyse,
    "continual": _continual.analyse,
    "through_training": _through_training.analyse,
    "between_runs": _between_runs.analyse,
    "probe": _probe.analyse,
}

_ONLY_FOR_SCORING = (
    *("n_tasks", "goals_per_class", "classes", "eval_episodes", "actions", "tag", "out"),
)


class Outcome(NamedTuple):
    tables: Tables
    files: list[Path]

    @property
    def main_table(self) -> pd.DataFrame:
        return next(iter(self.tables.values()))


def analyse(
    name: str, run: RunLike, settings: Mapping[str, Any], progress: Progress | None = None
) -> Outcome:
    subject = subject_for(name, run, settings)
    destination = destination_of(subject)
    destination.check_writable()
    with Workers(subject.settings.workers, progress) as workers:
        tables = _COMPUTE[name](subject, workers)
    tables = {key: table for key, table in tables.items() if len(table)}
    files = destination.store(name, tables, record_of(subject))
    for key, table in tables.items():
        files += draw_run_table(subject.run, key, table, destination)
    return Outcome(tables, files)


def subject_for(name: str, run: RunLike, settings: Mapping[str, Any]) -> Subject[Any]:
    given = {key: value for key, value in settings.items() if value is not None}
    return open_subject(load_run(run), ANALYSES[name].parse(given))


def destination_of(subject: Subject[Any]) -> Destination:
    """The test split at the last checkpoint gets the plain name."""
    suffix = "" if subject.split == "test" else f"_{subject.split}"
    if subject.settings.checkpoint not in (None, subject.run.checkpoints[-1]):
        suffix += f"_iter{subject.checkpoint}"
    if subject.settings.tag:
        suffix += f"_{subject.settings.tag}"
    return Destination(subject.settings.out or subject.run.path / "analysis", suffix)


def record_of(subject: Subject[Any]) -> dict[str, Any]:
    """The settings that decide an analysis's tables, as resolved."""
    record = subject.settings.model_dump(
        mode="json", exclude={"workers", "out"}, fallback=lambda f: getattr(f, "__name__", repr(f))
    )
    if record.get("step_scales"):
        del record["step_scale"]  # The sweep chooses it, and the table holds it.
    return dict(record) | {
        "checkpoint": subject.checkpoint,
        "split": subject.split,
        "env": subject.family.name,
        "max_path_length": subject.family.max_path_length,
        "adapt_steps": subject.steps,
        "adapt_batch_size": subject.adapt_episodes,
    }


def adaptation(run: RunLike, **settings: Any) -> pd.DataFrame:
    """Return and success of each task after 0..k inner steps, scored on fresh episodes."""
    return analyse("adaptation", run, settings).main_table


def rep_change(run: RunLike, **settings: Any) -> pd.DataFrame:
    """Each layer after each inner step against its earlier self, beside three controls."""
    return analyse("rep_change", run, settings).main_table


def attribution(run: RunLike, **settings: Any) -> pd.DataFrame:
    """Each layer's Shapley share of the gain of adapting. It also stores `freezing`."""
    return analyse("attribution", run, settings).main_table


def continual(run: RunLike, **settings: Any) -> pd.DataFrame:
    """Every task's score after each task of a sequence. It also stores `continual_metrics`."""
    return analyse("continual", run, settings).main_table


def through_training(run: RunLike, **settings: Any) -> pd.DataFrame:
    """Each checkpoint's layers against the first and previous. It also stores `training_gain`."""
    return analyse("through_training", run, settings).main_table


def between_runs(run: RunLike, other: RunLike | None = None, **settings: Any) -> pd.DataFrame:
    """Every layer of `run` against every layer of `other`."""
    return analyse("between_runs", run, settings | {"other": other}).main_table


def probe(run: RunLike, **settings: Any) -> pd.DataFrame:
    """How well a linear model reads the task from each adapted layer."""
    return analyse("probe", run, settings).main_table


def adapt_to(run: RunLike, task: Any, steps: int = 1, **settings: Any) -> PolicyModule:
    """The policy after `steps` inner steps on one task, as a `torch.nn.Module` with `act`.

    `task` is a `Task`, its parameters or the name of its class. Settings are `adaptation`'s.
    """
    if settings.get("step_scales"):
        raise InputError("adapt_to takes one step_scale; `adaptation` chooses among step_scales")
    subject = open_subject(
        load_run(run), AdaptationSettings.parse(settings | {"adapt_steps": steps})
    )
    subject.settings.warn_if_given(_ONLY_FOR_SCORING, "adapt_to")
    (group,) = subject.groups([named_task(subject, task)])
    with Workers(1):
        params = subject.adapted(group, group.start(subject.params))
    own = {name: value[0] for name, value in params.items()}
    return PolicyModule(subject.policy, own, subject.settings.seed)
