"""What a study file says."""

import math
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import product
from numbers import Real
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, Field

from maml_analysis.config.base import (
    Count,
    Index,
    Location,
    PartName,
    Positive,
    Settings,
    as_list,
    with_underscores,
)
from maml_analysis.config.figures import FigureSettings
from maml_analysis.config.files import read_settings
from maml_analysis.config.presets import FOLDER
from maml_analysis.errors import InputError, unknown_name
from maml_analysis.user_code.reference import Reference, as_named, short_name

Source = str | os.PathLike[str] | Mapping[str, Any]
MAX_RUNS, _MAX_POINTS = 5000, 1000
STUDY_FILE = "study.yaml"
"""The copy that a study's folder keeps."""
_PACKAGED = FOLDER / "studies"


def _items(value: Any) -> list[Any]:
    """A list, or the names in `a, b`."""
    if isinstance(value, str) and re.fullmatch(r"\s*0,\d+\s*", value):
        raise ValueError(f"{value} could be one number or two. Write 0.5, or 0, 5")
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
        if "tune" in mapping and key == "algo":
            mapping["tune"] = _grid(mapping, "tune")
        return mapping

    return BeforeValidator(lambda value: list(map(as_mapping, _items(value))))


class AnalysisEntry(NamedTuple):
    """An analysis, and the methods and seeds that it is limited to."""

    name: PartName
    settings: dict[str, Any]
    methods: list[str] | None = None
    seeds: tuple[int, ...] | None = None
    tune: dict[str, list[Any]] = {}  # noqa: RUF012

    def covers_method(self, names: Collection[str]) -> bool:
        return self.methods is None or any(name in self.methods for name in names)

    def covers_seed(self, seed: int) -> bool:
        return self.seeds is None or seed in self.seeds


def _analysis_entries(value: Any) -> list[AnalysisEntry]:
    """Names, or `name: settings` pairs, in a list or a mapping."""
    items = [] if value is None else _items(value)
    pairs = [pair for i in items for pair in (i.items() if isinstance(i, dict) else [(i, None)])]
    return [
        _analysis_entry(_analysis_name(name), settings)
        for name, given in pairs
        for settings in _swept(_mapping(given))
    ]


def _analysis_name(given: Any) -> str:
    name = as_named(given if callable(given) else str(given))
    return name if isinstance(name, Reference) else str(name).replace("-", "_")


def _grid(settings: dict[str, Any], kind: str) -> dict[str, list[Any]]:
    """Take the `sweep` or the `tune` out of the settings: for each of its keys, the values."""
    grid = {key: _items(values) for key, values in _mapping(settings.pop(kind, None)).items()}
    for key, values in grid.items():
        if key in settings or not values or (kind == "tune" and None in values):
            raise ValueError(
                f"the {kind} of {key} needs values, and {key} must not be set beside it"
            )
        if kind == "tune":
            grid[key] = [*{repr(each): each for each in map(_as_number, values)}.values()]
    if (points := math.prod(map(len, grid.values()))) > _MAX_POINTS:
        raise ValueError(f"a {kind} has {points:,} points, over the limit of {_MAX_POINTS:,}")
    return grid


def _as_number(value: Any) -> Any:
    """`0.1, 0.3` is text to YAML, and only numbers have a grid with an edge."""
    with suppress(ValueError):
        if type(value) is str:
            return int(value) if value.isdecimal() else float(value)
    return value


def _swept(settings: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The settings at each point of their `sweep`, tagged with its values other than `none`."""
    sweep = _grid(settings, "sweep")
    if "checkpoint" in sweep:  # They make one result, with a column for them.
        settings["checkpoint"] = sweep.pop("checkpoint")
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
    tune = _grid(settings, "tune")
    return AnalysisEntry(
        name,
        settings,
        None if methods is None else list(map(str, _items(methods))),
        None if seeds is None else _parsed_seeds(seeds),
        tune,
    )


def _parsed_seeds(value: Any) -> tuple[int, ...]:
    return _Seeded.parse({"seeds": value}).seeds


def _mapping(value: Any) -> dict[str, Any]:
    if value is not None and not isinstance(value, dict):
        raise ValueError("expected a mapping of settings")
    return with_underscores(value or {})


def _looks(value: Any) -> dict[str, dict[str, Any]]:
    parsed = {name: FigureSettings.parse(_mapping(own)) for name, own in _mapping(value).items()}
    return {name: own.model_dump(mode="json", exclude_unset=True) for name, own in parsed.items()}


def _seed_list(value: Any) -> Any:
    """A lone number is a count, and `0-4` is five seeds."""
    if isinstance(value, str) and value.strip().isdecimal():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, Real):
        return [seed for item in as_list(value) for seed in _spelt_out(item)]
    if value not in range(1, MAX_RUNS + 1):
        raise ValueError(f"expected a list, or a count from 1 to the limit of {MAX_RUNS} runs")
    return range(int(float(value)))


def _spelt_out(seeds: Any) -> Iterable[Any]:
    if not (ends := re.fullmatch(r"(\d+)(?:-|\.\.|\N{EN DASH})(\d+)", str(seeds))):
        return [seeds]
    if not 0 <= int(ends[2]) - int(ends[1]) < MAX_RUNS:
        raise ValueError(f"a range goes upwards, and the limit is {MAX_RUNS} runs")
    return range(int(ends[1]), int(ends[2]) + 1)


_Entries = list[dict[str, Any]]
_Values = Annotated[list[Any], BeforeValidator(_items), Field(min_length=1)]


class _Seeded(Settings):
    seeds: Annotated[tuple[Index, ...], BeforeValidator(_seed_list), Field(min_length=1)] = ()
    """A method's own seeds come before its family's, and those before the study's."""


class ScoreChoice(Settings):
    """A family's own comes before the study's."""

    score: str | None = None
    """The one that findings are about, in place of the family's main one."""
    margin: Positive | None = None
    """Two methods match if they are shown to differ by less than this."""


class OutsideEntry(Settings):
    """A CSV file of scores from other code."""

    file: Location
    family: str | None = None
    """Where neither a column nor the study says."""
    split: Literal["train", "validation", "test"] = "test"
    step: Index = 1
    """How many inner steps the scores come after, where no column says."""
    same_tasks: bool = False
    """Whether its task k is the study's task k."""


def _outside(value: Any) -> list[OutsideEntry]:
    entries = value if isinstance(value, list | tuple) else [value]
    return [
        OutsideEntry.parse(_mapping(k) if isinstance(k, dict) else {"file": k}) for k in entries
    ]


class _Tuning(Settings):
    """The training seeds of each candidate, and how a method's are scored."""

    seeds: Annotated[Count, Field(le=100)] | None = None
    n_tasks: Count | None = None
    goals_per_class: Count | None = None
    adapt_steps: Index | None = None
    eval_episodes: Count | None = None


def _tuning(value: Any) -> dict[str, Any]:
    return _Tuning.parse(_mapping(value)).model_dump(exclude_none=True)


class StudySpec(_Seeded, ScoreChoice):
    name: Annotated[str, BeforeValidator(str)]
    methods: Annotated[_Entries, _entries("algo"), Field(min_length=1)]
    families: Annotated[_Entries, _entries("env"), Field(min_length=1)] = [{}]  # noqa: RUF012
    """Without any, `env` is a setting like the others."""
    settings: Annotated[dict[str, Any], BeforeValidator(_mapping)] = {}  # noqa: RUF012
    sweep: Annotated[dict[str, _Values], BeforeValidator(_mapping)] = {}  # noqa: RUF012
    analyses: Annotated[list[AnalysisEntry], BeforeValidator(_analysis_entries)] = [  # noqa: RUF012
        AnalysisEntry("adaptation", {})
    ]
    figures: Annotated[dict[str, dict[str, Any]], BeforeValidator(_looks)] = {}  # noqa: RUF012
    """By a figure's name, or `all`."""
    tuning: Annotated[dict[str, Any], BeforeValidator(_tuning)] = {}  # noqa: RUF012
    outside: Annotated[list[OutsideEntry], BeforeValidator(_outside)] = []  # noqa: RUF012

    @property
    def compares(self) -> bool:
        """Whether it has several methods, or several variants of one."""
        kinds = {(entry.name, entry.settings.get("tag")) for entry in self.analyses}
        has_variants = len(kinds) > len(dict(kinds))
        return (
            has_variants
            or bool(self.outside)
            or len(self.methods) * math.prod(map(len, self.sweep.values())) > 1
        )


def study_file(source: str | os.PathLike[str]) -> Path:
    """`source` is a file, a study's folder, or the name of a packaged study."""
    packaged, path = {p.stem: p for p in _PACKAGED.glob("*.yaml")}, Path(source).expanduser()
    if (path / STUDY_FILE).is_file():
        return path / STUDY_FILE
    if str(source) in packaged and not path.is_file():
        return packaged[str(source)]
    if path.is_dir():
        raise InputError(f"{path} keeps no {STUDY_FILE}. Give the study's file, with --out {path}")
    if not path.is_file() and not path.suffix:
        raise unknown_name("packaged study or file", source, packaged)
    return path


def read_study(source: Path | Mapping[str, Any], name: str = "study") -> StudySpec:
    """`name` stands if the study gives none."""
    if isinstance(source, Mapping):
        values = with_underscores(source)
        if "presets" in values:
            raise InputError("a study now keeps its own presets: remove the line `presets`")
        # An empty entry stands for its default, but an empty list of analyses for none.
        values = {k: None if type(v) is str and not v else v for k, v in values.items()}
        none: dict[str, Any] = {"analyses": []} if values.get("analyses", []) is None else {}
        return StudySpec.parse({"name": name} | StudySpec.given(values) | none)
    values = read_settings(source)
    try:
        return read_study(values, name)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
