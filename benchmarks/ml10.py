"""Whole ML10 iterations: each preset over its physics, scaling over workers, and memory."""

import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from benchmarks.bare_arm import bare_seconds
from benchmarks.measuring import ML10, Iteration, Row, iteration_time, learner, peak_gb
from maml_analysis.assembly import build
from maml_analysis.learning import loop
from maml_analysis.learning.collection import collect
from maml_analysis.learning.groups import group_tasks
from maml_analysis.seeding import derive_seed
from maml_analysis.store.run import open_run, state_of
from maml_analysis.workers.pool import Workers
from tests.builders import ROOT, flags

TRAINED = ROOT / "results/ml10/runs/ml10/multitask-ppo/seed1"
"""A run spends nearly all its time with a policy that touches things, which physics pays for."""
LIMITS = {
    "multitask-ppo": 1.6,
    "maml-ppo": 1.6,
    "anil-ppo": 1.6,
    "maml-trpo": 1.4,
    "anil-trpo": 1.4,
}


def rows() -> Iterator[Row]:
    with Workers(2) as workers:
        for algo in ("multitask-trpo", "multitask-ppo"):  # For the imports and the models.
            _iteration_and_physics(algo, workers)
        for algo, limit in LIMITS.items():
            ours, bare = _iteration_and_physics(algo, workers)
            work, detail = (
                f"ML10 iteration of {algo}, over bare physics",
                f"{ours} against {bare:.2f} s",
            )
            yield Row(work, ours.total / bare, "x", at_most=limit, detail=detail)
    two, one = (iteration_time(ML10 | {"meta_batch_size": 10}, 2, workers) for workers in (2, 1))
    detail = f"{two} against {one.total:.2f} s"
    yield Row("ML10, two workers against one", one.total / two.total, "x", 1.7, detail=detail)
    with tempfile.TemporaryDirectory() as out:
        words = flags(env="ml10", num_iterations=2, workers=2, out=out)
        peak = peak_gb([sys.executable, "-m", "maml_analysis", "train", *words])
    yield Row("ML10 peak memory, all processes", peak, " GB", at_most=2)


def _iteration_and_physics(algo: str, workers: Workers) -> tuple[Iteration, float]:
    """One iteration on two cores, and the physics of the same actions shared between the two."""
    config, method, family, params = learner({"env": "ml10", "algo": algo})
    trained = state_of(open_run(TRAINED))
    state = replace(trained, iteration=0, params=params | trained.params, optimizer={})
    schedule = build(loop.Schedule, config, num_iterations=1)
    seed = derive_seed(schedule.seed, "iteration", 1)
    tasks = family.sample_tasks(schedule.meta_batch_size, seed)
    groups = group_tasks(method, family, tasks, max(schedule.episodes), seed)
    batches = collect(groups, state.params, schedule.episodes, workers).experience.batches
    ((_, metrics),) = loop.train(method, schedule, family, state, workers)
    jobs = [
        partial(
            bare_seconds, group, actions.double().numpy().reshape(-1, method.adapt_path_length, 4)
        )
        for batch in batches
        for group, actions in zip(groups, batch.actions, strict=True)
    ]
    bare = sum(workers.run(jobs)) / workers.count
    return Iteration(metrics["sampling_seconds"], metrics["update_seconds"]), bare
