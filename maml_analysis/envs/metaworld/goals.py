"""The benchmarks' classes and goals. Run this module to rebuild the packaged `goals.npz`."""

from functools import cache
from pathlib import Path
from pickle import loads

import metaworld
import numpy as np
from metaworld.env_dict import ALL_V3_ENVIRONMENTS, ML10_V3, ML45_V3

from maml_analysis.errors import unknown_name

PACKAGED_SEED = 42
_VALIDATION_OFFSET = 2**30
"""Meta-World draws ML1's training goals from a seed, and its test goals from the next."""
_PACKAGED = Path(__file__).with_name("goals.npz")
ALL_CLASSES = tuple(ALL_V3_ENVIRONMENTS)
_BENCHMARKS = ("ml10", "ml45", *(f"ml1-{name}" for name in ALL_CLASSES))


def class_names(benchmark: str, split: str) -> tuple[str, ...]:
    if benchmark not in _BENCHMARKS:
        raise unknown_name("family", benchmark, _BENCHMARKS)
    if benchmark.startswith("ml1-"):
        return (benchmark.removeprefix("ml1-"),)
    classes = ML10_V3 if benchmark == "ml10" else ML45_V3
    return tuple(classes["train" if split == "train" else "test"])


@cache
def goals(benchmark: str, seed: int, split: str, name: str) -> np.ndarray:
    """The class's 50 `rand_vec`s, one a row."""
    benchmark = f"ml1-{name}" if split == "validation" else benchmark
    key = f"{benchmark}.{split}.{name}"
    if seed != PACKAGED_SEED:
        return (_validation(name, seed) if split == "validation" else build(benchmark, seed))[key]
    with np.load(_PACKAGED) as packaged:
        return np.asarray(packaged[key])


@cache
def build(benchmark: str, seed: int) -> dict[str, np.ndarray]:
    """Ask Meta-World for the goals, which takes it up to a minute."""
    made: metaworld.Benchmark
    if benchmark.startswith("ml1-"):
        made = metaworld.ML1(benchmark.removeprefix("ml1-"), seed=seed)
    else:
        made = (metaworld.ML10 if benchmark == "ml10" else metaworld.ML45)(seed=seed)
    return {
        f"{benchmark}.{split}.{name}": np.array(
            [loads(task.data)["rand_vec"] for task in tasks if task.env_name == name]
        )
        for split, tasks in (("train", made.train_tasks), ("test", made.test_tasks))
        for name in class_names(benchmark, split)
    }


def _validation(name: str, seed: int) -> dict[str, np.ndarray]:
    """The training goals of another seed."""
    drawn = build(f"ml1-{name}", (seed + _VALIDATION_OFFSET) % 2**32)
    return {f"ml1-{name}.validation.{name}": drawn[f"ml1-{name}.train.{name}"]}


if __name__ == "__main__":
    arrays = {key: rows for name in _BENCHMARKS for key, rows in build(name, PACKAGED_SEED).items()}
    for name in ALL_CLASSES:
        arrays |= _validation(name, PACKAGED_SEED)
    np.savez_compressed(_PACKAGED, allow_pickle=False, **arrays)
