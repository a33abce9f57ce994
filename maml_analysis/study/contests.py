"""What `tune` asks for: candidates, and a study of their own that scores them.

That study has only analyses of the validation split, and training seeds that the tables never get.
So no test task or score can reach a choice, and nor does the winner keep the luck of its seeds.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

from maml_analysis.analyses.analysis import Tuning
from maml_analysis.analyses.catalogue import analysis_named
from maml_analysis.config.family import FamilySettings
from maml_analysis.errors import InputError, unknown_name
from maml_analysis.store.keys import digest
from maml_analysis.study.spec import AnalysisEntry, StudySpec
from maml_analysis.study.variants import Variant
from maml_analysis.user_code.reference import as_named, short_name

_FIRST_SEED, _USUAL_SEEDS = 10_000, 3
_OF_TEST_TASKS = ("eval_every", "eval_tasks")
_ANOTHER_STEP = ("env", "data", "adapt_layers", "adapt_with", "step_scale", "episodes")
_NEVER_TUNED = {"env", "algo", "seed", "label", *_OF_TEST_TASKS, *FamilySettings.model_fields}


class Candidate(NamedTuple):
    settings: Mapping[str, Any]
    label: str
    """Of its runs, in the study that scores it."""
    tag: str | None
    """Of its analysis there."""

    @property
    def words(self) -> str:
        return words_for(self.settings)


class Contest(NamedTuple):
    variant: Variant
    entry: int | None
    """The place of the analysis whose settings are tuned, or None for the method's own."""
    analysis: str
    held_out: Mapping[str, Any]
    """The settings of the analysis that scores it."""
    candidates: Sequence[Candidate]

    @property
    def tuning(self) -> Tuning:
        return _tuning_of(self.analysis)


def spelt(value: Any) -> str:
    if isinstance(value, list | tuple):
        return "+".join(map(spelt, value))
    if isinstance(value, Mapping):
        return f"({words_for(value)})"
    if isinstance(value, float):
        return f"{value:.4g}"
    return short_name(str(as_named(value) if callable(value) else value))


def words_for(settings: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={spelt(value)}" for key, value in settings.items())


def _tuning_of(analysis: str) -> Tuning:
    if not (tuning := analysis_named(analysis).tuning):
        raise InputError(f"the {analysis} analysis has no score to tune by")
    return tuning


def _points(grid: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]


def _held_out(
    spec: StudySpec, name: str, settings: Mapping[str, Any], variant: Variant
) -> dict[str, Any]:
    settings = {key: value for key, value in settings.items() if value is not None}
    own = _tuning_of(name).held_out(settings, variant.family)
    if (
        variant.resolved.config.has_memory
        and name == "adaptation"
        and "adapt_batch_size" not in own
    ):
        own["adapt_steps"] = settings.get("adapt_steps")  # One episode is not the others' step.
    chosen = {k: v for k, v in spec.tuning.items() if k != "seeds" and name == "adaptation"}
    if chosen.keys() & (counts := {"n_tasks", "goals_per_class"}):
        own = {key: value for key, value in own.items() if key not in counts}
    return own | chosen | {"split": "validation"}


def of_methods(spec: StudySpec, every: Sequence[Variant]) -> Iterator[Contest]:
    """A method is scored as its first `adaptation` without a tag would, with its own step."""
    for variant in (each for each in every if each.grid):
        if fixed := _NEVER_TUNED & variant.grid.keys():
            raise InputError(f"{min(fixed)} cannot be tuned: candidates must meet the same tasks")
        own_entries = (
            k for k in spec.analyses if k.name == "adaptation" and k.covers_method(variant.names)
        )
        untagged = (entry.settings for entry in own_entries if not entry.settings.get("tag"))
        usual = {k: v for k, v in next(untagged, {}).items() if k not in _ANOTHER_STEP}
        held_out = _held_out(spec, "adaptation", usual, variant)
        points = _points(variant.grid)
        own = [Candidate(each, f"{variant.label} {words_for(each)}", None) for each in points]
        if len({each.label for each in own}) < len(own):
            raise InputError(
                f"two candidates for {variant.label} agree to four digits. Leave one out"
            )
        yield Contest(variant, None, "adaptation", held_out, own)


def of_analyses(spec: StudySpec, every: Sequence[Variant]) -> Iterator[Contest]:
    grids = {place: _grid(entry) for place, entry in enumerate(spec.analyses) if entry.tune}
    if grids and not any(grids.values()):
        raise InputError(
            f"{min(spec.analyses[min(grids)].tune)} has no effect, so it cannot be tuned"
        )
    for (place, grid), variant in product(grids.items(), every):
        if grid and (entry := spec.analyses[place]).covers_method(variant.names):
            held_out = _held_out(spec, entry.name, entry.settings, variant)
            tags = [
                digest(words_for(held_out | each), *each.values())[:8] for each in _points(grid)
            ]
            own = [
                Candidate(k, variant.label, tag) for k, tag in zip(_points(grid), tags, strict=True)
            ]
            yield Contest(variant, place, entry.name, held_out, own)


def _grid(entry: AnalysisEntry) -> dict[str, Sequence[Any]]:
    """Less what has no effect here, as a strength has not where a sweep leaves the remedy out."""
    is_in_effect = _tuning_of(entry.name).settings(entry.settings)
    for key in entry.tune.keys() - is_in_effect.keys():
        raise unknown_name(f"setting that {entry.name} can tune", key, is_in_effect)
    if entry.settings.get("split") == "validation":
        raise InputError(f"{entry.name} cannot be both tuned and reported on the validation split")
    return {key: values for key, values in entry.tune.items() if is_in_effect[key]}


def study_of(spec: StudySpec, contests: Sequence[Contest]) -> dict[str, Any]:
    """The study file that scores their candidates."""
    seeds = list(range(_FIRST_SEED, _FIRST_SEED + spec.tuning.get("seeds", _USUAL_SEEDS)))
    methods, analyses = {}, {}
    for contest in contests:
        variant = contest.variant
        if shared := set(seeds) & set(variant.seeds):
            raise InputError(f"seed {min(shared)} is kept for tuning. Give {variant.label} others")
        given = {key: value for key, value in variant.given.items() if key not in _OF_TEST_TASKS}
        for settings, label, tag in contest.candidates:
            of_run, of_analysis = (settings, {}) if contest.entry is None else ({}, settings)
            methods[label, variant.env] = {**given, **of_run, "label": label}
            own = {**contest.held_out, **of_analysis, "tag": tag, "methods": [label]}
            analyses[label, tag] = {contest.analysis: own}
    lists = {"methods": list(methods.values()), "analyses": list(analyses.values())}
    return {"name": f"Tuning for {spec.name}", "seeds": seeds, **lists}
