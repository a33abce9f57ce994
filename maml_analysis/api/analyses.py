"""Running an analysis, and storing its tables, their settings and their figures.

Each public function takes a run (or its folder) and the flags of its command as keywords. It
returns its main table; `run.table(name)` reads the others.
"""

import os
from collections.abc import Mapping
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
from maml_analysis.analyses.subject import Subject, Tables, Work, open_subject
from maml_analysis.api.drawing import draw_run_table
from maml_analysis.api.records import check_destination, destination_of, provenance, settings_record
from maml_analysis.config.analyses import ANALYSES, AdaptationSettings
from maml_analysis.config.base import given_only
from maml_analysis.errors import InputError
from maml_analysis.learning.module import PolicyModule
from maml_analysis.store.run import Run, load_run
from maml_analysis.store.tables import Destination, StoredTable
from maml_analysis.workers import Progress, Workers
from maml_analysis.workers.isolation import isolated

RunLike = Run | str | os.PathLike[str]

_MODULES: dict[str, Any] = {
    "adaptation": _adaptation,
    "rep_change": _rep_change,
    "attribution": _attribution,
    "continual": _continual,
    "through_training": _through_training,
    "between_runs": _between_runs,
    "probe": _probe,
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


class Prepared(NamedTuple):
    work: Work
    place: Destination
    keep_because: str | None


def tables_of(name: str) -> tuple[str, ...]:
    return tuple(_MODULES[name].TABLES)


def prepare(name: str, subject: Subject[Any]) -> Prepared:
    """Everything that can be refused without an episode."""
    place = destination_of(name, subject)
    work = _MODULES[name].plan(subject)
    return Prepared(work, place, check_destination(name, tables_of(name), subject, place))


@isolated()
def analyse(
    name: str, run: RunLike, settings: Mapping[str, Any], progress: Progress | None = None
) -> Outcome:
    subject = subject_for(name, run, settings)
    work, place, keep_because = prepare(name, subject)
    with Workers(subject.settings.workers, progress) as workers:
        tables = _MODULES[name].analyse(subject, workers)
    tables = {key: table for key, table in tables.items() if len(table)}
    record = settings_record(subject) | dict(work.inputs) | provenance(subject, place)
    files = place.store(name, tables, record, keep_because)
    for key, table in tables.items():
        files += draw_run_table(subject.run, key, table, place, record)
    return Outcome(tables, files)


def subject_for(name: str, run: RunLike, settings: Mapping[str, Any]) -> Subject[Any]:
    return open_subject(load_run(run), ANALYSES[name].parse(given_only(settings)))


@isolated()
def current_tables(name: str, run: Run, settings: Mapping[str, Any]) -> list[StoredTable]:
    """The analysis's stored tables, if all are sound and are what it would make now."""
    subject = subject_for(name, run, settings)
    place = destination_of(name, subject)
    if not (stored := place.stored(name)) or len(stored) != len(stored[0].record["tables"]):
        return []
    try:
        work, rows = _MODULES[name].plan(subject), [table.read() for table in stored]
    except InputError:
        return []
    wanted = settings_record(subject) | dict(work.inputs)
    wanted["parameters"] = provenance(subject, place)["parameters"]
    is_current = all(t.record.get(k, v) == v for t in stored for k, v in wanted.items())
    is_whole = "task" not in rows[0] or rows[0]["task"].nunique() == work.tasks
    return stored if is_current and is_whole else []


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


@isolated()
def adapt_to(run: RunLike, task: Any, steps: int = 1, **settings: Any) -> PolicyModule:
    """The policy after `steps` inner steps on one task, as a `torch.nn.Module` with `act`.

    `task` is a `Task`, its parameters or the name of its class. Settings are `adaptation`'s.
    """
    if settings.get("step_scales"):
        raise InputError("adapt_to takes one step_scale; `adaptation` chooses among step_scales")
    if steps != 1 and settings.get("adapt_steps", steps) != steps:
        raise InputError("give steps or adapt_steps, not both")
    given = {"adapt_steps": steps} | given_only(settings)
    subject = open_subject(load_run(run), AdaptationSettings.parse(given))
    subject.settings.warn_if_given(_ONLY_FOR_SCORING, "adapt_to")
    (group,) = subject.groups([named_task(subject, task)])
    params = subject.adapted(group, group.start(subject.params))
    own = {name: value[0] for name, value in params.items()}
    return PolicyModule(subject.policy, own, subject.settings.seed)
