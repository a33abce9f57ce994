"""Doing a study's missing work, then drawing it."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from maml_analysis.api.analyses import analyse
from maml_analysis.api.figures import draw_comparison
from maml_analysis.api.gathering import Member, gather
from maml_analysis.api.training import train
from maml_analysis.errors import RunWarning, WorkerError
from maml_analysis.study.plan import PlannedRun
from maml_analysis.workers import Workers, on_cluster


class Finished(NamedTuple):
    failure: str | None
    warnings: Sequence[str] = ()


def pending(runs: Sequence[PlannedRun]) -> list[PlannedRun]:
    return [run for run in runs if not run.is_trained or run.missing_analyses()]


def execute(
    runs: Sequence[PlannedRun], workers: int | None, scheduler: str | None
) -> Iterator[tuple[PlannedRun, Finished]]:
    """Each run with its analyses is one job. A job that is tried again resumes."""
    left = dict(enumerate(runs))
    with ExitStack() as stack:
        if scheduler:
            results = on_cluster(scheduler, [partial(_complete, run, 1) for run in runs])
        else:
            pool = stack.enter_context(Workers(workers))
            share = max(1, pool.count // max(1, len(runs)))
            results = pool.as_finished([partial(_complete, run, share) for run in runs])
        try:
            for index, finished in results:
                yield left.pop(index), finished
        except WorkerError as error:
            yield from ((run, Finished(str(error))) for run in left.values())


def _complete(run: PlannedRun, workers: int) -> Finished:
    failures: list[str] = []
    with warnings.catch_warnings(record=True) as caught, _noting(failures):
        warnings.simplefilter("always", RunWarning)
        if not run.is_trained:
            place = {"resume" if run.exists else "out": run.folder}
            train(**run.config.model_dump(), **place, workers=workers)
        for name, settings in run.missing_analyses():
            with _noting(failures, f"{name}: "):
                analyse(name, run.open(), settings | {"workers": workers})
    messages = [str(w.message) for w in caught if w.category is RunWarning]
    return Finished("; ".join(failures) or None, messages)


@contextmanager
def _noting(failures: list[str], prefix: str = "") -> Iterator[None]:
    """One failure must not stop the other analyses and runs."""
    try:
        yield
    except Exception as error:
        failures.append(f"{prefix}{type(error).__name__}: {error}")


def report(title: str, out: Path, runs: Sequence[PlannedRun], failures: dict[str, str]) -> Path:
    members = [
        Member(
            run.label, run.open(), [table for each in run.analyses for table in run.tables_of(each)]
        )
        for run in runs
        if run.is_trained
    ]
    gather(out, title, members, failures=failures)
    return draw_comparison(out)[-1]
