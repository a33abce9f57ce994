"""Calling a user's code so that its faults are named and its randomness repeats."""

import random
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from maml_analysis.errors import EnvironmentFault, InputError

_GLOBAL_GENERATORS = threading.RLock()


@contextmanager
def reporting_faults(name: str, place: str) -> Iterator[None]:
    """Put the traceback into the message, where it survives the trip from a worker.

    `sys.exit` is a fault too: it would end the whole program as if all were well.
    """
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        frames = error.__traceback__ and error.__traceback__.tb_next
        trace = "".join(traceback.format_exception(type(error), error, frames))
        raise EnvironmentFault(f"{name} failed {place}:\n{trace}") from error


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
