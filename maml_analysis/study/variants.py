"""A study file's methods, families and sweep, multiplied out. No setting is dropped on the way."""

import math
import warnings
from itertools import combinations, product
from typing import Any, NamedTuple

from maml_analysis.api.request import complete
from maml_analysis.assembly import make_method, settings_in_effect
from maml_analysis.config.base import given_only
from maml_analysis.config.labels import method_label
from maml_analysis.config.methods import algo_name
from maml_analysis.config.training import TrainConfig
from maml_analysis.envs.family import Family
from maml_analysis.errors import InputError, RunWarning
from maml_analysis.learning.method import Method
from maml_analysis.study.spec import MAX_RUNS, StudySpec


class Variant(NamedTuple):
    """One method on one family, at one point of the sweep."""

    label: str
    names: tuple[str, ...]
    """What an analysis's `methods` may call it."""
    folder_name: str
    """The method as it was typed, with the swept values."""
    config: TrainConfig
    family: Family
    method: Method
    seeds: tuple[int, ...]


def variants(spec: StudySpec, edition: int) -> list[Variant]:
    count = sum(len(_seeds(spec, *pair)) for pair in product(spec.families, spec.methods))
    count *= math.prod(map(len, spec.sweep.values()))
    if count > MAX_RUNS:
        raise InputError(f"the study has {count} runs, over the limit of {MAX_RUNS}")
    _check_nothing_is_dropped(spec)
    found, read_by_some = [], set()
    for family, entry, *values in product(spec.families, spec.methods, *spec.sweep.values()):
        swept = dict(zip(spec.sweep, values, strict=True))
        own = _settings(entry, "label") | swept
        given = given_only(spec.settings | _settings(family) | own)
        if {"seed", "seeds"} & given.keys():
            raise InputError("list seeds under 'seeds', not as a setting")
        found.append(_variant(entry, swept, given, _seeds(spec, family, entry), edition))
        label, _, _, config, opened, method, _ = found[-1]
        read = settings_in_effect(config, method, opened)
        read_by_some |= read
        for key in sorted(given_only(own).keys() - read):
            warnings.warn(f"{key} has no effect on {label}", RunWarning, stacklevel=1)
    shared = {key for entry in (spec.settings, *spec.families) for key in _settings(entry)}
    for key in sorted(shared - read_by_some):
        warnings.warn(f"{key} has no effect on any method of the study", RunWarning, stacklevel=1)
    return found


def _variant(
    entry: dict[str, Any],
    swept: dict[str, Any],
    given: dict[str, Any],
    seeds: tuple[int, ...],
    edition: int,
) -> Variant:
    config, family = complete(given, edition)
    config = config.model_copy(
        update={"env": getattr(family, "portable_name", str)() or config.env}
    )
    # An object is shown by its name.
    swept = swept | {key: getattr(config, key) for key in config.named_code().keys() & swept}
    own = None if entry.get("label") in (None, "") else str(entry["label"])
    typed, label = own or algo_name(entry["algo"]), method_label(config, own, swept)
    folder_name = " ".join([typed, *(f"{key}={value}" for key, value in swept.items())])
    names = typed, label, method_label(config, own)
    return Variant(label, names, folder_name, config, family, make_method(config, family), seeds)


def _settings(entry: dict[str, Any], *others: str) -> dict[str, Any]:
    return {key: value for key, value in entry.items() if key not in ("seeds", *others)}


def _seeds(spec: StudySpec, family: dict[str, Any], method: dict[str, Any]) -> tuple[int, ...]:
    return tuple((family | method).get("seeds", spec.seeds))


def _check_nothing_is_dropped(spec: StudySpec) -> None:
    """A setting that a later level overrides in every run would look as if it had been used."""
    levels = {
        "settings": [spec.settings],
        "families": spec.families,
        "methods": spec.methods,
        "sweep": [spec.sweep],
    }
    for (level, entries), (later, overriding) in combinations(levels.items(), 2):
        for key in {key for entry in entries for key in _settings(entry, "label")}:
            typed = [entry[key] for entry in entries if entry.get(key) is not None]
            kept = spec.sweep.get(key, []) if later == "sweep" else [e.get(key) for e in overriding]
            if not all(key in entry for entry in overriding) or all(v in kept for v in typed):
                continue
            cause = f"{key} under {level!r} is overridden by {later!r} in every run"
            # A study must list a method, also where it sweeps over them.
            if key in ("env", "algo") and (level, later) != ("methods", "sweep"):
                raise InputError(f"{cause}. Give it in one place")
            warnings.warn(f"{cause}, and has no effect", RunWarning, stacklevel=1)
