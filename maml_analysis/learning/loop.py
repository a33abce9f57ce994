"""The one training loop."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from maml_analysis.envs.family import Family, Task
from maml_analysis.learning.inner import adapt
from maml_analysis.learning.meta_objective import Experience, MetaObjective
from maml_analysis.learning.outer import Optimizer, outer_step
from maml_analysis.learning.parameters import Params, distance, on_device, select
from maml_analysis.learning.policy import Policy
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
    optimizer: Optimizer


def train(
    policy: Policy, family: Family, state: State, workers: Workers, device: str = "cpu"
) -> Iterator[tuple[State, Metrics]]:
    """Yield the state and the metrics after each iteration, from `state` to the last."""
    config = policy.config
    for iteration in range(state.iteration + 1, config.num_iterations + 1):
        began = time.perf_counter()
        seed = derive_seed(config.seed, "iteration", iteration)
        tasks = family.sample_tasks(config.meta_batch_size, seed, "train")
        steps = config.training_steps
        experience, scores = gather(policy, family, state.params, tasks, seed, steps, workers)
        sampled = time.perf_counter()

        params, optimizer, metrics = outer_step(
            MetaObjective(policy, experience.to(device), workers),
            on_device(state.params, device),
            on_device(state.optimizer, device),
            generator(seed, "fisher"),
        )
        env_steps = state.env_steps + sum(
            int(b.weights.count_nonzero()) for b in experience.batches
        )
        state = State(iteration, env_steps, on_device(params, "cpu"), on_device(optimizer, "cpu"))
        metrics |= {"sampling_seconds": sampled - began}
        metrics |= {"update_seconds": time.perf_counter() - sampled}
        metrics |= {name: float(values.mean()) for name, values in scores.items()}
        if config.eval_every and iteration % config.eval_every == 0:
            metrics |= _meta_test(policy, family, state.params, workers)
        yield state, {"iteration": iteration, "env_steps": env_steps} | metrics


def gather(
    policy: Policy,
    family: Family,
    params: Params,
    tasks: Sequence[Task],
    seed: int,
    steps: int,
    workers: Workers,
) -> tuple[Experience, Scores]:
    """Adapt to every task for `steps` steps, in jobs, and join what they saw in task order."""
    groups = group_tasks(policy, family, tasks, policy.config.adapt_batch_size, seed)
    parts = workers.run([partial(_explore, group, params, steps) for group in groups])
    experiences, scores = zip(*parts, strict=True)
    joined = {name: np.concatenate([part[name] for part in scores]) for name in scores[0]}
    return Experience.join(experiences), joined


def _explore(group: TaskGroup, meta_params: Params, steps: int) -> tuple[Experience, Scores]:
    config = group.policy.config
    params = start = group.start(meta_params)
    rollouts, moves = [group.roll_out(params, config.adapt_batch_size, "adapt", 0)], []
    for step in range(1, steps + 1):
        old, params = params, adapt(group.policy, params, rollouts[-1].batch)
        moves.append({k: params[k] - old[k] for k in select(params, config.adapted_groups)})
        rollouts.append(group.roll_out(params, config.adapt_batch_size, "adapt", step))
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


def _meta_test(policy: Policy, family: Family, params: Params, workers: Workers) -> Metrics:
    """Scores on the same held-out tasks each time, from a stream that training never uses."""
    config = policy.config
    seed = derive_seed(0, "meta-test")
    tasks = family.sample_tasks(config.eval_tasks, seed, "test")
    _, scores = gather(policy, family, params, tasks, seed, config.adapt_steps, workers)
    names = ("pre_return", "post_return", "pre_success", "post_success")
    return {f"test_{name}": float(scores[name].mean()) for name in names}
