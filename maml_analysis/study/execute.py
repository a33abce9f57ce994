"""Doing a study's missing work."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import filelock

from maml_analysis.api.analyses import run_analysis
from maml_analysis.api.request import Request, continued
from maml_analysis.api.training import run_training
from maml_analysis.config.training import Execution
from maml_analysis.envs.registry import known_family
from maml_analysis.errors import RunWarning, WorkerError
from maml_analysis.instruments.analysed_run import Snapshot, stored_snapshot
from maml_analysis.store.keys import result_key
from maml_analysis.store.run import RunFolder, holds_run
from maml_analysis.study.planned_run import PlannedRun, sound_result
from maml_analysis.workers.cluster import on_cluster
from maml_analysis.workers.pool import Workers, check_cancelled


class Finished(NamedTuple):
    failure: str | None
    warnings: Sequence[str] = ()


def pending(runs: Sequence[PlannedRun]) -> list[PlannedRun]:
    """The runs that have work to do. One that stands under several labels does it once."""
    found: dict[Path, PlannedRun] = {}
    for run in runs:
        first = found.get(run.folder, run)
        longest = max(first, run, key=lambda each: each.config.num_iterations)
        missing = {result_key(each.record): each for each in (*first.missing, *run.missing)}
        found[run.folder] = replace(
            longest, missing=[*missing.values()], needs=first.needs | run.needs
        )
    return [run for run in found.values() if run.needs_training or run.missing]


def execute(
    runs: Sequence[PlannedRun], workers: int | None, scheduler: str | None
) -> Iterator[tuple[PlannedRun, Finished]]:
    """A run with its analyses is one job, but a long analysis is a job of its own.

    Runs that other jobs need are trained first, in the order of who starts from whom.
    """
    needed = {folder for run in runs for folder in (*run.needs, *_sources(run))}
    needed |= {run.folder for run in runs if any(each.long for each in run.missing)}
    early = {run.folder: run for run in runs if run.folder in needed and run.needs_training}
    outcomes: dict[Path, list[Finished]] = defaultdict(list)
    while early:
        wave = [replace(run, missing=()) for run in early.values() if not _sources(run) & {*early}]
        for job, finished in _as_finished(wave, workers, scheduler):
            outcomes[early.pop(job.folder).folder].append(finished)
    failed = {folder for folder, own in outcomes.items() if own[0].failure}
    whole = {run.folder: run for run in runs}
    yield from ((whole[folder], outcomes[folder][0]) for folder in sorted(failed))
    jobs = [job for run in runs if run.folder not in failed for job in _jobs(run)]
    left = Counter(job.folder for job in jobs)
    for job, finished in _as_finished(
        sorted(jobs, key=_long_steps, reverse=True), workers, scheduler
    ):
        (own := outcomes[job.folder]).append(finished)
        left[job.folder] -= 1
        if not left[job.folder]:
            failure = "; ".join(dict.fromkeys(each.failure for each in own if each.failure))
            said = dict.fromkeys(text for each in own for text in each.warnings)
            yield whole[job.folder], Finished(failure or None, list(said))


def _sources(run: PlannedRun) -> set[Path]:
    """The runs that its training reads."""
    return {*(run.start.parents[1:2] if run.start else ()), *(run.shared or ())[:1]}


def _jobs(run: PlannedRun) -> list[PlannedRun]:
    rest = replace(run, missing=[each for each in run.missing if not each.long])
    apart = [replace(run, missing=[each]) for each in run.missing if each.long]
    return [*apart, rest] if rest.missing or not apart else apart


def _long_steps(job: PlannedRun) -> int:
    return sum(each.steps for each in job.missing if each.long)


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


def _complete(job: PlannedRun, workers: int) -> Finished:
    """A job that is tried again goes on from where it was."""
    failures: list[str] = []
    with warnings.catch_warnings(record=True) as caught, _noting(failures), _one_try_at_a_time(job):
        warnings.simplefilter("always", RunWarning)
        if job.needs_training and not job.is_trained:
            run_training(_request(job, workers), shared=job.shared)
        on_disk = job.results_on_disk()
        for each in (each for each in job.missing if not sound_result(each, on_disk)):
            with _noting(failures, f"{each.record['analysis']}: "):
                settings = each.settings | {"workers": workers}
                run_analysis(each.name, job.open(), settings, snapshots=_as_scheduled)
    messages = [str(w.message) for w in caught if w.category is RunWarning]
    return Finished("; ".join(failures) or None, list(dict.fromkeys(messages)))


@contextmanager
def _one_try_at_a_time(job: PlannedRun) -> Iterator[None]:
    """Dask moves a job off a retiring worker while it still runs there, so the new try waits."""
    job.folder.mkdir(parents=True, exist_ok=True)
    name = "".join(result_key(each.record) for each in job.missing if each.long)
    lock = filelock.FileLock(job.folder / f".job{name}.lock")
    while not lock.is_locked:
        check_cancelled()
        with suppress(filelock.Timeout):
            lock.acquire(timeout=1)
    try:
        yield
    finally:
        lock.release()


def _request(run: PlannedRun, workers: int) -> Request:
    if holds_run(run.folder):
        execution = Execution(workers=workers, resume=run.folder)
        length = {"num_iterations": run.config.num_iterations}
        return replace(continued(run.open(), length, execution), start=run.start)
    family = known_family(run.config.env, run.config.family_settings(), run.record.trial)
    return Request(run.folder, run.record, family, Execution(workers=workers), run.start)


def _as_scheduled(source: RunFolder | Path, iteration: int | None) -> Snapshot:
    """Without the checkpoints that an interruption or an extension left, which vary by chance."""
    snapshot = stored_snapshot(source, iteration)
    return snapshot._replace(checkpoints=snapshot.run.config.due_checkpoints(snapshot.iteration))


@contextmanager
def _noting(failures: list[str], prefix: str = "") -> Iterator[None]:
    """One failure must not stop the other analyses and runs."""
    try:
        yield
    except (Exception, SystemExit) as error:
        failures.append(f"{prefix}{type(error).__name__}: {error}")
