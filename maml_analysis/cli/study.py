"""The `study` command."""

import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from maml_analysis.cli.progress import progress_bar
from maml_analysis.study.execute import Finished
from maml_analysis.study.planned_run import PlannedRun
from maml_analysis.study.running import PlannedStudy, plan_study


def study(source: str, flags: Mapping[str, Any]) -> int:
    planned = plan_study(source, flags)
    _announce(planned)
    if planned.execution.dry_run:
        return 0
    try:
        with _watching(planned.name, [run for run, _ in planned.waiting]):
            page, failures = planned.run(_say_finished)
    except KeyboardInterrupt as interrupt:
        interrupt.add_note("Run the same command to continue from the last checkpoints.")
        raise
    for title, cause in failures.items():
        print(f"error: {title} failed: {cause}", file=sys.stderr)
    out = planned.out
    if page is None:
        print(f"The earlier tables, figures and report in {out} are kept, since they hold more.")
    else:
        print(f"Figures: {out / 'figures'}\nTables: {out / 'summary'}\nReport: {page}")
    return 1 if failures else 0


def _announce(planned: PlannedStudy) -> None:
    training = sum(run.steps_left for run, _ in planned.waiting)
    steps = training + sum(each.steps for _, analyses in planned.waiting for each in analyses)
    print(
        f"{len(planned.runs)} runs, {len(planned.waiting)} with work to do: up to {steps:,} "
        f"environment steps, {training:,} of them in training."
    )
    for run, analyses in planned.waiting if planned.execution.dry_run else ():
        work = [] if run.is_trained else [f"train ({run.steps_left:,} steps)"]
        work += [f"{each.name} ({each.steps:,} steps)" for each in analyses]
        print(f"  {run.title}: {', '.join(work)}")


def _say_finished(run: PlannedRun, finished: Finished) -> None:
    for message in finished.warnings:
        print(f"warning: {run.title}: {message}", file=sys.stderr)
    print(f"{run.title}: {'FAILED' if finished.failure else 'done'}", flush=True)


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
