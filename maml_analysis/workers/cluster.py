"""Jobs on a Dask cluster."""

import ctypes
import os
import platform
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import cloudpickle

from maml_analysis.errors import InputError, RunWarning, WorkerError
from maml_analysis.workers.pool import is_cancelled, pickled

if TYPE_CHECKING:
    import distributed

Result = TypeVar("Result")
_POLL_SECONDS, _PATIENCE_SECONDS = 0.1, 5
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def connect(address: str) -> "distributed.Client":
    try:
        import distributed
    except ImportError as error:
        raise InputError("a scheduler needs Dask: install the 'cluster' extra") from error
    try:
        return distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {address}: {error}") from error


def on_cluster(address: str, jobs: Sequence[Callable[[], Result]]) -> Iterator[tuple[int, Result]]:
    """`Workers.as_finished` on a Dask scheduler, which reruns a dead worker's jobs."""
    with connect(address) as client:
        import distributed

        waiting = {
            client.submit(
                partial(_as_if_here, pickled(job), Path.cwd(), sys.path), pure=False
            ): index
            for index, job in enumerate(jobs)
        }
        lost, say_at = [], time.monotonic() + _PATIENCE_SECONDS
        while waiting:
            time.sleep(_POLL_SECONDS)
            for future in [future for future in waiting if future.done()]:
                index = waiting.pop(future)
                try:
                    yield index, future.result()
                except (distributed.KilledWorker, CancelledError) as cause:
                    lost.append(cause)
            if time.monotonic() > say_at:
                say_at = time.monotonic() + _check_workers(client, address)
        if lost:
            raise WorkerError(f"the cluster gave up on a job: {lost[0]}")


def _check_workers(client: "distributed.Client", address: str) -> float:
    """Say if there are none; a queue may yet bring some. Gives the seconds until the next check."""
    with suppress(OSError):  # A scheduler that has gone cancels the jobs, which says so.
        if not client.nthreads():
            message = f"the cluster at {address} has no workers at {time.strftime('%H:%M')}"
            warnings.warn(f"{message}. Waiting for some; Ctrl-C is safe", RunWarning, stacklevel=1)
            return 600
    return _PATIENCE_SECONDS


def _as_if_here(job: bytes, folder: Path, import_path: Sequence[str]) -> object:
    """Run a job from the client's folder, with the client's modules, while the client wants it."""
    from distributed import get_worker

    _undo_eager_trimming()
    sys.path.extend(entry for entry in import_path if entry not in sys.path)
    with suppress(OSError):  # Only --out has to be on the shared file system.
        os.chdir(folder)
    # Dask cannot stop a running job, but marks it cancelled once its client has gone.
    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    watching = is_cancelled.set(lambda: task.state == "cancelled")
    try:
        return cloudpickle.loads(job)()
    finally:
        is_cancelled.reset(watching)


def _undo_eager_trimming() -> None:
    """Dask's nanny has glibc hand back each freed array, which costs an update half its speed.

    These are the two limits that glibc reaches by itself in a local worker (mallopt(3)).
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 64 * 2**20)
