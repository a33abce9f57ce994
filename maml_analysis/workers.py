"""Where jobs run: in this process, on its threads, in a process pool, or on a Dask cluster.

A job is a call with no arguments that computes on one thread, so its result does not depend on
where it ran or how often it was tried.
"""

import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Self, TypeVar

import loky
import torch
from threadpoolctl import threadpool_limits

from maml_analysis.errors import InputError, WorkerError

Item = TypeVar("Item")
Result = TypeVar("Result")
Progress = Callable[[int, int], None]

_ATTEMPTS = 3
_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)


class Workers:
    """A context in which `count` cores (by default all) run jobs. Processes start on first use."""

    def __init__(self, count: int | None = None, progress: Progress | None = None) -> None:
        self.count: int = count or loky.cpu_count()
        self._progress = progress
        self._pool: loky.ProcessPoolExecutor | None = None
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        self._cleanup.callback(torch.set_num_threads, torch.get_num_threads())
        self._cleanup.enter_context(threadpool_limits(1))
        torch.set_num_threads(1)
        _keep_freed_memory()
        self._threads = ThreadPoolExecutor(
            self.count, initializer=torch.set_num_threads, initargs=(1,)
        )
        self._cleanup.callback(self._threads.shutdown, cancel_futures=True)
        self._lifeline, held_by_parent = Pipe(duplex=False)
        self._cleanup.enter_context(self._lifeline)
        self._cleanup.enter_context(held_by_parent)
        self._cleanup.callback(self._stop_pool)
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def on_threads(
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        """`map` over this process's threads, for torch work that shares memory."""
        return map(function, items) if self.count == 1 else self._threads.map(function, items)

    def run(self, jobs: Sequence[Callable[[], Result]]) -> list[Result]:
        """The jobs' results, in the jobs' order."""
        results = {}
        for index, result in self.as_finished(jobs):
            results[index] = result
            if self._progress:
                self._progress(len(results), len(jobs))
        return [results[index] for index in range(len(jobs))]

    def as_finished(self, jobs: Sequence[Callable[[], Result]]) -> Iterator[tuple[int, Result]]:
        """(index, result) pairs as jobs finish. The jobs of a worker that dies are run again."""
        if self.count == 1 or len(jobs) == 1:
            yield from ((index, job()) for index, job in enumerate(jobs))
            return
        waiting = dict(enumerate(jobs))
        deaths_in_a_row = 0
        while waiting:
            try:
                pool = self._started_pool(len(waiting))
                futures = {pool.submit(job): index for index, job in waiting.items()}
                for future in as_completed(futures):
                    result = future.result()
                    del waiting[futures[future]]
                    deaths_in_a_row = 0
                    yield futures[future], result
            except loky.BrokenProcessPool as death:
                self._stop_pool()
                deaths_in_a_row += 1
                if deaths_in_a_row == _ATTEMPTS:
                    raise WorkerError(
                        f"a worker died {_ATTEMPTS} times in a row: {death}"
                    ) from death

    def _started_pool(self, jobs: int) -> loky.ProcessPoolExecutor:
        if self._pool is None:
            self._pool = loky.ProcessPoolExecutor(
                min(self.count, jobs),
                initializer=_follow_parent,
                initargs=(self._lifeline,),
                env=_ONE_THREAD,
            )
        return self._pool

    def _stop_pool(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(kill_workers=True)
            self._pool = None


def _keep_freed_memory() -> None:
    """glibc hands freed arrays back to the system, to be faulted in again page by page, until it
    has seen a larger one freed (mallopt(3), M_MMAP_THRESHOLD). Elsewhere this does nothing."""
    torch.empty(31 * 2**20, dtype=torch.uint8)


def _follow_parent(lifeline: Connection) -> None:
    """Leave Ctrl-C to the parent, and exit when it does, even if it was killed."""

    def exit_when_cut() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv()
        os._exit(1)

    _keep_freed_memory()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_when_cut, daemon=True).start()


def on_cluster(address: str, jobs: Sequence[Callable[[], Result]]) -> Iterator[tuple[int, Result]]:
    """`Workers.as_finished` on a Dask scheduler, which reruns a dead worker's jobs."""
    try:
        import distributed
    except ImportError as error:
        raise InputError("a scheduler needs Dask: install the 'cluster' extra") from error
    try:
        client = distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {address}: {error}") from error
    with client:
        futures = {client.submit(job, pure=False): index for index, job in enumerate(jobs)}
        deaths = []
        for future in distributed.as_completed(futures, loop=client.loop):
            try:
                yield futures[future], future.result()
            except distributed.KilledWorker as death:
                deaths.append(death)
        if deaths:
            raise WorkerError(str(deaths[0]))
