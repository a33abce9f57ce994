"""What a study file says."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from itertools import product
from numbers import Real
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field

from maml_analysis.config.base import Count, Index, Settings, as_list, given_only, with_underscores
from maml_analysis.config.figures import FigureSettings
from maml_analysis.config.files import read_settings
from maml_analysis.config.resolve import EDITION, PRESETS
from maml_analysis.errors import InputError, unknown_name
from maml_analysis.user_code.reference import as_named, short_name

Source = str | os.PathLike[str] | Mapping[str, Any]
MAX_RUNS = 5000
_PACKAGED = PRESETS / "studies"


def _items(value: Any) -> list[Any]:
    """A list, or the names in `a, b`."""
    if isinstance(value, str) or hasattr(value, "tolist"):
        return as_list(value)
    return list(value) if isinstance(value, list | tuple | range) else [value]


def _entries(key: str) -> BeforeValidator:
    """Each entry is a name, or a mapping that holds the name under `key` beside its settings."""

    def as_mapping(entry: Any) -> dict[str, Any]:
        mapping = with_underscores(entry) if isinstance(entry, dict) else {key: entry}
        if mapping.get(key) is None:
            raise ValueError(f"each entry is a name, or a mapping with the key {key!r}")
        if (seeds := mapping.pop("seeds", None)) is not None:
            mapping["seeds"] = _parsed_seeds(seeds)
        return mapping

    return BeforeValidator(lambda value: list(map(as_mapping, _items(value))))


class AnalysisEntry(NamedTuple):
    """An analysis, and the methods and seeds that it is limited to."""

    name: str
    settings: dict[str, Any]
    methods: list[str] | None = None
    seeds: tuple[int, ...] | None = None

    def covers_method(self, names: Collection[str]) -> bool:
        return self.methods is None or any(name in self.methods for name in names)

    def covers_seed(self, seed: int) -> bool:
        return self.seeds is None or seed in self.seeds


def _analysis_entries(value: Any) -> list[AnalysisEntry]:
    """Names, or `name: settings` pairs, in a list or a mapping."""
    items = [] if value is None else _items(value)
    pairs = [pair for i in items for pair in (i.items() if isinstance(i, dict) else [(i, None)])]
    return [
        _analysis_entry(str(name).replace("-", "_"), settings)
        for name, given in pairs
        for settings in _swept(_mapping(given))
    ]


def _swept(settings: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The settings at each point of their `sweep`, tagged with its values other than `none`."""
    sweep = {key: _items(values) for key, values in _mapping(settings.pop("sweep", None)).items()}
    for key in sweep:
        if key in settings or not sweep[key]:
            raise ValueError(
                f"the sweep of {key} needs values, and {key} must not be set beside it"
            )
    for values in product(*sweep.values()):
        words = (short_name(str(as_named(v) if callable(v) else v)) for v in values if v != "none")
        words = (re.sub(r"[^a-z0-9.]+", "-", word.lower()).strip("-") for word in words)
        tag = "-".join(
            str(word) for word in (settings.get("tag"), *words) if word not in (None, "")
        )
        yield settings | dict(zip(sweep, values, strict=True)) | {"tag": tag or None}


def _analysis_entry(name: str, settings: dict[str, Any]) -> AnalysisEntry:
    methods, seeds = settings.pop("methods", None), settings.pop("seeds", None)
    if isinstance(methods, str):  # A label may hold spaces.
        methods = [label.strip() for label in methods.split(",")]
    return AnalysisEntry(
        name,
        given_only(settings),
        None if methods is None else list(map(str, _items(methods))),
        None if seeds is None else _parsed_seeds(seeds),
    )


def _parsed_seeds(value: Any) -> tuple[int, ...]:
    return _Seeded.parse({"seeds": value}).seeds


def _mapping(value: Any) -> dict[str, Any]:
    if value is not None and not isinstance(value, dict):
        raise ValueError("expected a mapping of settings")
    return with_underscores(value or {})


def _looks(value: Any) -> dict[str, dict[str, Any]]:
    parsed = {
        name: FigureSettings.parse(given_only(_mapping(own)))
        for name, own in _mapping(value).items()
    }
    return {name: own.model_dump(mode="json", exclude_unset=True) for name, own in parsed.items()}


def _seed_list(value: Any) -> Any:
    """A lone number is a count."""
    if isinstance(value, str) and value.strip().isdecimal():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, Real):
        return as_list(value)
    if value not in range(1, MAX_RUNS + 1):
        raise ValueError(f"expected a list, or a count from 1 to the limit of {MAX_RUNS} runs")
    return range(int(float(value)))


_Entries = list[dict[str, Any]]
_Values = Annotated[list[Any], BeforeValidator(_items), Field(min_length=1)]


class _Seeded(Settings):
    seeds: Annotated[tuple[Index, ...], BeforeValidator(_seed_list), Field(min_length=1)] = (0,)
    """A method's own seeds come before its family's, and those before the study's."""


class StudySpec(_Seeded):
    name: Annotated[str, BeforeValidator(str)]
    methods: Annotated[_Entries, _entries("algo"), Field(min_length=1)]
    families: Annotated[_Entries, _entries("env"), Field(min_length=1)] = [{}]  # noqa: RUF012
    """Without any, `env` is a setting like the others."""
    settings: Annotated[dict[str, Any], BeforeValidator(_mapping)] = {}  # noqa: RUF012
    presets: Annotated[Count, Field(le=EDITION)] | None = None
    """Their edition; by default the newest that the study's folder allows."""
    sweep: Annotated[dict[str, _Values], BeforeValidator(_mapping)] = {}  # noqa: RUF012
    analyses: Annotated[list[AnalysisEntry], BeforeValidator(_analysis_entries)] = [  # noqa: RUF012
        AnalysisEntry("adaptation", {})
    ]
    figures: Annotated[dict[str, dict[str, Any]], BeforeValidator(_looks)] = {}  # noqa: RUF012
    """By a figure's name, or `all`."""


def read_study(source: Source) -> StudySpec:
    """From a file, the name of a packaged study, or a mapping."""
    if isinstance(source, Mapping):
        return _parsed("study", with_underscores(source))
    packaged = {path.stem: path for path in _PACKAGED.glob("*.yaml")}
    path = Path(source).expanduser()
    if not path.is_file() and not path.suffix:
        if str(source) not in packaged:
            raise unknown_name("packaged study or file", source, packaged)
        path = packaged[str(source)]
    values = read_settings(path)
    try:
        return _parsed(path.stem, values)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _parsed(name: str, values: dict[str, Any]) -> StudySpec:
    # An empty entry stands for its default, but an empty list of analyses for none.
    empty = {k for k, v in values.items() if v is None or (type(v) is str and not v)} - {"analyses"}
    return StudySpec.parse({"name": name} | {k: v for k, v in values.items() if k not in empty})
