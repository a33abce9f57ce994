"""Doing a study's missing work, then drawing it."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from maml_analysis.api.analyses import analyse
from maml_analysis.api.drawing import Looks, study_drawings
from maml_analysis.api.gathering import Member, pool
from maml_analysis.api.request import read_request
from maml_analysis.api.training import run_training
from maml_analysis.config.training import TrainConfig
from maml_analysis.errors import InputError, RunWarning, WorkerError
from maml_analysis.instruments.analysed_run import loading_once
from maml_analysis.store.run import run_id
from maml_analysis.store.study_folder import REPORT, StudyFolder
from maml_analysis.study.planned_run import PlannedAnalysis, PlannedRun
from maml_analysis.workers.cluster import on_cluster
from maml_analysis.workers.pool import Workers


class Finished(NamedTuple):
    failure: str | None
    warnings: Sequence[str] = ()


def pending(runs: Sequence[PlannedRun]) -> list[tuple[PlannedRun, list[PlannedAnalysis]]]:
    """The runs that have work to do, each with the analyses that it lacks."""
    untrained = {run.folder for run in runs if not run.is_trained}
    lacking = [
        (run, run.analyses if run.needs & untrained else run.missing_analyses(loading_once()))
        for run in runs
    ]
    return [(run, analyses) for run, analyses in lacking if analyses or run.folder in untrained]


def execute(
    runs: Sequence[PlannedRun], workers: int | None, scheduler: str | None
) -> Iterator[tuple[PlannedRun, Finished]]:
    """A run with its analyses is one job, but a long analysis is a job of its own.

    Runs that other jobs need are trained first.
    """
    needed = {folder for run in runs for folder in run.needs}
    said: dict[Path, list[str]] = defaultdict(list)
    failures: dict[Path, list[str]] = defaultdict(list)
    sources = {run.shared.source for run in runs if run.shared}
    waves = [[run for run in runs if run.folder in sources]]
    waves += [[run] for run in runs if run.folder in needed]
    waves.append([run for run in runs if any(each.long for each in run.analyses)])
    for wave in waves:
        untrained = [replace(run, analyses=[]) for run in wave if not run.is_trained]
        for run, finished in _as_finished(untrained, workers, scheduler) if untrained else ():
            said[run.folder] += finished.warnings  # A failure shows again below.
    jobs = sorted((job for run in runs for job in _jobs(run)), key=_long_steps, reverse=True)
    whole, left = {run.folder: run for run in runs}, Counter(job.folder for job in jobs)
    for job, finished in _as_finished(jobs, workers, scheduler):
        said[job.folder] += finished.warnings
        failures[job.folder] += filter(None, [finished.failure])
        left[job.folder] -= 1
        if not left[job.folder]:
            failure = "; ".join(dict.fromkeys(failures[job.folder])) or None
            yield whole[job.folder], Finished(failure, list(dict.fromkeys(said[job.folder])))


def _jobs(run: PlannedRun) -> list[PlannedRun]:
    long = [each for each in run.analyses if each.long and run.is_trained]
    rest = replace(run, analyses=[each for each in run.analyses if each not in long])
    apart = [replace(run, analyses=[each]) for each in long]
    return [*apart, rest] if rest.analyses or not apart else apart


def _long_steps(job: PlannedRun) -> int:
    return sum(each.steps for each in job.analyses if each.long)


def _as_finished(
    runs: Sequence[PlannedRun], workers: int | None, scheduler: str | None
) -> Iterator[tuple[PlannedRun, Finished]]:
    left = dict(enumerate(runs))
    with ExitStack() as stack:
        if scheduler:
            results = on_cluster(scheduler, [partial(_complete, run, 1) for run in runs])
        else:
            local = stack.enter_context(Workers(workers))
            share = max(1, local.count // max(1, len(runs)))
            results = local.as_finished([partial(_complete, run, share) for run in runs])
        try:
            for index, finished in results:
                yield left.pop(index), finished
        except WorkerError as error:
            yield from ((run, Finished(str(error))) for run in left.values())


def _complete(run: PlannedRun, workers: int) -> Finished:
    """A job that is tried again resumes."""
    failures: list[str] = []
    with warnings.catch_warnings(record=True) as caught, _noting(failures):
        warnings.simplefilter("always", RunWarning)
        if not run.is_trained:
            known = run.config.measured if run.exists else set()
            given = {key: value for key, value in run.config if key not in known}
            place = {"resume" if run.exists else "out": run.folder}
            run_training(read_request({**given, **place, "workers": workers}), shared=run.shared)
        snapshots = loading_once()
        for name, settings, *_ in run.missing_analyses(snapshots):
            with _noting(failures, f"{name}: "):
                analyse(name, run.open(), settings | {"workers": workers}, snapshots=snapshots)
    messages = [str(w.message) for w in caught if w.category is RunWarning]
    return Finished("; ".join(failures) or None, list(dict.fromkeys(messages)))


@contextmanager
def _noting(failures: list[str], prefix: str = "") -> Iterator[None]:
    """One failure must not stop the other analyses and runs."""
    try:
        yield
    except (Exception, SystemExit) as error:
        failures.append(f"{prefix}{type(error).__name__}: {error}")


def _member(run: PlannedRun) -> Member:
    snapshots = loading_once()
    tables = [table for each in run.analyses for table in run.tables_of(each, snapshots)]
    return Member(run.label, run.open(), tables)


def report(
    title: str, out: Path, runs: Sequence[PlannedRun], failures: dict[str, str], looks: Looks
) -> Path | None:
    """Pool and draw the results. None if failures would leave less than the folder holds now.

    A run that still lacks an analysis is added to `failures`.
    """
    folder, trained = StudyFolder(out), [run for run in runs if run.is_trained]
    members = [_member(run) for run in trained]
    for run, member in zip(trained, members, strict=True):
        if name := run.changed_code(member.run._code):
            cause = f"the code of {name} changed while the study ran"
            raise InputError(f"{cause}, so {run.folder} cannot be pooled. Remove it, or undo that")
        stored = {table.record["analysis"] for table in member.tables}
        if absent := {each.name for each in run.analyses} - stored:
            cause = "what it depends on changed while the study ran. Run the study again"
            failures.setdefault(run.title, f"{min(absent)}: {cause}")
    manifest, tables = pool(title, members)
    if failures:
        before = {run_id(TrainConfig.parse(r["settings"])) for r in folder.manifest.get("runs", ())}
        failed = {run_id(run.config) for run in runs if not run.is_trained}
        if before & failed or folder.tables_that_shrink(tables):
            return None
    manifest |= {"failures": failures} | ({"figures": looks} if looks else {})
    keep = folder.irreplaceable(tables, runs_are_gone=False)
    folder.replace(manifest, tables, study_drawings(out, manifest, tables), keep)
    return out / REPORT
