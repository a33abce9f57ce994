"""A study from start to end, for the command and for Python alike."""

import os
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from maml_analysis.api.keywords import with_settings
from maml_analysis.config.commands import StudyExecution, StudyPlace
from maml_analysis.errors import InputError, RunWarning, StudyError
from maml_analysis.store import migrate
from maml_analysis.store.files import Content, locked, safe_name
from maml_analysis.store.keys import result_key, run_key
from maml_analysis.store.replacing import EARLIER, free_name
from maml_analysis.store.run import open_run, results_by_key, whole_metrics
from maml_analysis.store.study_folder import REPORT, StudyFolder
from maml_analysis.study.checks import dropped_results
from maml_analysis.study.drawings import study_drawings
from maml_analysis.study.execute import Finished, execute, pending
from maml_analysis.study.inventory import (
    HeldResult,
    Inventory,
    renamed,
    training_record,
    weights_digest,
)
from maml_analysis.study.origin import Origin
from maml_analysis.study.plan import plan
from maml_analysis.study.planned_run import PlannedRun, sound_result
from maml_analysis.study.pooling import Member, Result, pool
from maml_analysis.study.results import Study
from maml_analysis.study.spec import STUDY_FILE, Source, StudySpec, read_study, study_file
from maml_analysis.user_code.loading import refuse_while_importing, running_no_code
from maml_analysis.workers.cluster import connect


@dataclass(frozen=True)
class PlannedStudy:
    spec: StudySpec
    out: Path
    execution: StudyExecution
    origin: Origin
    to_keep: Mapping[Path, Content]
    stored: Inventory
    runs: list[PlannedRun]

    def run(
        self, observe: Callable[[PlannedRun, Finished], None]
    ) -> tuple[Path | None, dict[str, str]]:
        """The report, or None if the earlier one was kept; and the failures."""
        failures, waiting = {}, pending(self.runs)
        with locked(self.out):
            if self.stored.folder.refresh():
                raise InputError(f"another process has just written to {self.out}. Run this again")
            self.origin.keep(self.to_keep)
            for run in (run for run in waiting if run.displaces):
                _set_aside(run, self.origin.out)
            for run, finished in execute(waiting, self.execution.workers, self.execution.scheduler):
                observe(run, finished)
                if finished.failure:
                    failures[run.title] = finished.failure
            return self._report(failures), failures

    def _report(self, failures: dict[str, str]) -> Path | None:
        """None if failures would leave less than the folder holds. It adds any that it finds."""
        members = []
        for run in self.runs:
            member = _member(run, self.stored)
            made = [record["analysis"] for record, _ in member.results] if member else []
            if not member or len(made) - made.count("training") < len(run.analyses):
                cause = "its code or its files changed while the study ran. Run the study again"
                twins = (
                    failures.get(each.title) for each in self.runs if each.folder == run.folder
                )
                failures.setdefault(run.title, next(filter(None, twins), cause))
            members += [member] if member else []
        failed = {run.title: run for run in self.runs if run.title in failures}
        keys = {run_key(run.record) for run in failed.values()}
        dropped = dropped_results(self.runs, self.stored)
        if any(result.run.key in keys for result in dropped):
            return None
        manifest, tables = pool(self.spec.name, members)
        manifest["failures"] = [
            {"run": title, "env": run.config.env, "cause": _without_folders(failures[title])}
            for title, run in failed.items()
        ]
        manifest |= {"figures": self.spec.figures} if self.spec.figures else {}
        if chosen := {run.config.env: dict(run.chosen) for run in self.runs if run.chosen}:
            manifest["chosen_scores"] = chosen
        folder = self.stored.folder
        reason = (
            None if all(map(_is_in_its_run, dropped)) else "has rows that their runs do not keep"
        )
        folder.replace(manifest, tables, study_drawings(folder.path, manifest, tables), reason)
        return self.out / REPORT


def _without_folders(cause: str) -> str:
    """A traceback's paths are this machine's, and the study's folder may be sent on."""
    return re.sub(r'(?<=File ")[^"]*[/\\]|(?<![\w./])/([^\s"\'/]+/)+', "", cause)


def _is_in_its_run(result: HeldResult) -> bool:
    if result.record["analysis"] == "training":
        return True  # The plan has checked it.
    own = results_by_key(open_run(result.run.folder)) if result.run.folder else {}
    once = (
        form for each in own.values() for form in migrate.as_once_recorded(each.record, None)[1]
    )
    return result_key(result.record) in {*own, *map(result_key, once)}


def _set_aside(run: PlannedRun, out: Path) -> None:
    place = out / EARLIER / run.folder.relative_to(out)
    place.parent.mkdir(parents=True, exist_ok=True)
    place = run.folder.rename(free_name(place, ""))
    message = f"{run.title} starts again. Its earlier try, which has no result, is in {place}"
    warnings.warn(message, RunWarning, stacklevel=1)


def _member(run: PlannedRun, stored: Inventory) -> Member | None:
    """What the tables already hold stays as it is. The rest is read from the run's folder."""
    weights = run.listed and run.listed.parameters
    weights = weights or weights_digest(run.folder, run.config.num_iterations)
    if run.listed:
        record = run.listed.record
    elif not weights or run_key(record := run.open().record) != run_key(run.record):
        return None
    place = {"folder": run.folder.relative_to(stored.folder.path).as_posix(), "parameters": weights}
    return Member(run.label, renamed(record, run.record), list(_results(run, stored)), place)


def _results(run: PlannedRun, stored: Inventory) -> Iterator[Result]:
    training = training_record(run.record)
    if held := stored.held([training]):
        yield training, stored.tables_of(held)
    elif run.config.num_iterations:
        # The tables' history of a shorter run outlives any loss from the run's own.
        shorter = (
            training_record(each.record) for each in stored.listed if each.folder == run.folder
        )
        parts = [*(stored.tables_of(held).values() if (held := stored.held(shorter)) else ())]
        history = pd.concat([*parts, whole_metrics(run.open())]).drop_duplicates("iteration")
        yield training, {"metrics": history}
    on_disk = {} if all(each.held for each in run.analyses) else run.results_on_disk()
    for each in run.analyses:
        if each.held:
            made, tables = each.held.record, stored.tables_of(each.held)
        elif result := sound_result(each, on_disk):
            made, tables = result.record, result.tables()
        else:
            continue
        yield {**each.record, "tables": list(tables), "versions": made.get("versions")}, tables


def plan_study(source: Source, settings: Mapping[str, Any]) -> PlannedStudy:
    refuse_while_importing()
    execution = StudyExecution.parse(settings)
    file = source if isinstance(source, Mapping) else study_file(source)
    name, home, is_folder = "study", None, False
    if isinstance(file, Path) and not isinstance(source, Mapping):
        name, is_folder = file.stem, Path(source).expanduser() == file.parent
        if file.name == STUDY_FILE and (is_folder or Origin(file.parent).is_kept):
            home, name = file.parent, StudyFolder(file.parent).manifest.get("title", name)
    spec = read_study(file, name)
    stem = file.stem if isinstance(file, Path) else spec.name
    origin = Origin(out := execution.out or home or Path("runs", safe_name(stem)), home)
    stored = Inventory(origin.out)
    advice = f"If you trust it, name the study's file: maml-analysis study {file}"
    with running_no_code(advice) if is_folder else nullcontext():  # It may be a stranger's.
        runs = plan(spec, origin, stored)
    if execution.scheduler:
        execution.warn_if_given(["workers"], "a cluster")
        connect(execution.scheduler).close()
    return PlannedStudy(spec, out, execution, origin, origin.files(file), stored, runs)


@with_settings(StudyPlace)
def run_study(source: Source, out: str | os.PathLike[str] | None = None, **settings: Any) -> Study:
    """Do what a study still lacks, write its report, and return it.

    `source` is a study file, a study's folder, "demo", or a mapping with the file's keys, in which
    your own parts may be objects. A run that fails gets a warning, and is listed in `failures`.

    >>> study = run_study({"methods": ["maml-trpo", "anil-trpo"], "seeds": 3}, out="runs/s")
    >>> study.summary("return")
    """
    StudyPlace.parse(settings)
    planned = plan_study(source, settings | {"out": out})
    for notice in planned.origin.recovered():
        warnings.warn(notice, RunWarning, stacklevel=2)

    def observe(run: PlannedRun, finished: Finished) -> None:
        failed = [f"failed: {finished.failure}"] if finished.failure else []
        for message in (*finished.warnings, *failed):
            warnings.warn(f"{run.title}: {message}", RunWarning, stacklevel=4)

    page, failures = planned.run(observe)
    if page is None or len(failures) == len(planned.runs):
        title, cause = next(iter(failures.items()))
        raise StudyError(f"the study in {planned.out} has no new results. {title} failed: {cause}")
    named = dict.fromkeys(pair for run in planned.runs for pair in run.config.named_code().items())
    return Study(planned.out, list(named))
