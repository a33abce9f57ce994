"""Trying each hook of a remedy once, so that a slip shows at once and by its name."""

import difflib
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from maml_analysis.errors import InputError, unknown_name
from maml_analysis.learning.parameters import Params, copied
from maml_analysis.learning.remedies.remedy import HOOKS, GradientStep, Remedy


def try_hooks(make: Callable[[Params, int], Remedy], params: Params, states: Tensor) -> None:
    """Through two tasks. `make(memory, task)` gives a new copy of the remedy."""
    memory, given = Params(), copied(params)
    _refuse_unknown_hooks(type(make(memory, 0)))
    for task in range(2):
        remedy = make(memory, task)
        remedy.check()
        name = type(remedy).__name__
        _check_parameters(f"{name}.before_task", remedy.before_task(given), params)
        _check_loss(remedy, given)
        gradient = {key: torch.full_like(value, 0.01) for key, value in params.items()}
        _check_parameters(
            f"{name}.before_step", remedy.before_step(given, copied(gradient)), params
        )
        step = GradientStep(given, states, 1.0, gradient)
        _check_parameters(f"{name}.after_step", remedy.after_step(given, step), params)
        attributes = _attributes(remedy)
        remedy.after_task(given, states)
        if lost := [key for key, _ in _attributes(remedy).items() - attributes.items()]:
            cause = f"keeps self.{min(lost)}, which the next task's copy will not have"
            raise InputError(f"{name}.after_task {cause}. Put tensors into self.memory")
        if not all(isinstance(k, str) and torch.is_tensor(v) for k, v in remedy.memory.items()):
            raise InputError(f"{name}.memory must map names to tensors, so that it can be saved")
        memory = remedy.memory
    _check_parameters(f"{name}.recall", make(memory, 1).recall(given, 0), params)
    if given.keys() != params.keys() or not all(given[k].equal(params[k]) for k in params):
        raise InputError(f"{name} changes the parameters in place. Return new ones")


def _refuse_unknown_hooks(kind: type[Remedy]) -> None:
    """A method that looks like a hook, and that nothing would ever call."""
    own = {k: v for each in reversed(kind.__mro__) for k, v in vars(each).items()}
    beside = (v for each in own.values() for v in getattr(each, "__globals__", {}).values())
    functions = [getattr(v, "fget", None) or getattr(v, "func", v) for v in own.values()]
    functions += filter(inspect.isfunction, beside)
    used = {
        name
        for each in functions
        for name in _names(getattr(inspect.unwrap(each), "__code__", None))
    }
    for name, method in own.items():
        if (
            name in used
            or name.startswith("_")
            or hasattr(Remedy, name)
            or not inspect.isfunction(method)
        ):
            continue
        takes = list(inspect.signature(method).parameters)[1:2]
        is_alike = difflib.get_close_matches(name, HOOKS, cutoff=0.7)
        if is_alike or takes == ["params"] or name.startswith(("before_", "after_", "on_")):
            advice = "A helper that nothing beside it calls needs a leading underscore"
            raise InputError(f"{kind.__name__}: {unknown_name('hook', name, HOOKS)} {advice}")


def _names(code: Any) -> set[str]:
    """All that this code, or any within it, refers to or spells out."""
    if not inspect.iscode(code):
        return {code} if isinstance(code, str) else set()
    return set(code.co_names).union(*map(_names, code.co_consts))


def _attributes(remedy: Remedy) -> dict[str, tuple[int, int]]:
    """Enough of each to tell that it was set, or grew."""
    own = {key: value for key, value in vars(remedy).items() if key != "memory"}
    return {k: (id(v), len(v) if isinstance(v, list | dict | set) else 0) for k, v in own.items()}


@torch.enable_grad()
def _check_loss(remedy: Remedy, params: Params) -> None:
    moved = {name: (params[name] + 0.01).requires_grad_() for name in remedy.names}
    loss: Any = remedy.loss(params | moved)
    if isinstance(loss, Tensor) and loss.numel() == 1 and loss.requires_grad:
        return
    if loss is not None and torch.as_tensor(loss).any():
        wanted = "one number as a tensor that depends on `params`, with no detach; or None"
        raise InputError(f"{type(remedy).__name__}.loss must give {wanted}")


def _check_parameters(hook: str, found: Any, like: Params) -> None:
    shapes = {k: getattr(v, "shape", None) for k, v in found.items()} if type(found) is dict else {}
    if shapes != {name: value.shape for name, value in like.items()}:
        raise InputError(f"{hook} must return all of the parameters, in their shapes")
