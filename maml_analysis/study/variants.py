"""A study file's methods, families and sweep, multiplied out. No setting is dropped on the way."""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple

from maml_analysis.api.request import inspect_and_resolve, settings_read
from maml_analysis.assembly import make_method
from maml_analysis.config.labels import method_label
from maml_analysis.config.methods import algo_name
from maml_analysis.config.presets import Presets, study_defaults
from maml_analysis.config.resolve import Resolved
from maml_analysis.envs.abilities import UsersOwn
from maml_analysis.envs.family import Family
from maml_analysis.errors import InputError, RunWarning
from maml_analysis.store import migrate
from maml_analysis.study.spec import MAX_RUNS, ScoreChoice, StudySpec

_Levels = dict[str, dict[str, Any]]
"""The settings that each part of the file gives one variant. A later part overrides an earlier."""


Tuned = Mapping[tuple[int, int | None], Mapping[str, Any]]
"""What tuning chose: by a variant's number, and by an analysis's place or None for its own."""


class Variant(NamedTuple):
    """One method on one family, at one point of the sweep."""

    label: str
    names: tuple[str, ...]
    """What an analysis's `methods` may call it."""
    folder_name: str
    """The method as it was typed, with the swept values."""
    levels: _Levels
    resolved: Resolved
    family: Family
    seeds: tuple[int, ...]
    chosen: dict[str, Any]
    """The `score` and `margin` that the study or the family gives."""
    number: int
    """Its place among the study's variants."""
    grid: dict[str, list[Any]]
    """The values that `tune` lists. `levels` has those that were chosen, or else the first."""

    @property
    def given(self) -> dict[str, Any]:
        return _merged(self.levels)

    @property
    def env(self) -> str:
        return self.resolved.config.env


def _merged(levels: _Levels) -> dict[str, Any]:
    return {key: value for level in levels.values() for key, value in level.items()}


def variants(
    spec: StudySpec,
    presets: Presets,
    tuned: Tuned | None = None,
    tried: dict[str, Family] | None = None,
) -> list[Variant]:
    """`tried` keeps the families that have had their trial."""
    usual = study_defaults(presets)["seeds_to_compare"] if spec.compares else 1
    spec = spec.model_copy(update={"seeds": spec.seeds or tuple(range(usual))})
    count = sum(len(_seeds(spec, *pair)) for pair in product(spec.families, spec.methods))
    count *= math.prod(map(len, spec.sweep.values()))
    if count > MAX_RUNS:
        raise InputError(f"the study has {count} runs, over the limit of {MAX_RUNS}")
    inspect = partial(_inspected, presets=presets, tried={} if tried is None else tried)
    every = enumerate(product(spec.families, spec.methods, *spec.sweep.values()))
    return [
        _variant(
            spec,
            family,
            method,
            dict(zip(spec.sweep, values, strict=True)),
            inspect,
            number,
            tuned or {},
        )
        for number, (family, method, *values) in every
    ]


def _inspected(
    given: dict[str, Any], presets: Presets, tried: dict[str, Family]
) -> tuple[Resolved, Family]:
    defaults = study_defaults(presets)
    resolved, family = inspect_and_resolve(
        migrate.once_implied_for(defaults, given) | given, presets, tried
    )
    return resolved._replace(config=migrate.as_once_resolved(defaults, resolved.config)), family


def _variant(
    spec: StudySpec,
    family: dict[str, Any],
    method: dict[str, Any],
    swept: dict[str, Any],
    inspect: Callable[[dict[str, Any]], tuple[Resolved, Family]],
    number: int,
    tuned: Tuned,
) -> Variant:
    choice, grid = ScoreChoice.model_fields.keys(), method.get("tune", {})
    if both := grid.keys() & swept.keys():
        raise InputError(f"{min(both)} is both swept and tuned. Give it in one place")
    levels = {
        "settings": spec.settings,
        "families": {k: v for k, v in family.items() if k not in ("seeds", *choice)},
        "methods": {k: v for k, v in method.items() if k not in ("seeds", "label", "tune")},
        "tune": {key: values[0] for key, values in grid.items()}
        | dict(tuned.get((number, None), {})),
        "sweep": swept,
    }
    given = _merged(levels)
    if {"seed", "seeds"} & given.keys():
        raise InputError("list seeds under 'seeds', not as a setting")
    (config, auto), opened = inspect(given)
    if isinstance(opened, UsersOwn):
        config = config.model_copy(update={"env": opened.portable_name() or config.env})
    # An object is shown by its name.
    swept = swept | {key: getattr(config, key) for key in config.named_code().keys() & swept}
    own = None if method.get("label") in (None, "") else str(method["label"])
    typed, label = own or algo_name(method["algo"]), method_label(config, own, swept)
    folder_name = " ".join([typed, *(f"{key}={value}" for key, value in swept.items())])
    names, seeds = (typed, label, method_label(config, own)), _seeds(spec, family, method)
    own_choice = ScoreChoice.parse({key: family.get(key, getattr(spec, key)) for key in choice})
    opened.score_named(own_choice.score or opened.scores.main.name)
    chosen = own_choice.model_dump(exclude_none=True)
    resolved = Resolved(config, auto)
    return Variant(label, names, folder_name, levels, resolved, opened, seeds, chosen, number, grid)


def _seeds(spec: StudySpec, family: dict[str, Any], method: dict[str, Any]) -> tuple[int, ...]:
    return tuple((family | method).get("seeds", spec.seeds))


def warn_of_idle_settings(every: Sequence[Variant]) -> None:
    """One that is always overridden, or that nothing reads, would look as if it had been used."""
    overridden: dict[tuple[str, str], str] = {}
    standing, read_by_some = set(), set()
    for each in every:
        config, family = each.resolved.config, each.family
        read = settings_read(each.resolved, make_method(config, family), family)
        read_by_some |= read
        for level, key, winner in _fates(each.levels):
            if winner:
                overridden[level, key] = winner
                continue
            standing.add((level, key))
            if key not in read and level == "tune":
                raise InputError(f"{key} has no effect on {each.label}, so it cannot be tuned")
            if key not in read and level in ("methods", "sweep"):
                warnings.warn(f"{key} has no effect on {each.label}", RunWarning, stacklevel=1)
    for level, key in sorted(overridden.keys() - standing):
        cause = f"{key} under {level!r} is overridden by {overridden[level, key]!r} in every run"
        if key in ("env", "algo") and level != "methods":  # A study must list a method.
            raise InputError(f"{cause}. Give it in one place")
        warnings.warn(f"{cause}, and has no effect", RunWarning, stacklevel=1)
    shared = {key for level, key in standing if level in ("settings", "families")}
    for key in sorted(shared - read_by_some):
        warnings.warn(f"{key} has no effect on any method of the study", RunWarning, stacklevel=1)


def _fates(levels: _Levels) -> Iterator[tuple[str, str, str | None]]:
    """Each setting's level and name, and the level that overrides it with another value."""
    last = {key: (level, value) for level, own in levels.items() for key, value in own.items()}
    for level, own in levels.items():
        for key in (key for key in own if own[key] is not None):
            yield level, key, None if repr(own[key]) == repr(last[key][1]) else last[key][0]
