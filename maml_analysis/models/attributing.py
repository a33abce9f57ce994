"""Which layers of any fine-tuned model earn its gain."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.special import stdtrit
from torch import Tensor, nn

from maml_analysis.errors import InputError, unknown_name
from maml_analysis.measures.shapley import shares
from maml_analysis.models.recording import duplicate, unwrapped
from maml_analysis.seeding import generator
from maml_analysis.user_code.calling import seeded_globals

_REST = "(the rest)"


def attribute_modules(
    before: nn.Module,
    after: nn.Module,
    score: Callable[[nn.Module], Any],
    layers: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
    *,
    orders: int | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Each layer's Shapley share of the gain in `score`, as `layer, gain, low, high, error`.

    `score(model)` gives a number, or one for each example. It is called on copies of `before` that
    hold some layers of `after`, in evaluation mode, without gradients, and always under the same
    global random state. A layer's buffers go with it. The gains sum to the whole gain.

    `low` and `high` are a 95% interval over the examples and over any sampled orders, and are empty
    without either. `error` is the standard error from sampling orders, and 0 for exact values.

    layers: Names from `named_modules()`, or a mapping from your own groups' names to such lists.
        By default the model's children. Whatever else has changed is one more group.
    orders: Sample this many orders of the layers. By default the values are exact up to 8 layers
        that have changed, and beyond that from 64 orders.
    """
    if orders is not None and not (isinstance(orders, int | np.integer) and orders >= 4):
        raise InputError(f"orders must be a whole number from 4 up, not {orders!r}")
    old, new = (_tensors(unwrapped(model)) for model in (before, after))
    if odd := {(k, v.shape) for k, v in old.items()} ^ {(k, v.shape) for k, v in new.items()}:
        raise InputError(f"the two models must have one architecture, and differ in {min(odd)[0]}")
    changed = {name for name in old if not old[name].equal(new[name].to(old[name]))}
    groups, model = _groups(unwrapped(before), list(old), changed, layers), duplicate(before)
    players = [group for group, names in groups.items() if changed.intersection(names)]
    shapes = set()

    @torch.no_grad()
    def coalition_value(updated: frozenset[str]) -> np.ndarray:
        from_after = {name for group in updated for name in groups[group]}
        for name, tensor in _tensors(unwrapped(model)).items():
            tensor.copy_((new if name in from_after else old)[name])
        with seeded_globals(generator(seed, "score")):
            values = _numbers(score(model.eval()))
        shapes.add(values.shape)
        if len(shapes) > 1:
            raise InputError("score must give as many numbers for every model")
        return values

    draws = (
        shares(players, coalition_value, generator(seed, "orders"), orders).draws
        if players
        else None
    )
    unchanged = np.zeros(
        (1, len(coalition_value(frozenset())) if draws is None else draws.shape[-1])
    )
    return pd.DataFrame(
        {"layer": group}
        | _estimate(
            draws[:, players.index(group)] if draws is not None and group in players else unchanged
        )
        for group in groups
    )


def _tensors(model: nn.Module) -> dict[str, Tensor]:
    """A tensor that layers share is listed once, under the first."""
    return dict([*model.named_parameters(), *model.named_buffers()])


def _groups(
    model: nn.Module, names: list[str], changed: set[str], layers: Any
) -> dict[str, list[str]]:
    given = [layers] if isinstance(layers, str) else layers
    parts = list(_children(model)) if given is None else given
    groups: dict[str, list[str]] = {}
    for group, own in (
        parts.items() if isinstance(parts, Mapping) else zip(parts, parts, strict=True)
    ):
        prefixes = [own] if isinstance(own, str) else own
        for prefix in prefixes if given is not None else ():
            if not any(_is_in(name, prefix) for name in names):
                owners = dict.fromkeys(name.rpartition(".")[0] or name for name in names)
                raise unknown_name("layer with parameters", prefix, owners)
        if members := [name for name in names if any(_is_in(name, prefix) for prefix in prefixes)]:
            groups[group] = members
    listed = [name for members in groups.values() for name in members]
    if twice := [name for name in listed if listed.count(name) > 1]:
        raise InputError(f"{twice[0]} is in two of the layers. Name layers that do not overlap")
    rest = [name for name in names if name in changed and name not in listed]
    return groups | ({_REST: rest} if rest else {})


def _is_in(name: str, prefix: str) -> bool:
    return f"{name}.".startswith(f"{prefix}.")


def _children(model: nn.Module, prefix: str = "") -> Iterator[str]:
    """A list of blocks counts as its blocks, and an only child as its children."""
    own = [name for name, _ in model.named_parameters(recurse=False)]
    children = {name: child for name, child in model.named_children() if _tensors(child)}
    yield from (prefix + name for name in own)
    for name, child in children.items():
        is_container = (
            isinstance(child, nn.ModuleList | nn.ModuleDict) or len(children) + len(own) == 1
        )
        if is_container and any(map(_tensors, child.children())):
            yield from _children(child, f"{prefix}{name}.")
        else:
            yield prefix + name


def _numbers(score: Any) -> np.ndarray:
    plain = score.detach().cpu().double().numpy() if torch.is_tensor(score) else score
    try:
        values = np.atleast_1d(np.array(plain, float).squeeze())
    except (TypeError, ValueError):
        values = np.zeros(0)
    if score is None or values.ndim > 1 or not values.size:
        raise InputError(f"score must give a number, or one for each example, not {score!r:.60}")
    if not np.isfinite(values).all():
        raise InputError("score gave NaN or an infinite value")
    return values


def _estimate(draws: np.ndarray) -> dict[str, float]:
    """From [draw, example]. Each source of error that there is gets its own Student's t."""
    gain = float(draws.mean())
    sources = [means for means in (draws.mean(axis=1), draws.mean(axis=0)) if len(means) > 1]
    errors = [means.std(ddof=1) / math.sqrt(len(means)) for means in sources]
    halves = [stdtrit(len(means) - 1, 0.975) * e for means, e in zip(sources, errors, strict=True)]
    half = math.hypot(*halves) if halves else math.nan
    error = float(errors[0]) if len(draws) > 1 else 0.0
    return {"gain": gain, "low": gain - half, "high": gain + half, "error": error}
