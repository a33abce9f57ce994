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
from maml_analysis.study.plan import plan
from maml_analysis.study.planned_run import PlannedRun
from maml_analysis.study.spec import read_study
from maml_analysis.workers.cluster import connect


def study(source: str, flags: Mapping[str, Any]) -> int:
    execution, spec = StudyExecution.parse(flags), read_study(source)
    out = execution.out or Path("runs", safe_name(Path(source).stem))
    runs = plan(spec, out.absolute())
    if execution.scheduler:
        execution.warn_if_given(["workers"], "a cluster")
        connect(execution.scheduler).close()
    lacking = pending(runs)
    waiting, training = [run for run, _ in lacking], sum(run.steps_left for run, _ in lacking)
    steps = training + sum(each.steps for _, analyses in lacking for each in analyses)
    print(
        f"{len(runs)} runs, {len(waiting)} with work to do: up to {steps:,} environment steps, "
        f"{training:,} of them in training."
    )
    if execution.dry_run:
        for run, analyses in lacking:
            work = [] if run.is_trained else [f"train ({run.steps_left:,} steps)"]
            work += [f"{each.name} ({each.steps:,} steps)" for each in analyses]
            print(f"  {run.title}: {', '.join(work)}")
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
    if page is None:
        print(f"The earlier tables, figures and report in {out} are kept, since they hold more.")
        return 1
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
