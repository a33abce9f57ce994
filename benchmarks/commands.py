"""Whole commands: against the first release's on the same machine, and on a Dask cluster."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from distributed import LocalCluster

import maml_analysis as ma
from benchmarks.measuring import Row, alternating, first_release, seconds
from tests.builders import ROOT, flags

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
LOOPBACK["worker_dashboard_address"] = "127.0.0.1:0"


def rows() -> Iterator[Row]:
    yield Row("`--help`", seconds(lambda: _run(ROOT, "train", "--help"), 3), " s", at_most=1)
    with first_release() as release, tempfile.TemporaryDirectory() as run:
        # The first release trains the run, since it cannot open a later one.
        _run(release, "train", "--env", "navigation", "--out", run)
        rep_change = partial(_seconds_of, "rep-change", "--run", run)

        def against_release(work: str, time_of: Callable[[Path], float], aim: float, n: int) -> Row:
            now, then = alternating(partial(time_of, ROOT), partial(time_of, release), repeats=n)
            detail = f"{now:.1f} s against {then:.1f} s"
            return Row(f"{work}, against the first release", then / now, "x", aim, detail=detail)

        yield against_release("from the command to the first ML10 rollout", _start_up, 7 / 4, 3)
        yield against_release("default rep-change on navigation", rep_change, 16 / 8, 3)
        yield against_release("`make demo`", partial(_seconds_of, "study", "demo"), 143 / 80, 1)
    yield _on_dask()


def _run(package: Path, *words: object) -> None:
    """The command of the package in that folder, which may be another revision."""
    command = [sys.executable, "-m", "maml_analysis", *map(str, words)]
    subprocess.run(command, cwd=package, check=True, capture_output=True)


def _seconds_of(*words_and_package: object) -> float:
    *words, package = words_and_package
    with tempfile.TemporaryDirectory() as out:
        return seconds(lambda: _run(package, *words, "--out", out))


def _start_up(package: Path) -> float:
    """Until both workers have returned a first rollout, of one step."""
    with tempfile.TemporaryDirectory() as out:
        smallest = flags(num_iterations=1, meta_batch_size=2, max_path_length=1, workers=2)
        began = time.time()
        _run(package, "train", "--env", "ml10", "--out", out, *smallest)
        logged = Path(out, "metrics.csv").stat().st_mtime
        return logged - began - float(ma.load_run(out).metrics["update_seconds"].iloc[0])


def _on_dask() -> Row:
    study = {"methods": ["maml-trpo"], "seeds": 2, "settings": {"num_iterations": 20}}
    with tempfile.TemporaryDirectory() as folder:
        (source := Path(folder, "study.json")).write_text(json.dumps(study | {"analyses": {}}))
        with LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as cluster:
            places = ("--scheduler", cluster.scheduler_address), ("--workers", 2)
            timings = (partial(_seconds_of, "study", source, *place, ROOT) for place in places)
            dask, local = alternating(*timings, repeats=3)
    work, detail = "a study on Dask, over local workers", f"{dask:.1f} s against {local:.1f} s"
    return Row(work, dask / local, "x", at_most=1.1, detail=detail)
