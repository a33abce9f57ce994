"""Independent random streams, named by what they are for."""

import zlib

import numpy as np


def derive_seed(seed: int, *path: int | str) -> int:
    """The seed of the stream that `path` names, such as ("rollout", iteration, task index)."""
    key = [zlib.crc32(part.encode()) if isinstance(part, str) else part for part in path]
    return int(np.random.SeedSequence(seed, spawn_key=key).generate_state(1, np.uint64)[0])


def generator(seed: int, *path: int | str) -> np.random.Generator:
    return np.random.default_rng(derive_seed(seed, *path))
