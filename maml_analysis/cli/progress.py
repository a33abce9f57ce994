"""The progress bar."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn


@contextmanager
def progress_bar(
    label: str, total: int | None = None, done: int = 0
) -> Iterator[Callable[..., None]]:
    """Gives `update(completed=, total=, status=)`. It draws on a terminal only."""
    console = Console(stderr=True)
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=16),
        MofNCompleteColumn(),
        TimeRemainingColumn(compact=True),
        TextColumn("left  {task.fields[status]}", markup=False),
    )
    options = {"transient": True, "disable": not console.is_terminal}
    with Progress(*columns, console=console, speed_estimate_period=600, **options) as bar:  # type: ignore[arg-type]
        task = bar.add_task(label, total=total, completed=done, status="")
        yield lambda **fields: bar.update(task, **fields)
