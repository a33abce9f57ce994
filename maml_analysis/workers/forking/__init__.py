"""A head start for a command's workers: one process imports for them while the command does.

They are then forks of it. Elsewhere, as in a notebook, each worker is spawned and imports alone.
"""

import gc
import multiprocessing
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any

ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)
PRELOAD = "MAML_ANALYSIS_PRELOAD"
context: Any = None
"""Where new workers come from, once `begin_importing` has made it."""


def begin_importing(modules: Sequence[str]) -> None:
    global context
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return
    from multiprocessing import forkserver

    # Under this name a script is not run again in each worker.
    sys.modules["__main__"].__spec__ = find_spec("maml_analysis.__main__")
    forkserver.set_forkserver_preload([f"{__name__}.server"])
    # The server inherits both: it must find the same modules, and leave Ctrl-C to the command.
    environment, on_interrupt = dict(os.environ), signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.environ.update(ONE_THREAD, PYTHONPATH=os.pathsep.join(sys.path), PYTHONSAFEPATH="1")
    os.environ[PRELOAD] = " ".join(modules)
    try:
        forkserver.ensure_running()
        context = multiprocessing.get_context("forkserver")
    except OSError:  # Its socket's path may be too long. Spawned workers give the same results.
        pass
    finally:
        signal.signal(signal.SIGINT, on_interrupt)
        set_environment(environment)


def import_for_good(modules: Sequence[str]) -> None:
    """Hidden from the garbage collector, whose passes are a third of the time to start and end."""
    gc.disable()
    for name in modules:
        import_module(name)
    gc.freeze()
    gc.enable()


def set_environment(variables: dict[str, str]) -> None:
    for name in os.environ.keys() - variables:
        del os.environ[name]
    os.environ.update(variables)
