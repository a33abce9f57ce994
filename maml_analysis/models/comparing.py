"""Comparing any two PyTorch models, layer by layer."""

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from itertools import chain, product
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn

from maml_analysis.errors import InputError, unknown_name
from maml_analysis.measures.catalogue import UserMeasure, chosen_measures, value_columns
from maml_analysis.models.accumulating import MINIBATCH_CKA, Accumulator, Layer, MinibatchCka, Pair
from maml_analysis.models.batches import batches_of
from maml_analysis.models.reader import POOLS, Reader
from maml_analysis.models.recording import duplicate, evaluating, unwrapped
from maml_analysis.seeding import generator
from maml_analysis.user_code.calling import seeded_globals

Names = str | Sequence[str] | None
_CONDITIONS = (None, "other", "random_network")


def compare_modules(
    first: nn.Module,
    second: nn.Module,
    inputs: Any,
    layers: Names = None,
    measures: str | UserMeasure | Sequence[str | UserMeasure] | None = None,
    *,
    pairs: str | Sequence[tuple[str, str]] = "same",
    other_layers: Names = None,
    pool: str | None = None,
    controls: bool = False,
    sample_axis: int | None = None,
) -> pd.DataFrame:
    """A table of `layer, measure, value, kind, reason` for two models on the same inputs.

    `inputs` is one batch, a tuple of arguments, or any iterable of batches, such as a `DataLoader`.
    Labels in a batch are left out. Both models run in evaluation mode and are left as they were.

    layers: Names from `named_modules()`; by default every innermost module that runs.
    measures: By default `cka_linear`, and for layers of the same name `relative_change`.
    pairs: "same" for layers of the same name; "all"; or a list of (layer, other layer). The last
        two add the column `other_layer`, and `heat_map` draws the table.
    other_layers: The second model's, if they are not `layers`.
    pool: Over a picture's or a sequence's positions: "mean", "max", "first", "last", or "samples"
        to make each position a sample. By default, channels and positions all count as units.
    controls: Also compare with a newly initialised second model, which shows the floor. The column
        `condition` then says "other" or "random_network".
    sample_axis: That of the inputs. By default it is found by trial, or the inputs are refused.
    """
    is_same = isinstance(pairs, str) and pairs == "same"
    measures = (
        measures if measures is not None else ["cka_linear", "relative_change"][: 1 + is_same]
    )
    named = list(measures) if isinstance(measures, list | tuple) else [measures]
    chosen = chosen_measures([each for each in named if each != MINIBATCH_CKA])
    if not named:
        raise InputError("name at least one measure")
    if pool not in (None, *POOLS):
        raise unknown_name("pool", pool, POOLS)
    ours, theirs = _layer_names(layers, other_layers, pairs)
    models = [unwrapped(first), unwrapped(second)]
    with ExitStack() as stack:
        models += [_reinitialised(models[1])] if controls else []
        for model in models:
            stack.enter_context(evaluating(model))
        batches = batches_of(inputs, models[0])
        if (batch := next(batches, None)) is None:
            raise InputError("the inputs hold no batch")
        readers = [
            Reader(m, batch, theirs if n else ours, pool, sample_axis) for n, m in enumerate(models)
        ]
        every = (_read(readers, each) for each in chain([batch], batches))
        outputs = next(every)
        wanted = _pairs(outputs, pairs)
        collectors: list[Accumulator | MinibatchCka] = (
            [Accumulator(wanted, chosen)] if chosen else []
        )
        collectors += [MinibatchCka(wanted)] if MINIBATCH_CKA in named else []
        for each in chain([outputs], every):
            _check_alike(each, wanted)
            for collector in collectors:
                collector.add(each)
    found = [each.values() for each in collectors]
    names = [*(m.name for m in chosen), MINIBATCH_CKA]
    table = pd.DataFrame(
        {"layer": x.name, "other_layer": y.name, "condition": _CONDITIONS[y.model], "measure": name}
        | value_columns(value)
        for x, y in wanted
        for name, value in zip(names, (v for own in found for v in own[x, y]), strict=False)
    )
    return table.drop(
        columns=[
            k for k, unused in (("other_layer", is_same), ("condition", not controls)) if unused
        ]
    )


def _layer_names(layers: Names, other_layers: Names, pairs: Any) -> list[Sequence[str] | None]:
    if isinstance(pairs, str):
        if pairs not in ("same", "all"):
            raise unknown_name("choice of pairs", pairs, ["same", "all"])
        given = layers, layers if other_layers is None else other_layers
        return [[names] if isinstance(names, str) else names for names in given]
    if not pairs or not all(isinstance(p, tuple | list) and len(p) == 2 for p in pairs):
        raise InputError(
            f"pairs must be 'same', 'all' or a list of two names each, not {pairs!r:.60}"
        )
    return [[name.partition("#")[0] for name in side] for side in zip(*pairs, strict=True)]


def _read(readers: Sequence[Reader], batch: Any) -> dict[Layer, Tensor]:
    return {Layer(n, name): x for n, read in enumerate(readers) for name, x in read(batch).items()}


def _pairs(outputs: Mapping[Layer, Tensor], pairs: Any) -> list[Pair]:
    ours, theirs = ([layer.name for layer in outputs if layer.model == n] for n in (0, 1))
    if not isinstance(pairs, str):
        names = list(dict.fromkeys(map(tuple, pairs)))
    elif pairs == "all":
        names = list(product(ours, theirs))
    elif not (names := [(name, name) for name in ours if name in theirs]):
        cause = f"the modules share no layer name: {ours} against {theirs}"
        raise InputError(f"{cause}. Use pairs='all'")
    others = sorted({layer.model for layer in outputs} - {0})
    return [(Layer(0, x), Layer(model, y)) for model in others for x, y in names]


def _check_alike(outputs: Mapping[Layer, Tensor], pairs: Sequence[Pair]) -> None:
    sizes = {layer: len(x) for layer, x in outputs.items()}
    for x, y in pairs:
        if x not in sizes or y not in sizes:
            raise InputError(f"the layer {(y if x in sizes else x).name!r} did not run on a batch")
        if sizes[x] != sizes[y]:
            counts = f"{x.name!r} has {sizes[x]} samples and {y.name!r} has {sizes[y]}"
            raise InputError(f"{counts}; rows must be the same samples")


@torch.no_grad()
def _reinitialised(model: nn.Module) -> nn.Module:
    """By each module's own `reset_parameters`. A parameter that has none is shuffled."""
    device = next(model.parameters(), torch.zeros(0)).device
    fresh = duplicate(model).cpu()
    old = [parameter.clone() for parameter in fresh.parameters()]
    with seeded_globals(generator(0, "random network")):
        # From the inside out, as when it was built.
        for module in reversed(list(fresh.modules())):
            for method in ("reset_parameters", "_reset_parameters"):
                getattr(module, method, lambda: None)()
        for parameter, then in zip(fresh.parameters(), old, strict=True):
            if parameter.equal(then):
                parameter.copy_(then.flatten()[torch.randperm(math.prod(then.shape))].view_as(then))
    return fresh.to(device)
