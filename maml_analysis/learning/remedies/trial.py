"""Trying each hook of a remedy once, so that a slip shows at once and by its name."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from maml_analysis.errors import InputError
from maml_analysis.learning.parameters import Params, copied
from maml_analysis.learning.remedies.remedy import GradientStep, Remedy


def try_hooks(make: Callable[[Params, int], Remedy], params: Params, states: Tensor) -> None:
    """Through two tasks. `make(memory, task)` gives a new copy of the remedy."""
    memory, given = Params(), copied(params)
    for task in range(2):
        remedy = make(memory, task)
        remedy.check()
        name = type(remedy).__name__
        _check_parameters(f"{name}.before_task", remedy.before_task(given), params)
        loss = remedy.loss(given)
        if not (loss is None or isinstance(loss, int | float) or _is_scalar(loss)):
            raise InputError(f"{name}.loss must give one number as a tensor, or None")
        step = GradientStep(given, states, 1.0)
        _check_parameters(f"{name}.after_step", remedy.after_step(given, step), params)
        remedy.after_task(given, states)
        if not all(isinstance(k, str) and torch.is_tensor(v) for k, v in remedy.memory.items()):
            raise InputError(f"{name}.memory must map names to tensors, so that it can be saved")
        memory = remedy.memory
    _check_parameters(f"{name}.recall", make(memory, 1).recall(given, 0), params)
    if given.keys() != params.keys() or not all(given[k].equal(params[k]) for k in params):
        raise InputError(f"{name} changes the parameters in place. Return new ones")


def _is_scalar(value: Any) -> bool:
    return torch.is_tensor(value) and value.numel() == 1


def _check_parameters(hook: str, found: Any, like: Params) -> None:
    shapes = {k: getattr(v, "shape", None) for k, v in found.items()} if type(found) is dict else {}
    if shapes != {name: value.shape for name, value in like.items()}:
        raise InputError(f"{hook} must return all of the parameters, in their shapes")
