"""Which layers of any fine-tuned model earn its gain."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.special import stdtrit
from torch import nn

from maml_analysis.errors import InputError
from maml_analysis.measures.shapley import evaluations, shares
from maml_analysis.models.alone import tuned_alone
from maml_analysis.models.borrowing import borrowed, duplicate, settle_statistics
from maml_analysis.models.groups import groups_of
from maml_analysis.models.mixing import Mixer, other_difference
from maml_analysis.models.naming import checked
from maml_analysis.models.recording import seeded_everywhere
from maml_analysis.progress import progress_bar
from maml_analysis.seeding import generator

_Score = Callable[[nn.Module], np.ndarray]


def attribute_modules(
    before: nn.Module,
    after: nn.Module,
    score: Callable[[nn.Module], Any],
    layers: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
    *,
    fine_tune: Callable[[nn.Module], Any] | None = None,
    batch_statistics: bool | None = None,
    orders: int | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Each layer's Shapley share of the gain in `score`, as `layer, gain, low, high, error`.

    `score(model)` gives a number, or one for each example. It is called on the two models, and on
    copies of `before` that hold some layers of `after`: in evaluation mode, without gradients, and
    always under the same global random state. A layer's buffers go with it. The gains sum to the
    whole gain, and both models are left as they were.

    `low` and `high` are a 95% interval over the examples and over any sampled orders, and are empty
    without either. `error` is the standard error from sampling orders, and 0 for exact values.

    layers: Names from `named_modules()`, or a mapping from your own groups' names to such lists.
        By default the model's children, or a large one's blocks. Whatever else has changed is one
        more group, and layers that share weights are named together.
    fine_tune: Trains the model that it gets, or returns a trained one. It is called for each layer,
        on a copy of `before` in which no other requires a gradient. What each gains so is added as
        `alone, alone_low, alone_high`.
    batch_statistics: As in `compare_modules`.
    orders: Sample this many orders of the layers. By default the values are exact up to 8 layers
        that have changed, and beyond that from 64 orders.
    """
    if orders is not None and not (isinstance(orders, int | np.integer) and orders >= 4):
        raise InputError(f"orders must be a whole number from 4 up, not {orders!r}")
    scored = _scoring(score, seed)
    with borrowed(checked(before), checked(after)), progress_bar("attributing") as update:
        for model in (before, after):
            settle_statistics(model, batch_statistics)
        mixer = Mixer(before, after)
        groups = groups_of(mixer.model, mixer.changed, layers)
        players = [group for group, names in groups.items() if mixer.changed.intersection(names)]
        update(total=evaluations(len(players), orders) + len(groups) * bool(fine_tune))

        @cache
        def value_of(updated: frozenset[str]) -> np.ndarray:
            update(advance=1)
            return scored(mixer.mixed({name for group in updated for name in groups[group]}))

        start = value_of(frozenset())
        _check_repeats(scored, mixer, start)
        _check_ends(scored, (before, after), (start, value_of(frozenset(players))))
        rows = {group: _estimate(np.zeros((1, len(start)))) for group in groups}
        if players:
            draws = shares(players, value_of, generator(seed, "orders"), orders).draws
            rows |= {group: _estimate(draws[:, place]) for place, group in enumerate(players)}
        for group, names in groups.items() if fine_tune else ():
            with seeded_everywhere(seed):
                tuned = tuned_alone(mixer, names, fine_tune)  # type: ignore[arg-type]
            own = _estimate(
                (scored(tuned) - start if tuned is not None else np.full(1, np.nan))[None]
            )
            rows[group] |= {
                "alone": own["gain"],
                "alone_low": own["low"],
                "alone_high": own["high"],
            }
            update(advance=1)
    return pd.DataFrame({"layer": group} | row for group, row in rows.items())


def _scoring(score: Callable[[nn.Module], Any], seed: int) -> _Score:
    shapes = set()

    def scored(model: nn.Module) -> np.ndarray:
        with seeded_everywhere(seed):
            values = _numbers(score(model.eval()))
        shapes.add(values.shape)
        if len(shapes) > 1:
            raise InputError("score must give as many numbers for every model")
        return values

    return scored


def _check_repeats(scored: _Score, mixer: Mixer, first: np.ndarray) -> None:
    advice = "It must read the same data at each call: an iterator is used up, and a list is not"
    try:
        again = scored(mixer.mixed(()))
    except Exception as error:
        raise InputError(
            f"score does not repeat: a second call gave {error!r}. {advice}"
        ) from error
    if not _are_close(first, again, 0):
        values = f"{first.mean():.4g}, and then {again.mean():.4g}"
        raise InputError(f"score does not repeat: one model got {values}. {advice}")


def _check_ends(scored: _Score, models: Sequence[nn.Module], mixed: Sequence[np.ndarray]) -> None:
    """The mixtures of no layer and of all must be the two models, or the shares are of others."""
    device, gain = _device(models[0]), float(np.abs(mixed[1] - mixed[0]).mean())
    for name, model, ours in zip(("before", "after"), models, mixed, strict=True):
        try:
            theirs = scored(model if _device(model) == device else duplicate(model).to(device))
        except RuntimeError as error:
            raise InputError(f"score fails on {name}: {other_difference(*models)}") from error
        if not _are_close(ours, theirs, gain):
            values = (
                f"{name} scores {theirs.mean():.4g}, and a copy with its weights {ours.mean():.4g}"
            )
            raise InputError(f"{values}: {other_difference(*models)}")


def _device(model: nn.Module) -> torch.device:
    return next(model.parameters(), torch.zeros(0)).device


def _are_close(first: np.ndarray, second: np.ndarray, gain: float) -> bool:
    return bool(np.abs(first - second).mean() <= 1e-5 * np.abs(first).mean() + 1e-4 * gain)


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
