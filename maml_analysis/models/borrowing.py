"""Putting a user's model into evaluation mode, and giving it back exactly as it was."""

import copy
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import is_dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase
from torch.overrides import TorchFunctionMode

from maml_analysis.errors import InputError
from maml_analysis.models.naming import layers_of


class Snapshot:
    """Of a model's attributes and the values of its tensors. The copies are kept on the CPU."""

    def __init__(self, model: nn.Module, with_parameters: bool = True) -> None:
        scopes = [vars(module) for module in model.modules()]
        values = [value for scope in scopes for value in scope.values()]
        holders = {id(each): each for scope in scopes for each in _holders(scope)}
        self._holders = [(each, list(_items(each))) for each in holders.values()]
        tensors = [*model.buffers(), *(each for each in values if isinstance(each, Tensor))]
        tensors += model.parameters() if with_parameters else ()
        if any(map(nn.parameter.is_lazy, tensors)):
            raise InputError("the model has lazy layers without weights yet: run it once first")
        self._tensors = [(each, each.data, each.data.to("cpu", copy=True)) for each in tensors]

    def has_other_values(self) -> bool:
        return not all(are_equal(tensor.data, values) for tensor, _, values in self._tensors)

    def has_other_attributes(self) -> bool:
        return not all(_holds(*each) for each in self._holders)

    def restore(self) -> None:
        for holder, items in self._holders:
            if not _holds(holder, items):
                holder.clear()
                if isinstance(holder, dict):
                    holder.update(zip(items[::2], items[1::2], strict=True))
                else:
                    (holder.extend if isinstance(holder, list) else holder.update)(items)
        # Through `data`, so that a backward pass that the user has yet to run still can.
        for tensor, data, values in self._tensors:
            if not are_equal(data, values):
                data.resize_(values.shape).copy_(values)
            if not tensor.is_inference():
                tensor.data = data


def _holders(value: Any, depth: int = 3) -> Iterator[Any]:
    is_a_record = isinstance(value, SimpleNamespace) or is_dataclass(type(value))
    if isinstance(
        value := getattr(value, "__dict__", None) if is_a_record else value, dict | list | set
    ):
        yield value
        for part in (value.values() if isinstance(value, dict) else value) if depth else ():
            yield from _holders(part, depth - 1)


def _items(holder: Any) -> Iterator[Any]:
    return (
        (x for pair in holder.items() for x in pair) if isinstance(holder, dict) else iter(holder)
    )


def _holds(holder: Any, items: Sequence[Any]) -> bool:
    return list(map(id, _items(holder))) == list(map(id, items))


def are_equal(first: Tensor, second: Tensor) -> bool:
    first, second = (x.to_dense() if x.is_sparse else x for x in (first, second))
    return first.equal(second := second.to(first.device)) or (
        first.shape == second.shape and bool(first.isclose(second, 0, 0, equal_nan=True).all())
    )


@contextmanager
def borrowed(*models: nn.Module) -> Iterator[None]:
    """Within it the models may be changed, and run layer by layer as they were written."""
    with ExitStack() as undo:
        for model in {id(model): model for model in models}.values():
            undo.callback(Snapshot(model).restore)
            for parameter in (each for each in model.parameters() if each.is_leaf):
                undo.callback(setattr, parameter, "grad", parameter.grad)
                parameter.grad = None
        undo.enter_context(torch.no_grad())
        undo.enter_context(torch.autocast("cpu", enabled=False))
        # Attention's fused path skips its layers' hooks, and hands nested tensors to others.
        fast = torch.backends.mha
        undo.callback(fast.set_fastpath_enabled, fast.get_fastpath_enabled())
        fast.set_fastpath_enabled(False)
        if "torch._dynamo" in sys.modules:  # Or nothing has been compiled; importing it is slow.
            undo.enter_context(torch.compiler.set_stance("force_eager"))
        yield


def settle_statistics(model: nn.Module, batch_statistics: bool | None) -> None:
    """Have a borrowed model normalise as asked, in either mode."""
    for name, norm in layers_of(model).items():
        if not isinstance(norm, _NormBase) or norm.running_mean is None or norm.running_var is None:
            continue
        if batch_statistics:
            norm.running_mean = norm.running_var = norm.num_batches_tracked = None
            norm.track_running_stats = False
            norm.register_forward_pre_hook(_refuse_a_lone_sample)
        elif batch_statistics is None and not (
            norm.running_mean.any() or (norm.running_var != 1).any()
        ):
            norm.register_forward_pre_hook(partial(_refuse_statistics, name or "the model"))


def _refuse_a_lone_sample(norm: nn.Module, given: Any) -> None:
    if given and given[0].numel() == norm.num_features:
        raise InputError("a batch of one sample has no statistics: give the loader drop_last=True")


def _refuse_statistics(name: str, norm: nn.Module, given: Any) -> None:
    if not norm.training:
        cause = f"the running statistics of {name!r} were never updated"
        advice = "Give batch_statistics=True if it runs on each batch's own, or False to use them"
        raise InputError(f"{cause}, so it would not normalise. {advice}")


def uses_batch_statistics(model: nn.Module) -> bool:
    norms = (each for each in model.modules() if isinstance(each, _BatchNorm))
    return any(norm.running_mean is None or norm.training for norm in norms)


class _CopyingResults(TorchFunctionMode):
    """`deepcopy` refuses a tensor that was computed, such as an adapted or a pruned weight."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone().requires_grad_()
        return func(*args, **kwargs or {})


def duplicate(model: nn.Module) -> nn.Module:
    try:
        with _CopyingResults():
            return copy.deepcopy(model)
    except Exception as error:
        raise InputError(f"{type(model).__name__} cannot be copied: {error}") from error
