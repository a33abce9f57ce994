"""The runs that a study needs, and what each still lacks."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from maml_analysis.analyses.layers import chosen_measures, layers_among
from maml_analysis.api.analyses import destination_of, record_of, subject_for
from maml_analysis.api.gathering import check_manifest_is_ours
from maml_analysis.api.request import complete, differences
from maml_analysis.config.analyses import ANALYSES, AnalysisSettings
from maml_analysis.config.methods import algo_name
from maml_analysis.config.training import TrainConfig
from maml_analysis.envs.registry import make_family
from maml_analysis.errors import InputError, unknown_name
from maml_analysis.store.checkpoints import (
    DamagedCheckpointError,
    checkpoint_path,
    load_checkpoint,
    saved_iterations,
)
from maml_analysis.store.files import safe_name
from maml_analysis.store.run import Run, load_run
from maml_analysis.store.tables import StoredTable
from maml_analysis.study.spec import MAX_RUNS, AnalysisEntry, StudySpec

Analysis = tuple[str, dict[str, Any]]
_DECIDED_BY_THE_STUDY = {"out", "workers", "checkpoint", "env"}


@dataclass(frozen=True)
class PlannedRun:
    label: str
    config: TrainConfig
    folder: Path
    analyses: list[Analysis]

    @property
    def title(self) -> str:
        return f"{self.label} on {self.config.env}, seed {self.config.seed}"

    @property
    def exists(self) -> bool:
        return (self.folder / "config.json").exists()

    @property
    def iterations_done(self) -> int:
        return max(saved_iterations(self.folder), default=0)

    @property
    def is_trained(self) -> bool:
        try:
            load_checkpoint(checkpoint_path(self.folder, self.config.num_iterations))
        except (FileNotFoundError, DamagedCheckpointError):
            return False
        return True

    @property
    def steps_left(self) -> int:
        """Environment steps of the training still to do, if no episode ends early."""
        config = self.config
        episodes = config.meta_batch_size * config.adapt_batch_size * (config.training_steps + 1)
        return (
            (config.num_iterations - self.iterations_done)
            * episodes
            * (config.max_path_length or 0)
        )

    def open(self) -> Run:
        return load_run(self.folder, env=self.config.env)

    def tables_of(self, analysis: Analysis) -> list[StoredTable]:
        """The analysis's tables if all are stored, with these settings and the last checkpoint."""
        subject = subject_for(analysis[0], self.open(), analysis[1])
        wanted, stored = record_of(subject), destination_of(subject).stored(analysis[0])
        current = [
            table for table in stored if all(table.record.get(k) == v for k, v in wanted.items())
        ]
        return current if current and len(current) == len(current[0].record["tables"]) else []

    def missing_analyses(self) -> list[Analysis]:
        trained = self.is_trained
        return [each for each in self.analyses if not (trained and self.tables_of(each))]


def plan(spec: StudySpec, out: Path) -> list[PlannedRun]:
    """Every run, checked. One that is already there with other settings is an error."""
    count = sum(len(_seeds(spec, *pair)) for pair in product(spec.families, spec.methods))
    count *= math.prod(map(len, spec.sweep.values()))
    if count > MAX_RUNS:
        raise InputError(f"the study has {count} runs, over the limit of {MAX_RUNS}")
    check_manifest_is_ours(out)
    _check_analyses(spec)
    runs: dict[Path, PlannedRun] = {}
    configs: dict[tuple[str, str], TrainConfig] = {}
    for method, label, given, seeds in _variants(spec):
        config, _ = complete(given)
        is_another = configs.setdefault((config.env, label), config) != config
        entries = [entry for entry in spec.analyses if entry.covers_method(method)]
        for entry in entries:
            _check_applies(ANALYSES[entry.name].parse(entry.settings), config)
        for seed in seeds:
            analyses = [(each.name, each.settings) for each in entries if each.covers_seed(seed)]
            folder = out / "runs" / safe_name(config.env) / safe_name(label) / f"seed{seed}"
            run = PlannedRun(label, config.model_copy(update={"seed": seed}), folder, analyses)
            if is_another or runs.setdefault(folder, run) is not run:
                raise InputError(f"the study lists {label} twice; give each method a label")
            _check_unchanged(run)
    return list(runs.values())


def _label(method: dict[str, Any]) -> str:
    return str(method.get("label") or algo_name(method["algo"]))


def _seeds(spec: StudySpec, family: dict[str, Any], method: dict[str, Any]) -> tuple[int, ...]:
    return tuple((family | method).get("seeds", spec.seeds))


def _variants(spec: StudySpec) -> Iterator[tuple[str, str, dict[str, Any], tuple[int, ...]]]:
    """The method's label, the same with its swept values, the settings and the seeds."""
    for family, method, *values in product(spec.families, spec.methods, *spec.sweep.values()):
        swept = dict(zip(spec.sweep, values, strict=True))
        label = " ".join([_label(method), *(f"{key}={value}" for key, value in swept.items())])
        own = family | {key: value for key, value in method.items() if key != "label"}
        own.pop("seeds", None)
        given = spec.settings | own | swept
        if "seed" in given:
            raise InputError("list seeds under 'seeds', not as a setting")
        yield _label(method), label, given, _seeds(spec, family, method)


def _check_analyses(spec: StudySpec) -> None:
    labels, seen = [_label(method) for method in spec.methods], set()
    for entry in spec.analyses:
        name, settings = entry.name, entry.settings
        if name not in ANALYSES:
            raise unknown_name("analysis", name, ANALYSES)
        methods = labels if entry.methods is None else entry.methods
        if decided := _DECIDED_BY_THE_STUDY & settings.keys():
            raise InputError(f"in a study, the {name} analysis cannot set {min(decided)}")
        parsed = ANALYSES[name].parse(settings)
        measures = getattr(parsed, "measures", ())
        chosen_measures([each for each in measures if (name, each) != ("rep_change", "kl")])
        kind = name, parsed.split or "test", parsed.tag
        for label in methods:
            if label not in labels:
                raise unknown_name(f"method of the {name} analysis", label, labels)
        if any((kind, label) in seen for label in methods):
            raise InputError(f"the {name} analysis is listed twice; give one of them a tag")
        seen |= {(kind, label) for label in methods}
        _check_seeds_exist(entry, spec)


def _check_seeds_exist(entry: AnalysisEntry, spec: StudySpec) -> None:
    methods = [method for method in spec.methods if entry.covers_method(_label(method))]
    trained = {seed for pair in product(spec.families, methods) for seed in _seeds(spec, *pair)}
    if absent := set(entry.seeds or ()) - trained:
        raise InputError(f"the {entry.name} analysis asks for seed {min(absent)}, which no run has")


def _check_applies(settings: AnalysisSettings, config: TrainConfig) -> None:
    layers_among(config.layers, getattr(settings, "layers", None))
    if overrides := settings.family_overrides():
        make_family(config.env, **config.family_settings() | overrides)


def _check_unchanged(run: PlannedRun) -> None:
    if not run.exists:
        return
    changed = differences(run.open().config, run.config)
    if run.iterations_done > run.config.num_iterations:
        changed = f"num_iterations is {run.iterations_done}, not {run.config.num_iterations}"
    if changed:
        advice = "Use another --out, or remove that run to train it again"
        raise InputError(f"the settings have changed: in {run.folder}, {changed}. {advice}")
