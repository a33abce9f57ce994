"""Calling a user's code so that its faults are named and its randomness repeats."""

import contextlib
import os
import random
import threading
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

import numpy as np
import torch

from maml_analysis.errors import EnvironmentFault, InputError, NumericalError, WorkerError

_NOT_THEIRS = (f"{Path(__file__).parents[1]}{os.sep}", contextlib.__file__)
_GLOBAL_GENERATORS = threading.RLock()


@contextmanager
def reporting_faults(name: str, place: str) -> Iterator[None]:
    """Put the traceback into the message, where it survives the trip from a worker.

    `sys.exit` is a fault too: it would end the whole program as if all were well.
    """
    try:
        yield
    except (InputError, NumericalError, EnvironmentFault, WorkerError):
        raise
    except (Exception, SystemExit) as error:
        report = traceback.TracebackException.from_exception(error)
        report.stack[:] = [
            each for each in report.stack if not each.filename.startswith(_NOT_THEIRS)
        ]
        trace = "".join(report.format())
        raise EnvironmentFault(f"{name} failed {place}:\n{trace}") from error


def keeping_to(contract: str, part: object, method: str) -> AbstractContextManager[None]:
    """For a call of a part's method, if that is the user's. `contract` says what it must do."""
    if type(part).__module__.startswith("maml_analysis."):
        return nullcontext()
    return reporting_faults(f"{type(part).__name__}.{method}", f"to {contract}")


@contextmanager
def seeded_globals(rng: np.random.Generator) -> Iterator[None]:
    """Much code draws from the global generators: seed them, and put them back afterwards."""
    with _GLOBAL_GENERATORS:
        saved = random.getstate(), np.random.get_state(), torch.get_rng_state()
        seed = int(rng.integers(2**32))
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(saved[0])
            np.random.set_state(saved[1])
            torch.set_rng_state(saved[2])
