"""Importing a user's code, and calling it so that its faults and its randomness stay its own."""

import importlib
import random
import runpy
import sys
import traceback
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from maml_analysis.errors import EnvironmentFault, InputError, unknown_name


@lru_cache(maxsize=2)
def load(name: str, folder: Path, token: uuid.UUID) -> tuple[Callable[[], Any], list[Any]]:
    """The user's callable, and the list of the instances that this process has made of it."""
    source, _, attribute = name.rpartition(":")
    path = folder / Path(source).expanduser() if source.endswith(".py") else None
    if path and not path.is_file():
        raise InputError(f"there is no file {source}")
    # As `python file.py` and `python -m module` would, let the code import its neighbours.
    if (neighbours := str(path.parent if path else folder)) not in sys.path:
        sys.path.append(neighbours)
    with blamed(name, "while being imported"):
        try:
            names = runpy.run_path(str(path)) if path else vars(importlib.import_module(source))
        except ModuleNotFoundError as error:
            raise InputError(f"cannot import {source}: {error}") from None
    if not callable(names.get(attribute)):
        public = [key for key, value in names.items() if callable(value) and key[0] != "_"]
        raise unknown_name(f"callable in {source}", attribute, public)
    return names[attribute], []


@contextmanager
def blamed(name: str, place: str) -> Iterator[None]:
    """Put the traceback into the message, where it survives the trip from a worker."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        frames = error.__traceback__ and error.__traceback__.tb_next
        trace = "".join(traceback.format_exception(type(error), error, frames))
        raise EnvironmentFault(f"{name} failed {place}:\n{trace}") from error


@contextmanager
def seeded_globals(rng: np.random.Generator) -> Iterator[None]:
    """Many environments draw from the global generators: seed them, and put them back after."""
    saved = random.getstate(), np.random.get_state()
    seed = int(rng.integers(2**32))
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(saved[0])
        np.random.set_state(saved[1])
