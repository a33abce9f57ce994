"""Jobs in this process, on its threads, or in a pool of processes."""

import atexit
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, suppress
from contextvars import ContextVar
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.util import Finalize
from pickle import PicklingError
from typing import Any, Self, TypeVar

import cloudpickle
import loky
import numpy as np
import torch

from maml_analysis.errors import Cancelled, InputError, WorkerError
from maml_analysis.streams import survive_closed_streams
from maml_analysis.workers import forking
from maml_analysis.workers.isolation import isolated

Item = TypeVar("Item")
Result = TypeVar("Result")
Progress = Callable[[int, int], None]

is_cancelled: ContextVar[Callable[[], bool]] = ContextVar("is_cancelled", default=lambda: False)
"""On a cluster, whether the work that this thread does is no longer wanted."""

_for_this_workers_life = ExitStack()
_ATTEMPTS = 3


def check_cancelled() -> None:
    if is_cancelled.get()():
        raise Cancelled


class Workers:
    """A context in which `count` cores (by default all) run jobs. Processes start on first use."""

    def __init__(self, count: int | None = None, progress: Progress | None = None) -> None:
        self.count: int = count or loky.cpu_count()
        self._progress = progress
        self._pool: loky.ProcessPoolExecutor | None = None
        self._size = 0
        self._seconds: dict[int, float] = {}
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        self._cleanup.enter_context(isolated())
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

    def __exit__(self, failure: object, *_: object) -> None:
        with self._cleanup:
            if self._pool and not failure:  # Workers that end by themselves close what they opened.
                self._pool.shutdown()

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
            for index, job in enumerate(jobs):
                check_cancelled()
                yield index, job()
            return
        waiting = dict(enumerate(jobs))
        deaths_in_a_row = 0
        while waiting:
            try:
                pool = self._started_pool(len(waiting))
                # Iterations repeat their jobs, and a core idles least if the longest go first.
                order = sorted(waiting, key=lambda index: -self._seconds.get(index, 0.0))
                futures = {pool.submit(_call, pickled(waiting[index])): index for index in order}
                for future in as_completed(futures):
                    result, self._seconds[futures[future]] = future.result()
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
        if self._pool and self._size < min(self.count, jobs):
            self._pool.shutdown()
            self._pool = None
        if self._pool is None:
            self._size = min(self.count, jobs)
            self._pool = loky.ProcessPoolExecutor(
                self._size,
                context=forking.context,
                initializer=_follow_parent,
                initargs=(self._lifeline, os.environ | forking.ONE_THREAD),
                env=forking.ONE_THREAD,
            )
        return self._pool

    def _stop_pool(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(kill_workers=True)
            self._pool = None


def _call(job: bytes) -> tuple[Any, float]:
    """The result and its seconds. Unpickled here, an error is the job's own and kills no worker."""
    began = time.perf_counter()
    return cloudpickle.loads(job)(), time.perf_counter() - began


def pickled(job: Callable[[], Any]) -> bytes:
    try:
        return bytes(cloudpickle.dumps(job))
    except (TypeError, PicklingError) as error:
        advice = "Make that object inside your class or function, or use --workers 1"
        raise InputError(f"your code cannot be sent to a worker: {error}. {advice}") from None


def _keep_freed_memory() -> None:
    """glibc hands freed arrays back to the system, to be faulted in again page by page, until it
    has seen a larger one freed (mallopt(3), M_MMAP_THRESHOLD). Elsewhere this does nothing."""
    torch.empty(31 * 2**20, dtype=torch.uint8)


def _follow_parent(lifeline: Connection, environment: dict[str, str]) -> None:
    """Leave Ctrl-C to the parent, and exit when it does, even if it was killed."""

    def exit_when_cut() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv()
        os._exit(1)

    forking.set_environment(environment)
    # Forks would share the global generators' states, and end without closing what they opened.
    np.random.seed()
    torch.default_generator.seed()
    Finalize(None, atexit._run_exitfuncs, exitpriority=0)
    _keep_freed_memory()
    # A worker grows by design, as it builds simulators. loky would take that for a leak.
    loky.process_executor._MAX_MEMORY_LEAK_SIZE = math.inf
    survive_closed_streams()
    _for_this_workers_life.enter_context(isolated())
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_when_cut, daemon=True).start()
