"""The contracts of a policy's parts, to run on your own. The built-in ones pass the same checks.

Each function takes what its setting takes, and any other training settings as keywords. It raises
an `AssertionError` that says what does not hold, or the `InputError` that training would raise.

>>> from maml_analysis.testing import check_network
>>> check_network(MyNetwork, env="cheetah-dir")
"""

import copy
import math
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import torch
from torch import Tensor

from maml_analysis.analyses.own import question_of
from maml_analysis.api.analyses import analyse
from maml_analysis.api.request import inspect_and_resolve
from maml_analysis.api.training import train
from maml_analysis.assembly import make_method
from maml_analysis.envs.family import Family
from maml_analysis.errors import RunWarning
from maml_analysis.learning.calibration import calibrated_rate
from maml_analysis.learning.collection import collect
from maml_analysis.learning.groups import group_tasks
from maml_analysis.learning.meta_objective import Experience, MetaObjective
from maml_analysis.learning.method import Method
from maml_analysis.learning.module import PolicyModule
from maml_analysis.learning.parameters import Params, flatten, of_tasks, select
from maml_analysis.learning.sampling import TaskGroup
from maml_analysis.measures.catalogue import compare, look_up
from maml_analysis.seeding import generator
from maml_analysis.user_code.reference import as_named
from maml_analysis.workers.isolation import isolated
from maml_analysis.workers.pool import Workers

__all__ = [
    "check_analysis",
    "check_environment",
    "check_inner_step",
    "check_measure",
    "check_network",
    "check_outer_step",
]

_SMALL = {"hidden_sizes": (6, 5), "activation": "tanh", "max_path_length": 8}
_SMALL |= {"map_actions": False}
_TASKS, _EPISODES = 3, 4


class _Problem(NamedTuple):
    method: Method
    family: Family
    params: Params
    experience: Experience


def _problem(settings: dict[str, Any]) -> _Problem:
    resolved, family = inspect_and_resolve(_SMALL | settings)
    config = resolved.config
    if "inner_lr" in resolved.measured:
        rate = calibrated_rate(config.inner_lr, make_method(config, family), family)
        config = config.model_copy(update={"inner_lr": rate})
    method, rng = make_method(config, family), generator(0)
    # Off the zero biases, where a kink or a symmetry could hide a fault.
    params = {
        name: value + torch.from_numpy(rng.normal(0, 0.05, value.shape)).float()
        for name, value in method.initial_params(rng).items()
    }
    groups = group_tasks(method, family, family.sample_tasks(_TASKS), _EPISODES, 0)
    experience = collect(groups, params, [_EPISODES] * (config.adapt_steps + 1), Workers(1))[0]
    return _Problem(method, family, params, experience)


def _require(holds: Any, contract: str) -> None:
    if not holds:
        raise AssertionError(contract)


def _close(first: Any, second: Any) -> bool:
    return bool(np.allclose(first, second, rtol=1e-3, atol=1e-4))


def _same(first: Params, second: Params) -> bool:
    return first.keys() == second.keys() and all(first[k].equal(second[k]) for k in first)


@isolated()
def check_network(network: Any, **settings: Any) -> None:
    """Acting, learning and the plain module agree, tasks stay apart, and gradients are exact."""
    problem = _problem(settings | {"network": network})
    method, family, params, experience = problem
    policy, batch = method.policy, experience.batches[0]
    first, again, other = (policy.initial_params(generator(seed)) for seed in (0, 0, 1))
    _require(_same(first, again), "one seed must give the same first parameters")
    _require(not _same(first, other), "two seeds must give different first parameters")
    adapted = method.adapt(policy.for_tasks(params, _TASKS), batch)
    learning = policy.network.forward(adapted, batch.observations)
    acting = policy.network.actor(adapted)(batch.observations.numpy())
    _require(_close(acting, learning), "acting and learning must use the same function")
    for task in range(_TASKS):
        own, states = of_tasks(adapted, slice(task, task + 1)), batch.observations[task]
        alone = policy.network.actor(own)(states[None].numpy())
        _require(_close(alone[0], learning[task]), "a task must not depend on those beside it")
        module = PolicyModule(policy, {k: v[0] for k, v in own.items()}, family.flattener())
        _require(_close(module(states).detach(), learning[task]), "the plain module must agree")
    layers = policy.network.activations(adapted, batch.observations)
    _require(tuple(layers) == policy.network.layers, "every layer must give its activations")
    _check_meta_gradient(problem)


@isolated()
def check_inner_step(inner: Any, **settings: Any) -> None:
    """It is a pure function of each task's own samples, and the meta-gradient passes through it."""
    problem = _problem(settings | {"inner": inner})
    method, _, params, experience = problem
    batch = experience.batches[0]
    start = {k: v.clone() for k, v in method.policy.for_tasks(params, _TASKS).items()}
    saved = copy.deepcopy((start, batch))
    adapted = method.adapt(start, batch)
    untouched = _same(start, saved[0]) and all(map(torch.equal, batch, saved[1]))
    _require(untouched, "it must change nothing in place")
    _require(all(adapted[k].shape == start[k].shape for k in start), "it must keep the shapes")
    _require(flatten(adapted.values()).isfinite().all(), "it must give finite parameters")
    _require(not _same(adapted, start), "it must move the parameters")
    _require(_same(adapted, method.adapt(start, batch)), "it must give the same step again")
    _require(not _same(adapted, method.adapt(start, batch, step_scale=0.5)), "it must use `scale`")
    alone = method.adapt(of_tasks(start, slice(1)), batch.of_tasks(slice(1)))
    is_apart = all(_close(alone[k], adapted[k][:1]) for k in select(start, method.groups))
    _require(is_apart, "a task's step must not depend on the tasks beside it")
    idle = method.adapt(start, batch._replace(advantages=0 * batch.advantages))
    _require(flatten(idle.values()).isfinite().all(), "zero advantages must give a finite step")
    if not (settings.get("first_order") and "first_order" in method.inner.settings()):
        _check_meta_gradient(problem)


def _check_meta_gradient(problem: _Problem) -> None:
    """Against central differences in float64, along a few random directions."""

    def widened(tensor: Tensor) -> Tensor:
        return tensor.double() if tensor.is_floating_point() else tensor

    batches, moves, _ = problem.experience
    moves = [{name: widened(value) for name, value in move.items()} for move in moves]
    experience = Experience([batch.map(widened) for batch in batches], moves)
    objective = MetaObjective(problem.method, experience, Workers(1))
    params = {name: widened(value) for name, value in problem.params.items()}
    _, gradient = objective.gradient(params)
    for direction in torch.from_numpy(generator(0).normal(size=(3, len(gradient)))):
        step = 1e-6 * direction / direction.norm()
        up, down = (objective.evaluate(objective.moved(params, s)).loss for s in (step, -step))
        error = abs((up - down) / 2 - gradient @ step) / 1e-6
        contract = "the meta-gradient must match finite differences: is something detached?"
        _require(error <= 1e-5 * gradient.norm() / math.sqrt(len(gradient)) + 1e-8, contract)


@isolated()
def check_outer_step(outer: Any, **settings: Any) -> None:
    """It lowers the meta-loss, changes nothing in place, and needs no more than its state."""
    method, _, params, experience = _problem(settings | {"outer": outer})
    objective, saved = MetaObjective(method, experience, Workers(1)), copy.deepcopy(params)
    fresh = copy.deepcopy(method.outer)
    stepped, state, metrics = method.outer.step(objective, params, {}, generator(0))
    _require(_same(params, saved), "it must change nothing in place")
    shapes = [{name: value.shape for name, value in each.items()} for each in (params, stepped)]
    _require(shapes[0] == shapes[1], "it must keep the parameters' names and shapes")
    _require(all(map(torch.is_tensor, state.values())), "its state must hold tensors only")
    _require(all(np.ndim(value) == 0 for value in metrics.values()), "metrics must be numbers")
    is_lower = objective.evaluate(stepped).loss < objective.evaluate(params).loss
    _require(is_lower, "its first step must lower the meta-loss")
    going_on, resumed = (
        each.step(objective, stepped, copy.deepcopy(state), generator(1))[0]
        for each in (method.outer, fresh)
    )
    _require(_same(going_on, resumed), "a resume must repeat it: use only `state` and `rng`")


def check_analysis(analysis: Any, **settings: Any) -> None:
    """It gives a sound table for every task, the same each time, and leaves the run as it was."""
    function = as_named(analysis)
    with (
        TemporaryDirectory() as folder,
        warnings.catch_warnings(action="ignore", category=RunWarning),
    ):
        sizes = {"num_iterations": 1, "meta_batch_size": _TASKS, "adapt_batch_size": _EPISODES}
        run = train(**_SMALL | sizes | settings, out=Path(folder, "run"), workers=1)
        before = {path: path.read_bytes() for path in run.path.rglob("*") if path.is_file()}
        first, again = (
            analyse(run, function, n_tasks=_TASKS, workers=1, out=Path(folder, name))
            for name in "ab"
        )
        is_untouched = all(
            path.is_file() and path.read_bytes() == old for path, old in before.items()
        )
    _require(is_untouched, "it must not change the run's files")
    _require(first["task"].nunique() == _TASKS, "it must give a row for every task")
    _require(
        first.equals(again), "it must give the same table again: seed any generator of its own"
    )
    _require(question_of(function.code.load()), "its docstring's first line must ask its question")


def check_measure(measure: Any) -> None:
    """It gives one number, the same each time and in any order of the samples."""
    rng = generator(0)
    x = rng.normal(size=(60, 5))
    y = np.tanh(x @ rng.normal(size=(5, 5))) + 0.1 * rng.normal(size=x.shape)
    order = rng.permutation(60)
    value, (low, high) = compare(x, y, measure), look_up(measure).range
    _require(low <= value <= high, "it must give a number in its range")
    _require(value == compare(x, y, measure), "it must give the same value again")
    _require(
        _close(value, compare(x[order], y[order], measure)), "the samples' order must not matter"
    )


@isolated()
def check_environment(env: Any, **settings: Any) -> None:
    """It passes the trial that training would give it, and a worker's copy behaves the same."""
    method, family, params, _ = _problem({"max_path_length": None} | settings | {"env": env})
    group = TaskGroup(method, family, family.sample_tasks(2), [0, 1])

    def outcome(own: TaskGroup) -> bytes:
        episodes = own.roll_out(own.start(params), 2).episodes
        return episodes.observations.tobytes() + episodes.rewards.tobytes()

    _require(outcome(group) == outcome(group), "one task and seed must give the same episodes")
    sent = cloudpickle.loads(cloudpickle.dumps(group))
    _require(outcome(sent) == outcome(group), "a worker's copy must give the same episodes")
