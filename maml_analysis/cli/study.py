"""The `study` command."""

import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from maml_analysis.cli.progress import progress_bar
from maml_analysis.config.commands import StudyExecution
from maml_analysis.store.files import safe_name
from maml_analysis.store.writer import locked
from maml_analysis.study.execute import execute, pending, report
from maml_analysis.study.plan import PlannedRun, plan
from maml_analysis.study.spec import read_study


def study(source: str, flags: Mapping[str, Any]) -> int:
    execution, spec = StudyExecution.parse(flags), read_study(source)
    out = execution.out or Path("runs", safe_name(Path(source).stem))
    runs = plan(spec, out.absolute())
    waiting = pending(runs)
    steps = sum(run.steps_left for run in waiting)
    print(f"{len(runs)} runs, {len(waiting)} with work to do: up to {steps:,} environment steps.")
    if execution.dry_run:
        for run in waiting:
            work = [f"train ({run.steps_left:,} steps)"] * (not run.is_trained)
            print(
                f"  {run.title}: {', '.join(work + [name for name, _ in run.missing_analyses()])}"
            )
        return 0
    failures = {}
    try:
        with locked(out):
            with _watching(spec.name, waiting):
                for run, finished in execute(waiting, execution.workers, execution.scheduler):
                    for message in finished.warnings:
                        print(f"warning: {run.title}: {message}", file=sys.stderr)
                    if finished.failure:
                        failures[run.title] = finished.failure
                    print(f"{run.title}: {'FAILED' if finished.failure else 'done'}", flush=True)
            page = report(spec.name, out, runs, failures)
    except KeyboardInterrupt as interrupt:
        interrupt.add_note("Run the same command to continue from the last checkpoints.")
        raise
    for title, cause in failures.items():
        print(f"error: {title} failed: {cause}", file=sys.stderr)
    print(f"Figures: {out / 'figures'}\nTables: {out / 'summary'}\nReport: {page}")
    return 1 if failures else 0


@contextmanager
def _watching(name: str, runs: Sequence[PlannedRun]) -> Iterator[None]:
    """Follow the runs' checkpoints on disk, which works wherever the jobs are."""
    stop = threading.Event()

    def follow(update: Callable[..., None]) -> None:
        while not stop.wait(1.0):
            done = [run.iterations_done for run in runs]
            trained = sum(n == run.config.num_iterations for n, run in zip(done, runs, strict=True))
            update(completed=sum(done), status=f"{trained} of {len(runs)} runs trained")

    total, done = (
        sum(run.config.num_iterations for run in runs),
        sum(run.iterations_done for run in runs),
    )
    with progress_bar(name, total, done) as update:
        follower = threading.Thread(target=follow, args=(update,), daemon=True)
        follower.start()
        try:
            yield
        finally:
            stop.set()
            follower.join()
