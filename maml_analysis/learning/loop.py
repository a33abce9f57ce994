"""The one training loop."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from maml_analysis.envs.family import Family
from maml_analysis.errors import InputError, NumericalError
from maml_analysis.learning.meta_objective import Experience, MetaObjective
from maml_analysis.learning.method import Method
from maml_analysis.learning.outer import OuterState
from maml_analysis.learning.parameters import Params, detached, distance, on_device, select
from maml_analysis.learning.part import Part
from maml_analysis.learning.sampling import TaskGroup, group_tasks
from maml_analysis.seeding import derive_seed, generator
from maml_analysis.workers import Workers

Metrics = dict[str, float]
Scores = dict[str, np.ndarray]
"""One value for each task."""


@dataclass(frozen=True)
class State:
    """All that the next iteration depends on. Randomness derives from the iteration's number."""

    iteration: int
    env_steps: int
    params: Params
    optimizer: OuterState


@dataclass(frozen=True)
class Schedule(Part):
    """How much a run samples, and for how long."""

    seed: int
    num_iterations: int
    meta_batch_size: int
    adapt_batch_size: int
    adapt_steps: int
    training_steps: int
    """Inner steps taken in training: the baselines adapt only at test time."""
    eval_every: int
    eval_tasks: int

    def settings(self) -> set[str]:
        return super().settings() - (set() if self.eval_every else {"eval_tasks"})


def train(
    method: Method,
    schedule: Schedule,
    family: Family,
    state: State,
    workers: Workers,
    device: str = "cpu",
) -> Iterator[tuple[State, Metrics]]:
    """Yield the state and the metrics after each iteration, from `state` to the last."""
    for iteration in range(state.iteration + 1, schedule.num_iterations + 1):
        began = time.perf_counter()
        seed = derive_seed(schedule.seed, "iteration", iteration)
        tasks = family.sample_tasks(schedule.meta_batch_size, seed, "train")
        groups = group_tasks(method, family, tasks, schedule.adapt_batch_size, seed)
        experience, scores = collect(
            groups, state.params, schedule.adapt_batch_size, schedule.training_steps, workers
        )
        sampled = time.perf_counter()

        params, optimizer, metrics = method.outer.step(
            MetaObjective(method, experience.to(device), workers),
            on_device(state.params, device),
            on_device(state.optimizer, device),
            generator(seed, "fisher"),
        )
        state = _next_state(state, experience, params, optimizer)
        del experience  # Or two iterations' episodes would be in memory at once.
        metrics = metrics | {"sampling_seconds": sampled - began}
        metrics |= {"update_seconds": time.perf_counter() - sampled}
        metrics |= {name: float(values.mean()) for name, values in scores.items()}
        if schedule.eval_every and iteration % schedule.eval_every == 0:
            metrics |= _meta_test(method, schedule, family, state.params, workers)
        yield state, {"iteration": iteration, "env_steps": state.env_steps} | metrics


def _next_state(old: State, experience: Experience, params: Params, optimizer: OuterState) -> State:
    if not all(value.isfinite().all() for value in params.values()):
        raise NumericalError("the outer step made the parameters non-finite")
    if not all(map(torch.is_tensor, optimizer.values())):
        raise InputError("an outer step's state must hold tensors only, so that it can be saved")
    env_steps = old.env_steps + sum(int(b.weights.count_nonzero()) for b in experience.batches)
    ordered = {name: params[name] for name in old.params}
    on_cpu = (on_device(detached(each), "cpu") for each in (ordered, optimizer))
    return State(old.iteration + 1, env_steps, *on_cpu)


def collect(
    groups: Sequence[TaskGroup], params: Params, episodes: int, steps: int, workers: Workers
) -> tuple[Experience, Scores]:
    """Adapt to every task for `steps` steps, in jobs, and join what they saw in task order."""
    parts = workers.run([partial(_explore, group, params, episodes, steps) for group in groups])
    experiences, scores = zip(*parts, strict=True)
    joined = {name: np.concatenate([part[name] for part in scores]) for name in scores[0]}
    return Experience.join(experiences), joined


def _explore(
    group: TaskGroup, meta_params: Params, episodes: int, steps: int
) -> tuple[Experience, Scores]:
    params = start = group.start(meta_params)
    rollouts, moves = [group.roll_out(params, episodes, "adapt", 0)], []
    for step in range(1, steps + 1):
        old, params = params, group.method.adapt(params, rollouts[-1].batch)
        moves.append({k: params[k] - old[k] for k in select(params, group.method.groups)})
        rollouts.append(group.roll_out(params, episodes, "adapt", step))
    before, after = rollouts[0].episodes, rollouts[-1].episodes
    scores = {
        "pre_return": before.mean_return(),
        "post_return": after.mean_return(),
        "pre_success": before.success_rate(),
        "post_success": after.success_rate(),
        "gain": after.mean_return() - before.mean_return(),
        "episode_length": after.mean_length(),
        "inner_step_size": distance(start, params).numpy(),
    }
    return Experience([rollout.batch for rollout in rollouts], moves), scores


def _meta_test(
    method: Method, schedule: Schedule, family: Family, params: Params, workers: Workers
) -> Metrics:
    """Scores on the same held-out tasks each time, from a stream that training never uses."""
    seed, episodes = derive_seed(0, "meta-test"), schedule.adapt_batch_size
    tasks = family.sample_tasks(schedule.eval_tasks, seed, "test")
    groups = group_tasks(method, family, tasks, episodes, seed)
    _, scores = collect(groups, params, episodes, schedule.adapt_steps, workers)
    names = ("pre_return", "post_return", "pre_success", "post_success")
    return {f"test_{name}": float(scores[name].mean()) for name in names}
