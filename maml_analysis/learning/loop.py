"""The one training loop."""

import operator
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import torch

from maml_analysis.envs.family import Family
from maml_analysis.envs.labelled import LabelledFamily
from maml_analysis.envs.tasks import Task
from maml_analysis.errors import InputError, NumericalError
from maml_analysis.learning.collection import collect
from maml_analysis.learning.critic import CriticState
from maml_analysis.learning.groups import group_tasks
from maml_analysis.learning.meta_objective import MetaObjective
from maml_analysis.learning.method import Method
from maml_analysis.learning.outer_step import OuterState
from maml_analysis.learning.parameters import Params, detached, on_device
from maml_analysis.learning.part import Part
from maml_analysis.learning.recurrent.feedback import MOMENTS, Moments
from maml_analysis.learning.recurrent.ppo import RecurrentPpoStep
from maml_analysis.learning.recurrent.trials import for_update, play
from maml_analysis.learning.supervised.objective import LabelledObjective
from maml_analysis.learning.trajectories import Trajectories
from maml_analysis.seeding import derive_seed, generator
from maml_analysis.user_code.calling import keeping_to
from maml_analysis.workers.pool import Workers

Metrics = dict[str, float]
REVISION = 1
"""Raise it when the same settings come to train other numbers. Studies then keep the two apart."""


@dataclass(frozen=True)
class State:
    """All that the next iteration depends on. Randomness derives from the iteration's number."""

    iteration: int
    env_steps: int
    params: Params
    optimizer: OuterState
    critic: CriticState = field(default_factory=dict)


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
    outer_batch_size: int = 0

    @property
    def episodes(self) -> list[int]:
        """Of each task in an iteration: for each inner step, then for the outer step."""
        last = self.outer_batch_size or self.adapt_batch_size
        return [self.adapt_batch_size] * self.training_steps + [last]

    @property
    def trials(self) -> int:
        """Of each task in an iteration, for a policy with memory."""
        return self.outer_batch_size or 1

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
        iterate = _on_trials if method.policy.network.has_memory else _through_inner_steps
        state, metrics, scores, sampled = iterate(
            method, schedule, family, tasks, state, seed, workers, device
        )
        metrics |= {"sampling_seconds": sampled - began}
        metrics |= {"update_seconds": time.perf_counter() - sampled}
        metrics |= {name: float(values.mean()) for name, values in scores.items()}
        if schedule.eval_every and iteration % schedule.eval_every == 0:
            metrics |= _meta_test(method, schedule, family, state.params, workers)
        yield state, {"iteration": iteration, "env_steps": state.env_steps} | metrics


class _Iteration(NamedTuple):
    state: State
    metrics: Metrics
    scores: dict[str, np.ndarray]
    """One value for each task."""
    sampled: float
    """The time at which the update began."""


def _through_inner_steps(
    method: Method,
    schedule: Schedule,
    family: Family,
    tasks: Sequence[Task],
    state: State,
    seed: int,
    workers: Workers,
    device: str,
) -> _Iteration:
    """Labelled samples do not depend on the learner, so their scores come with the outer step."""
    if isinstance(family, LabelledFamily):
        labelled = LabelledObjective(
            method, family, tasks, schedule.training_steps, workers, device
        )
        sampled, update = time.perf_counter(), _updated(labelled, state, [], seed, workers, device)
        # Labels come in a random order, so before adapting a classifier can only guess.
        is_guessing = family.discrete and schedule.training_steps
        scores = labelled.scores(on_device(state.params, device), 1 if is_guessing else None)
        return _Iteration(*update, scores, sampled)
    groups = group_tasks(method, family, tasks, max(schedule.episodes), seed)
    experience, scores, trajectories = collect(groups, state.params, schedule.episodes, workers)
    objective, sampled = MetaObjective(method, experience.to(device), workers), time.perf_counter()
    update = _updated(objective, state, trajectories, seed, workers, device)
    return _Iteration(*update, scores, sampled)


def _on_trials(
    method: Method,
    schedule: Schedule,
    family: Family,
    tasks: Sequence[Task],
    state: State,
    seed: int,
    workers: Workers,
    device: str,
) -> _Iteration:
    """A policy with memory takes no inner step. It is multi-task PPO, whose episodes are trials."""
    assert isinstance(method.outer, RecurrentPpoStep)
    steps, scores = play(method, family, tasks, state.params, schedule.trials, seed, workers)
    sampled, trials = time.perf_counter(), for_update(method, state.params, steps).to(device)
    start = on_device(state.params, device), on_device(state.optimizer, device)
    params, optimizer, metrics = method.outer.update(
        method, trials, *start, generator(seed, "deal")
    )
    moments = Moments(*params[MOMENTS].tolist()).updated(steps.rewards, steps.changes)
    params |= {MOMENTS: torch.tensor(moments, dtype=torch.float32)}
    reached = _next_state(state, len(steps.rewards), params, optimizer, {})
    return _Iteration(reached, metrics, scores, sampled)


def _updated(
    objective: MetaObjective,
    state: State,
    trajectories: Sequence[Trajectories],
    seed: int,
    workers: Workers,
    device: str,
) -> tuple[State, Metrics]:
    """The outer step, and on another thread the critic's."""
    method, experience = objective.method, objective.experience
    fits = []
    if method.critic:
        rng = generator(seed, "critic")
        advantages, fit = method.critic.advantages(
            trajectories, method.advantages, state.critic, rng
        )
        experience, fits = experience.with_advantages(advantages).to(device), [fit]
        objective = MetaObjective(method, experience, workers)
    fitting = workers.on_threads(operator.call, fits)
    with keeping_to("give the parameters, its state and its metrics", method.outer, "step"):
        params, optimizer, metrics = method.outer.step(
            objective,
            on_device(state.params, device),
            on_device(state.optimizer, device),
            generator(seed, "fisher"),
        )
    critic, critic_metrics = next(fitting, (state.critic, Metrics()))
    steps = sum(int(batch.weights.count_nonzero()) for batch in experience.batches)
    return _next_state(state, steps, params, optimizer, critic), critic_metrics | metrics


def _next_state(
    old: State, steps: int, params: Params, optimizer: OuterState, critic: CriticState
) -> State:
    if not all(value.isfinite().all() for value in params.values()):
        raise NumericalError("the outer step made the parameters non-finite")
    if not all(map(torch.is_tensor, optimizer.values())):
        raise InputError("an outer step's state must hold tensors only, so that it can be saved")
    ordered = {name: params[name] for name in old.params}
    params, optimizer = (on_device(detached(each), "cpu") for each in (ordered, optimizer))
    return State(old.iteration + 1, old.env_steps + steps, params, optimizer, critic)


def _meta_test(
    method: Method, schedule: Schedule, family: Family, params: Params, workers: Workers
) -> Metrics:
    """Scores on the same held-out tasks each time, from a stream that training never uses."""
    seed, episodes = derive_seed(0, "meta-test"), schedule.adapt_batch_size
    tasks = family.sample_tasks(schedule.eval_tasks, seed, "test")
    if isinstance(family, LabelledFamily):
        scores = LabelledObjective(method, family, tasks, schedule.adapt_steps, workers).scores(
            params
        )
    elif method.policy.network.has_memory:
        scores = play(method, family, tasks, params, schedule.trials, seed, workers).scores
    else:
        groups = group_tasks(replace(method, critic=None), family, tasks, episodes, seed)
        scores = collect(groups, params, [episodes] * (schedule.adapt_steps + 1), workers).scores
    names = (f"{when}_{name}" for name in family.scores.names for when in ("pre", "post"))
    return {f"test_{name}": float(scores[name].mean()) for name in names}
