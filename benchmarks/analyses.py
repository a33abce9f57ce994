"""The measures' memory, and the default analyses on ML10 from command to figure."""

import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Iterator

import numpy as np

import maml_analysis as ma
from benchmarks.measuring import Row, seconds


def rows() -> Iterator[Row]:
    for name in ("cka_linear", "cca"):
        (small, _), (large, time) = (_peak_bytes(name, samples) for samples in (10_000, 100_000))
        detail = f"100,000 x 512: {large / 1e9:.1f} GB and {time:.0f} s"
        yield Row(
            f"{name} memory, ten times the samples", large / small, "x", at_most=11, detail=detail
        )
    with tempfile.TemporaryDirectory() as folder:
        ma.train(env="ml10", num_iterations=0, out=folder)
        for name, limit in (("rep-change", 120), ("continual", 300)):
            command = [sys.executable, "-m", "maml_analysis", name, "--run", folder]
            time = seconds(lambda c=command: subprocess.run(c, check=True, capture_output=True))
            yield Row(f"default {name} on ML10", time, " s", at_most=limit)


def _peak_bytes(name: str, samples: int) -> tuple[int, float]:
    """The peak of NumPy's allocations beyond the inputs, and the time."""
    x, y = np.random.default_rng(0).standard_normal((2, samples, 512), dtype=np.float32)
    tracemalloc.start()
    time = seconds(lambda: ma.compare(x, y, name))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak, time
