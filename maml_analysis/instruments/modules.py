"""Comparing any two PyTorch modules, layer by layer."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from maml_analysis.errors import InputError
from maml_analysis.instruments.layers import chosen_measures, measured
from maml_analysis.measures.catalogue import UserMeasure, paired


def compare_modules(
    first: nn.Module,
    second: nn.Module,
    inputs: Any,
    layers: str | Sequence[str] | None = None,
    measures: str | UserMeasure | Sequence[str | UserMeasure] = ("cka_linear", "relative_change"),
) -> pd.DataFrame:
    """A table of `layer, measure, value, kind, reason` for two modules on the same inputs.

    `inputs` is one batch, or a tuple of arguments, with samples along the first axis. `layers` are
    names from `named_modules()`; by default, every innermost module that both have and run. A
    convolution's channels and positions all count as units. Both modules run in evaluation mode and
    are left as they were. A learn2learn `MAML` wrapper is looked through.
    """
    chosen = chosen_measures(measures if isinstance(measures, list | tuple) else [measures])
    nets = [_unwrapped(net) for net in (first, second)]
    names = [layers] if isinstance(layers, str) else layers
    ours, theirs = (_outputs(net, inputs, names) for net in nets)
    shared = [name for name in ours if name in theirs]
    if not shared:
        raise InputError(f"the modules share no layer name: {list(ours)} against {list(theirs)}")
    rows = [
        {"layer": name} | row
        for name in shared
        for row in measured(chosen, *paired(ours[name], theirs[name]))
    ]
    return pd.DataFrame(rows)


def _unwrapped(net: nn.Module) -> nn.Module:
    if not isinstance(net, nn.Module):
        raise InputError(f"expected a torch.nn.Module, not {type(net).__name__}")
    children = dict(net.named_children())
    return children["module"] if list(children) == ["module"] else net


def _outputs(net: nn.Module, inputs: Any, layers: Sequence[str] | None) -> dict[str, torch.Tensor]:
    """Each layer's output. A module that runs again is listed again, as `name#2`."""
    modules = dict(net.named_modules())
    if layers is None:
        watched = {
            name: module
            for name, module in modules.items()
            if not any(True for _ in module.children())
        }
    else:
        watched = {}
        for given in layers:
            name = given if given in modules else given.removeprefix("module.")
            if name not in modules:
                listed = ", ".join(filter(None, modules))
                raise InputError(f"no layer is named {given!r}. The layers are: {listed}")
            watched[given] = modules[name]
    outputs: dict[str, torch.Tensor] = {}

    def record(name: str, module: nn.Module, arguments: Any, output: Any) -> None:
        output = output[0] if isinstance(output, tuple) else output
        if isinstance(output, torch.Tensor):
            calls = sum(key.partition("#")[0] == name for key in outputs)
            # A copy, since the next layer may work in place.
            outputs[f"{name}#{calls + 1}" if calls else name] = output.detach().clone()

    with ExitStack() as undo, torch.no_grad(), torch.autocast("cpu", enabled=False):
        for module in modules.values():
            undo.callback(setattr, module, "training", module.training)
        net.eval()
        for name, module in watched.items():
            undo.enter_context(module.register_forward_hook(partial(record, name or "output")))
        net(*(_as_input(net, x) for x in (inputs if isinstance(inputs, tuple) else (inputs,))))
    if silent := [name for name in layers or () if (name or "output") not in outputs]:
        raise InputError(f"the layer {silent[0]!r} gave no tensor on these inputs")
    return outputs


def _as_input(net: nn.Module, value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    tensor, weight = torch.tensor(value), next(net.parameters(), None)
    return tensor.to(weight) if weight is not None and tensor.is_floating_point() else tensor
