"""Whole ML10 iterations: time, memory, scaling over workers, and start-up."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

from benchmarks.measuring import ML10, Row, iteration_time, peak_gb, seconds
from maml_analysis.api.runs import load_run
from tests.builders import flags


def rows() -> Iterator[Row]:
    two, one = (iteration_time(ML10, 4, workers) for workers in (2, 1))
    yield Row("ML10 iteration", two.total, " s", at_most=5.5, detail=str(two))
    yield Row(
        "ML10, two workers against one", one.total / two.total, "x", 1.7, detail=f"one: {one}"
    )
    with tempfile.TemporaryDirectory() as folder:
        peak = peak_gb(_training(f"{folder}/a", num_iterations=3))
        yield Row("ML10 peak memory, all processes", peak, " GB", at_most=2)
        start_up = statistics.median(_start_up(f"{folder}/{number}") for number in range(3))
        yield Row("from the command to the first ML10 rollout", start_up, " s", at_most=8)
    asking = [sys.executable, "-m", "maml_analysis", "train", "--help"]
    yield Row(
        "`--help`", seconds(lambda: subprocess.run(asking, capture_output=True), 3), " s", at_most=1
    )


def _start_up(out: str) -> float:
    """Until both workers have returned a first rollout, of one step."""
    began = time.time()
    smallest = _training(out, num_iterations=1, meta_batch_size=2, max_path_length=1)
    subprocess.run(smallest, check=True, capture_output=True)
    run = load_run(out)
    logged = (run.path / "metrics.csv").stat().st_mtime
    return logged - began - float(run.metrics["update_seconds"].iloc[0])


def _training(out: str, **changes: int) -> list[str]:
    settings = {key: value for key, value in ML10.items() if not isinstance(value, bool)} | changes
    return [sys.executable, "-m", "maml_analysis", "train", *flags(out=out, workers=2, **settings)]
