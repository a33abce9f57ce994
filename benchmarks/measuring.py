"""Timing, memory, and a row of the table."""

import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import psutil

from maml_analysis.assembly import build, make_method
from maml_analysis.config.training import TrainConfig
from maml_analysis.envs.family import Family
from maml_analysis.learning import loop
from maml_analysis.learning.method import Method
from maml_analysis.learning.parameters import Params
from maml_analysis.seeding import generator
from maml_analysis.workers.pool import Workers
from tests.builders import complete

# The MAML paper's plain losses, whatever the presets say. The Fisher fraction is the preset's.
_PLAIN = {"activation": "tanh", "gae_lambda": 1.0, "curvature": False, "bound_unadapted": False}
_PLAIN |= {"max_kl": 0.01, "cg_damping": 0.01}
NAVIGATION = _PLAIN | {"meta_batch_size": 20, "adapt_batch_size": 20, "hidden_sizes": (64, 64)}
NAVIGATION |= {"inner_lr": 0.1}
ML10 = _PLAIN | {"env": "ml10", "meta_batch_size": 20, "adapt_batch_size": 10}
ML10 |= {"max_path_length": 150, "hidden_sizes": (100, 100), "baseline": "linear"}
ML10 |= {"inputs": "plain", "pretrain_iterations": 0, "fisher_fraction": 0.1}
ML10 |= {"unadapted_weight": 0, "entropy_bonus": 0, "saturation_penalty": 0}


@dataclass
class Row:
    work: str
    value: float
    unit: str
    at_least: float | None = None
    at_most: float | None = None
    detail: str = ""

    def __str__(self) -> str:
        if self.at_least is not None:
            target, met = f"≥ {self.at_least:g}", self.value >= self.at_least
        else:
            target, met = f"≤ {self.at_most:g}", self.value <= self.at_most
        cells = self.work, f"{self.value:.3g}{self.unit}", target + self.unit
        return f"| {' | '.join(cells)} | {'yes' if met else 'NO'} | {self.detail} |"


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The median time of a call."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def alternating(*works: Callable[[], float], repeats: int) -> list[float]:
    """Medians of timings taken in turn, so that a machine's changing speed touches all alike."""
    times = [[work() for work in works] for _ in range(repeats)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def resident_gb(process: psutil.Process) -> float:
    """Of a process and its children. Pages that forks share count once (Linux's PSS)."""
    return sum(p.memory_full_info().pss for p in (process, *process.children(recursive=True))) / 1e9


def peak_gb(command: list[str]) -> float:
    peak = 0.0
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, resident_gb(process))
            time.sleep(0.1)
    if process.returncode:
        raise RuntimeError(f"{command} ended with status {process.returncode}")
    return peak


def learner(settings: dict[str, Any]) -> tuple[TrainConfig, Method, Family, Params]:
    config, family = complete(settings)
    method = make_method(config, family)
    return config, method, family, method.initial_params(generator(0))


def iterations(settings: dict[str, Any], count: int, workers: int) -> Iterator[loop.Metrics]:
    config, method, family, params = learner(settings | {"num_iterations": count})
    schedule, start = build(loop.Schedule, config), loop.State(0, 0, params, {})
    with Workers(workers) as pool:
        for _, metrics in loop.train(method, schedule, family, start, pool):
            yield metrics


class Iteration(NamedTuple):
    sampling: float
    update: float

    @property
    def total(self) -> float:
        return self.sampling + self.update

    def __str__(self) -> str:
        return f"{self.total:.2f} s (sampling {self.sampling:.2f}, update {self.update:.2f})"


def iteration_time(settings: dict[str, Any], timed: int, workers: int = 2) -> Iteration:
    """Medians over `timed` iterations, after one that starts the workers."""
    rows = list(iterations(settings, timed + 1, workers))[1:]
    parts = ("sampling_seconds", "update_seconds")
    return Iteration(*(statistics.median(row[part] for row in rows) for part in parts))
