"""Progress: a bar on a terminal, and a line now and then in a log."""

import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

_SECONDS_BETWEEN_LOOKS, _SECONDS_BETWEEN_LINES = 1.0, 30.0


@contextmanager
def progress_bar(
    label: str, total: int | None = None, done: int = 0
) -> Iterator[Callable[..., None]]:
    """Gives `update(completed=, total=, status=)`. It draws on a terminal or in a notebook."""
    console = Console(stderr=True)
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=16),
        MofNCompleteColumn(),
        TimeRemainingColumn(compact=True),
        TextColumn("left  {task.fields[status]}", markup=False),
    )
    options = {"transient": True, "disable": not (console.is_terminal or console.is_jupyter)}
    with Progress(*columns, console=console, speed_estimate_period=600, **options) as bar:  # type: ignore[arg-type]
        task = bar.add_task(label, total=total, completed=done, status="")
        yield lambda **fields: bar.update(task, **fields)


@contextmanager
def following(
    label: str, share_done: Callable[[], float], details: Callable[[], Iterable[str]] = tuple
) -> Iterator[None]:
    """Follow work by what it leaves on disk. A log also gets the lines that `details` gives."""
    stop, first, began = threading.Event(), share_done(), time.monotonic()

    def follow(update: Callable[..., None]) -> None:
        said = began
        while not stop.wait(_SECONDS_BETWEEN_LOOKS):
            share, now = share_done(), time.monotonic()
            update(completed=100 * share)
            # Lines thin out as the hours pass, so that a log stays readable.
            if not sys.stderr.isatty() and now - said > max(
                _SECONDS_BETWEEN_LINES, (now - began) / 20
            ):
                said, rate = now, (share - first) / (now - began)
                left = f"; about {duration((1 - share) / rate)} left" if rate > 0 else ""
                print("\n  ".join([f"{label}: {share:.0%} done{left}", *details()]), flush=True)

    with progress_bar(label, 100, round(100 * first)) as update:
        follower = threading.Thread(target=follow, args=(update,), daemon=True)
        follower.start()
        try:
            yield
        finally:
            stop.set()
            follower.join()


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
