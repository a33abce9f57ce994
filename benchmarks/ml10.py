"""Whole ML10 iterations: time, memory, scaling over workers, and start-up."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress

import psutil

from benchmarks.measuring import ML10, Row, iteration_time, resident_gb, seconds
from tests.builders import flags


def rows() -> Iterator[Row]:
    two, one = (iteration_time(ML10, 4, workers) for workers in (2, 1))
    yield Row("ML10 iteration", two.total, " s", at_most=5.5, detail=str(two))
    yield Row(
        "ML10, two workers against one", one.total / two.total, "x", 1.7, detail=f"one: {one}"
    )
    with tempfile.TemporaryDirectory() as folder:
        with psutil.Popen(
            _training(f"{folder}/a", num_iterations=3), stdout=subprocess.DEVNULL
        ) as process:
            peak = 0.0
            while process.poll() is None:
                with suppress(psutil.NoSuchProcess):
                    peak = max(peak, resident_gb(process))
                time.sleep(0.05)
        yield Row("ML10 peak memory, all processes", peak, " GB", at_most=2)
        smallest = _training(f"{folder}/b", num_iterations=1, meta_batch_size=2, max_path_length=1)
        start_up = seconds(lambda: subprocess.run(smallest, check=True, capture_output=True))
        detail = "a whole command of one tiny iteration"
        yield Row(
            "from the command to the first ML10 rollout", start_up, " s", at_most=8, detail=detail
        )
    asking = [sys.executable, "-m", "maml_analysis", "train", "--help"]
    yield Row(
        "`--help`", seconds(lambda: subprocess.run(asking, capture_output=True), 3), " s", at_most=1
    )


def _training(out: str, **changes: int) -> list[str]:
    settings = {key: value for key, value in ML10.items() if key != "curvature"} | changes
    return [sys.executable, "-m", "maml_analysis", "train", *flags(out=out, workers=2, **settings)]
