"""Doing a study's missing work, then drawing it."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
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
    failure = None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RunWarning)
        try:
            if not run.is_trained:
                place = {"resume" if run.exists else "out": run.folder}
                train(**run.config.model_dump(), **place, workers=workers)
            for name, settings in run.missing_analyses():
                analyse(name, run.open(), settings | {"workers": workers})
        except Exception as error:  # One run's failure must not stop the others.
            failure = f"{type(error).__name__}: {error}"
    return Finished(failure, [str(w.message) for w in caught if w.category is RunWarning])


def report(title: str, out: Path, runs: Sequence[PlannedRun], failures: dict[str, str]) -> Path:
    members = [
        Member(
            run.label, run.open(), [table for each in run.analyses for table in run.tables_of(each)]
        )
        for run in runs
        if run.title not in failures
    ]
    gather(out, title, members, failures=failures)
    return draw_comparison(out)[-1]
