"""What a study file says."""

from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field

from maml_analysis.config.base import Index, Settings, with_underscores
from maml_analysis.config.files import read_settings
from maml_analysis.config.resolve import PRESETS
from maml_analysis.errors import InputError, unknown_name

MAX_RUNS = 5000
_PACKAGED = PRESETS / "studies"


def _entries(key: str) -> BeforeValidator:
    """Each entry is a name, or a mapping that holds the name under `key` beside its settings."""

    def as_mappings(value: Any) -> list[dict[str, Any]]:
        entries = value if isinstance(value, list) else [value]
        mappings = [with_underscores(e) if isinstance(e, dict) else {key: e} for e in entries]
        if any(key not in mapping for mapping in mappings):
            raise ValueError(f"each entry is a name, or a mapping with the key {key!r}")
        return [m | {"seeds": _parsed_seeds(m["seeds"])} if "seeds" in m else m for m in mappings]

    return BeforeValidator(as_mappings)


class AnalysisEntry(NamedTuple):
    """An analysis, and the methods and seeds that it is limited to."""

    name: str
    settings: dict[str, Any]
    methods: list[Any] | None = None
    seeds: tuple[int, ...] | None = None

    def covers_method(self, label: str) -> bool:
        return self.methods is None or label in self.methods

    def covers_seed(self, seed: int) -> bool:
        return self.seeds is None or seed in self.seeds


def _analysis_entries(value: Any) -> list[AnalysisEntry]:
    """Names, or `name: settings` pairs, in a list or a mapping."""
    items = value if isinstance(value, list) else [value]
    pairs = [pair for i in items for pair in (i.items() if isinstance(i, dict) else [(i, None)])]
    return [_analysis_entry(str(name).replace("-", "_"), _mapping(given)) for name, given in pairs]


def _analysis_entry(name: str, settings: dict[str, Any]) -> AnalysisEntry:
    methods, seeds = settings.pop("methods", None), settings.pop("seeds", None)
    if methods is not None and not isinstance(methods, list):
        raise ValueError(f"the methods of the {name} analysis must be a list")
    return AnalysisEntry(name, settings, methods, None if seeds is None else _parsed_seeds(seeds))


def _parsed_seeds(value: Any) -> tuple[int, ...]:
    return _Seeded.parse({"seeds": value}).seeds


def _mapping(value: Any) -> dict[str, Any]:
    if value is not None and not isinstance(value, dict):
        raise ValueError("expected a mapping of settings")
    return with_underscores(value or {})


def _seed_list(value: Any) -> Any:
    if isinstance(value, int) and value > MAX_RUNS:
        raise ValueError(f"more than the limit of {MAX_RUNS} runs")
    return range(value) if type(value) is int else value


_Entries = list[dict[str, Any]]


class _Seeded(Settings):
    seeds: Annotated[tuple[Index, ...], BeforeValidator(_seed_list), Field(min_length=1)] = (0,)
    """A method's own seeds come before its family's, and those before the study's."""


class StudySpec(_Seeded):
    name: Annotated[str, BeforeValidator(str)]
    methods: Annotated[_Entries, _entries("algo"), Field(min_length=1)]
    families: Annotated[_Entries, _entries("env"), Field(min_length=1)] = [{"env": "navigation"}]  # noqa: RUF012
    settings: Annotated[dict[str, Any], BeforeValidator(_mapping)] = {}  # noqa: RUF012
    sweep: Annotated[
        dict[str, Annotated[list[Any], Field(min_length=1)]], BeforeValidator(_mapping)
    ] = {}  # noqa: RUF012
    analyses: Annotated[list[AnalysisEntry], BeforeValidator(_analysis_entries)] = [  # noqa: RUF012
        AnalysisEntry("adaptation", {})
    ]


def read_study(source: str) -> StudySpec:
    """From a file, or from the name of a packaged study."""
    packaged = {path.stem: path for path in _PACKAGED.glob("*.yaml")}
    path = Path(source).expanduser()
    if not path.is_file() and not path.suffix:
        if source not in packaged:
            raise unknown_name("packaged study or file", source, packaged)
        path = packaged[source]
    values = read_settings(path)
    try:
        return StudySpec.parse({"name": path.stem} | values)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
