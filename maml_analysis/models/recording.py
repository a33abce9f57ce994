"""Running a model and recording what its layers give, without leaving a trace on it."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from maml_analysis.errors import InputError
from maml_analysis.models.batches import Arguments, for_model, tensors_in


def unwrapped(model: nn.Module) -> nn.Module:
    """A learn2learn `MAML` wrapper, or a `DataParallel`, is looked through."""
    if not isinstance(model, nn.Module):
        raise InputError(f"expected a torch.nn.Module, not {type(model).__name__}")
    children = dict(model.named_children())
    return children["module"] if list(children) == ["module"] else model


def duplicate(model: nn.Module) -> nn.Module:
    """An adapted clone's parameters are results of a computation, which `deepcopy` refuses."""
    plain = {id(p): nn.Parameter(p.detach().clone()) for p in model.parameters() if not p.is_leaf}
    return copy.deepcopy(model, plain)


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    with ExitStack() as undo, torch.no_grad(), torch.autocast("cpu", enabled=False):
        for module in model.modules():
            undo.callback(setattr, module, "training", module.training)
        model.eval()
        # Attention's fused path skips its layers' hooks, and hands nested tensors to others.
        undo.callback(
            torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled()
        )
        torch.backends.mha.set_fastpath_enabled(False)
        yield


def recorded(
    model: nn.Module, arguments: Arguments, watched: Mapping[str, nn.Module]
) -> dict[str, Tensor]:
    """The first tensor that each gives, in the order in which they finish.

    A module that runs again is listed again, as `name#2`.
    """
    outputs: dict[str, Tensor] = {}
    calls = dict.fromkeys(watched, 0)

    def record(name: str, module: nn.Module, given: Any, output: Any) -> None:
        if isinstance(output, tuple) and output and isinstance(output[0], PackedSequence):
            output = pad_packed_sequence(output[0])[0]
        if tensors := tensors_in(output):
            calls[name] += 1
            # A copy, since the next layer may work in place.
            outputs[f"{name}#{calls[name]}" if calls[name] > 1 else name] = (
                tensors[0].detach().clone()
            )

    with ExitStack() as undo:
        for name, module in watched.items():
            undo.enter_context(module.register_forward_hook(partial(record, name)))
        positional, named = for_model(model, arguments)
        model(*positional, **named)
    return outputs


def module_of(layer: str) -> str:
    """`relu` for `relu#2`."""
    return layer.partition("#")[0]
