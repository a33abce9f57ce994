"""A study from its file to its report: first any tuning, and then its own runs."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from maml_analysis.api.keywords import with_settings
from maml_analysis.config.commands import StudyExecution, StudyPlace
from maml_analysis.envs.family import Family
from maml_analysis.errors import InputError, RunWarning, StudyError
from maml_analysis.store.files import check_writable, locked, safe_name
from maml_analysis.store.study_folder import StudyFolder
from maml_analysis.study import contests
from maml_analysis.study.checks import check_folder
from maml_analysis.study.choices import Choice, choice_in
from maml_analysis.study.execute import Finished
from maml_analysis.study.inventory import Inventory
from maml_analysis.study.origin import Origin
from maml_analysis.study.outside import outside_methods, outside_table
from maml_analysis.study.plan import plan, recover_presets
from maml_analysis.study.planned_run import PlannedRun
from maml_analysis.study.results import Study
from maml_analysis.study.running import PlannedStudy
from maml_analysis.study.spec import STUDY_FILE, Source, StudySpec, read_study, study_file
from maml_analysis.study.variants import Tuned, variants, warn_of_idle_settings
from maml_analysis.user_code.loading import refuse_while_importing, running_no_code
from maml_analysis.workers.cluster import connect
from maml_analysis.workers.isolation import isolated

_STAGES = {"methods": contests.of_methods, "analyses": contests.of_analyses}
"""By their folders in tuning/. An analysis is tuned for the method that has won."""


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
    advice = f"If you trust it, name the study's file: maml-analysis study {file}"
    with running_no_code(advice) if is_folder else nullcontext():  # It may be a stranger's.
        planned = _planned(
            PlannedStudy(spec, out, execution, origin, {}, Inventory(origin.out), [])
        )
    if execution.scheduler:
        execution.warn_if_given(["workers"], "a cluster")
        connect(execution.scheduler).close()
    return replace(planned, to_keep=origin.files(file))


@isolated()
def _planned(study: PlannedStudy) -> PlannedStudy:
    spec, origin, stored, tried = study.spec, study.origin, study.stored, dict[str, Family]()
    check_writable(origin.out)
    recover_presets(spec, origin, stored)
    every, choices, waiting = variants(spec, origin.presets, {}, tried), list[Choice](), []
    warn_of_idle_settings(every)
    for name, contests_in in _STAGES.items():
        if own := list(contests_in(spec, every)):
            stage = _tuning_study(study, name, contests.study_of(spec, own), tried)
            choices += (made := [choice_in(each, stage.runs, stage.stored) for each in own])
            waiting += [] if all(each.is_final for each in made) else [stage]
            every = variants(spec, origin.presets, _tuned(choices), tried)
    if spec.tuning and not choices:
        raise InputError("the study has `tuning`, and nothing to tune. Give a method a `tune`")
    runs = plan(spec, every, origin, stored, _tuned(choices))
    outside = outside_table(spec.outside, runs, origin)
    check_folder(spec, runs, stored, outside_methods(outside))
    return replace(study, runs=runs, outside=outside, choices=choices, tuning=waiting)


def _tuned(choices: Sequence[Choice]) -> Tuned:
    return {(each.contest.variant.number, each.contest.entry): each.settings for each in choices}


def _tuning_study(
    study: PlannedStudy, name: str, source: Mapping[str, Any], tried: dict[str, Family]
) -> PlannedStudy:
    spec: StudySpec = read_study(source)
    origin = Origin(out := study.out / "tuning" / name)
    origin.presets, stored = study.origin.presets, Inventory(origin.out)
    with warnings.catch_warnings(action="ignore", category=RunWarning):  # The study's own come.
        runs = plan(spec, variants(spec, origin.presets, {}, tried), origin, stored, {})
    check_folder(spec, runs, stored, {})
    files = origin.files(source)
    return PlannedStudy(spec, out, study.execution, origin, files, stored, runs, is_tuning=True)


def after_tuning(
    planned: PlannedStudy, source: Source, run: Callable[[PlannedStudy], Mapping[str, str]]
) -> PlannedStudy:
    """The study with its choices made. `run` does a stage's work, and gives its failures."""
    while planned.tuning:
        with locked(planned.out):
            planned.origin.keep(planned.to_keep)
        failures, done = run(planned.tuning[0]), planned.tuning[0].out
        with warnings.catch_warnings(action="ignore", category=RunWarning):  # They were given.
            planned = plan_study(source, planned.execution.model_dump(exclude_unset=True))
        if planned.tuning and planned.tuning[0].out == done:
            title, cause = next(iter(failures.items()), ("a candidate", "its code has changed"))
            raise StudyError(f"nothing can be chosen, since {title} failed: {cause}")
    return planned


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

    planned = after_tuning(planned, source, lambda stage: stage.run(observe)[1])
    page, failures = planned.run(observe)
    if page is None or len(failures) == len(planned.runs):
        title, cause = next(iter(failures.items()))
        raise StudyError(f"the study in {planned.out} has no new results. {title} failed: {cause}")
    named = dict.fromkeys(pair for run in planned.runs for pair in run.config.named_code().items())
    return Study(planned.out, list(named))
