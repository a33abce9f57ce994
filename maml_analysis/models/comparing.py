"""Comparing any two PyTorch models, layer by layer."""

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from itertools import chain, product
from operator import length_hint
from typing import Any

import pandas as pd
from torch import Tensor, nn

from maml_analysis.errors import InputError, unknown_name
from maml_analysis.measures.catalogue import UserMeasure, Value, chosen_measures, value_columns
from maml_analysis.models.accumulating import MINIBATCH_CKA, Accumulator, Layer, Pair, by_width
from maml_analysis.models.batches import batches_of
from maml_analysis.models.borrowing import borrowed, settle_statistics
from maml_analysis.models.control import new_weights
from maml_analysis.models.minibatch import MinibatchCka
from maml_analysis.models.naming import is_large, listed, to_run
from maml_analysis.models.pooling import POOLS
from maml_analysis.models.reader import Reader, Reading
from maml_analysis.models.recording import Runner
from maml_analysis.progress import progress_bar

Names = str | Sequence[str] | None
_DEBIASED = "cka_linear_debiased"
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
    batch_statistics: bool | None = None,
    arguments: Callable[[Any], Any] | None = None,
    mask: Callable[[Any], Any] | None = None,
    sample_axis: int | None = None,
    unit_axis: int | Mapping[str, int] | None = None,
) -> pd.DataFrame:
    """A table of `layer, measure, value, kind, reason` for two models on the same inputs.

    `inputs` is one batch, such as a tokenizer's output; a tuple of arguments; or any iterable of
    batches, such as a `DataLoader`. Labels are left out, and padding does not count. Both models
    run in evaluation mode and are left as they were.

    layers: Names from `named_modules()`; by default a large model's blocks, and otherwise every
        innermost module that runs.
    measures: By default `cka_linear`; for layers of the same name `relative_change`; and
        `cka_linear_debiased` if a layer has more units than there are samples.
    pairs: "same" for layers of the same name; "all"; or a list of (layer, other layer). The last
        two add the column `other_layer`.
    other_layers: The second model's, if they are not `layers`.
    pool: Over a picture's or a sequence's positions: "mean", "max", "first", "last", or "samples"
        to make each position a sample. By default, channels and positions all count as units.
    controls: Also compare with a newly initialised second model, which shows the floor. The column
        `condition` then says "other" or "random_network".
    batch_statistics: True to normalise by each batch's own statistics, as few-shot networks do, and
        False by the running ones. By default the running ones, unless they were never updated.
    arguments: From a batch to the model's arguments, as a tuple or a dictionary.
    mask: From a batch to [sample, position], true where a position is real; or to a mapping
        from inputs' names to those. By default it is the batch's `attention_mask` or the like.
    sample_axis: That of the inputs. By default it is found by trial, or the inputs are refused.
    unit_axis: That of the layers' outputs, or a mapping from their names, for `pool`. By default it
        is followed from the last weights before each.
    """
    is_same = isinstance(pairs, str) and pairs == "same"
    usual = ["cka_linear", *["relative_change"] * is_same, _DEBIASED]
    given = usual if measures is None else measures
    named = list(given) if isinstance(given, list | tuple) else [given]
    chosen = chosen_measures([each for each in named if each != MINIBATCH_CKA])
    if not named:
        raise InputError("name at least one measure")
    if pool not in (None, *POOLS):
        raise unknown_name("pool", pool, POOLS)
    for name, function in {"arguments": arguments, "mask": mask}.items():
        if not (function is None or callable(function)):
            raise InputError(f"{name} must be a function of a batch, such as lambda batch: ...")
    names, models = _layer_names(layers, other_layers, pairs), [to_run(first), to_run(second)]
    by_block = [any(map(is_large, models if is_same else [model])) for model in models]
    minibatch = MinibatchCka()
    how = Reading(
        pool, sample_axis, unit_axis, arguments, mask, Tensor.clone if chosen else minibatch.keep
    )
    with borrowed(*models), ExitStack() as stack:
        for model in models:
            settle_statistics(model.eval(), batch_statistics)
        runs = [Runner(model) for model in models]
        runs += [Runner(models[1], new_weights(models[1]))] if controls else []
        batches = stack.enter_context(closing(_followed(batches_of(inputs, runs[0]))))
        if (batch := next(batches, None)) is None:
            raise InputError("the inputs hold no batch")
        readers = [
            Reader(run, batch, names[n > 0], by_block[n > 0], how) for n, run in enumerate(runs)
        ]
        outputs = _read(readers, batch)
        wanted = _pairs(outputs, pairs)
        exact = [Accumulator(own, chosen) for own in by_width(wanted, outputs)] if chosen else []
        used = dict.fromkeys(chain(*wanted))
        for each in chain([outputs], (_read(readers, other) for other in batches)):
            _check_alike(each, wanted)
            for accumulator in exact:
                accumulator.add(each)
            if MINIBATCH_CKA in named:
                minibatch.add({k: minibatch.keep(each[k]) if chosen else each[k] for k in used})
    found: dict[Pair, list[Value]] = {pair: [] for pair in wanted}
    for accumulator in exact:
        found |= accumulator.values()
    for pair, value in minibatch.values(wanted).items() if MINIBATCH_CKA in named else ():
        found[pair].append(value)
    is_spare = measures is None and not any(each.has_more_units_than_samples for each in exact)
    table = pd.DataFrame(
        {"layer": x.name, "other_layer": y.name, "condition": _CONDITIONS[y.model], "measure": name}
        | value_columns(value)
        for (x, y), values in found.items()
        for name, value in zip([*(m.name for m in chosen), MINIBATCH_CKA], values, strict=False)
        if not (is_spare and name == _DEBIASED)
    )
    return table.drop(columns=[*["other_layer"] * is_same, *["condition"] * (not controls)])


def _followed(batches: Iterable[Any]) -> Generator[Any, None, None]:
    with progress_bar("comparing", length_hint(batches) or None) as update:
        for done, batch in enumerate(batches, 1):
            yield batch
            update(completed=done)


def _layer_names(layers: Names, other_layers: Names, pairs: Any) -> list[Sequence[str] | None]:
    if isinstance(pairs, str):
        if pairs not in ("same", "all"):
            raise unknown_name("choice of pairs", pairs, ["same", "all"])
        ours, theirs = (None if each is None else listed(each) for each in (layers, other_layers))
        return [ours, theirs or ours]
    if not pairs or not all(isinstance(p, tuple | list) and len(p) == 2 for p in pairs):
        raise InputError(
            f"pairs must be 'same', 'all' or a list of two names each, not {pairs!r:.60}"
        )
    return [listed(side) for side in zip(*pairs, strict=True)]


def _read(readers: Sequence[Reader], batch: Any) -> dict[Layer, Any]:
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
