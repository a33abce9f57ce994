"""Whole commands: the help, and a study on a Dask cluster."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from distributed import LocalCluster

from benchmarks.measuring import Row, alternating, seconds

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
LOOPBACK["worker_dashboard_address"] = "127.0.0.1:0"


def rows() -> Iterator[Row]:
    yield Row("`--help`", seconds(lambda: _run("train", "--help"), 3), " s", at_most=1)
    yield _on_dask()


def _run(*words: object) -> None:
    command = [sys.executable, "-m", "maml_analysis", *map(str, words)]
    subprocess.run(command, check=True, capture_output=True)


def _seconds_of(*words: object) -> float:
    with tempfile.TemporaryDirectory() as out:
        return seconds(lambda: _run(*words, "--out", out))


def _on_dask() -> Row:
    study = {"methods": ["maml-trpo"], "seeds": 2, "settings": {"num_iterations": 20}}
    with tempfile.TemporaryDirectory() as folder:
        (source := Path(folder, "study.json")).write_text(json.dumps(study | {"analyses": {}}))
        with LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as cluster:
            places = ("--scheduler", cluster.scheduler_address), ("--workers", 2)
            timings = (partial(_seconds_of, "study", source, *place) for place in places)
            dask, local = alternating(*timings, repeats=3)
    work, detail = "a study on Dask, over local workers", f"{dask:.1f} s against {local:.1f} s"
    return Row(work, dask / local, "x", at_most=1.1, detail=detail)
