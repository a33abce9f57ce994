"""The runs that a study needs. Whatever the work would refuse is refused here, before it starts."""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from maml_analysis.analyses.catalogue import all_figures, analysis_named
from maml_analysis.api.analyses import prepare
from maml_analysis.api.drawing import check_methods
from maml_analysis.api.gathering import whole_metrics
from maml_analysis.api.records import settings_record
from maml_analysis.api.request import check_trainable, differences
from maml_analysis.api.starting import check_can_start_from, first_state
from maml_analysis.assembly import code_of
from maml_analysis.config.labels import result_label
from maml_analysis.config.resolve import EDITION
from maml_analysis.config.training import PARTS, TrainConfig
from maml_analysis.errors import InputError, RunWarning, unknown_name
from maml_analysis.instruments.analysed_run import Snapshot, open_analysed, stored_snapshot
from maml_analysis.seeding import generator
from maml_analysis.store.checkpoints import saved_iterations
from maml_analysis.store.files import check_writable, safe_name
from maml_analysis.store.run import RunFolder, holds_run, read_record
from maml_analysis.store.study_folder import StudyFolder
from maml_analysis.store.writer import check_unused
from maml_analysis.study.planned_run import PlannedAnalysis, PlannedRun
from maml_analysis.study.safeguards import ChangedStudyError, check_nothing_is_lost
from maml_analysis.study.shared_starts import shared_starts
from maml_analysis.study.spec import AnalysisEntry, StudySpec
from maml_analysis.study.variants import Variant, variants
from maml_analysis.workers.isolation import isolated

_DECIDED_BY_THE_STUDY = {"out", "workers", "checkpoint", *PARTS}
_MOST_CHECKPOINTS = 1_000_000


@isolated()
def plan(spec: StudySpec, out: Path) -> list[PlannedRun]:
    """Every run, checked. One that is already there with other settings is an error.

    A study that was begun under earlier presets goes on under them.
    """
    check_writable(out)
    refusals: list[ChangedStudyError] = []
    for edition in [spec.presets] if spec.presets else range(_newest_presets(out), 0, -1):
        with warnings.catch_warnings():
            if refusals:  # They have been given once.
                warnings.simplefilter("ignore", RunWarning)
            try:
                return _plan(spec, out, edition)
            except ChangedStudyError as refusal:
                refusals.append(refusal)
    raise min(refusals, key=lambda refusal: len(str(refusal)))


def _newest_presets(out: Path) -> int:
    """The first release's runs are known by a setting that they lack."""
    records = [read_record(path) for path in out.glob("runs/*/*/*") if holds_run(path)]
    records += [run["settings"] for run in StudyFolder(out).manifest.get("runs", ())]
    return EDITION if all("minibatches" in record for record in records) else 1


def _plan(spec: StudySpec, out: Path, edition: int) -> list[PlannedRun]:
    every = variants(spec, edition)
    _check_entries(spec.analyses, every)
    placed = _placed(every, out)
    runs, ahead = [], _Foresight(placed)
    for variant, run in placed.values():
        _check_unchanged(run)
        ahead.asked.clear()
        check_trainable(run.config, variant.method, variant.family)
        if not run.exists and (source := run.config.init_from):
            if not ahead.will_make(source):
                first_state(run.config, variant.method)
            for folder in ahead.asked:
                check_can_start_from(run.config, placed[folder][1].config)
        analyses = [
            _planned(entry, run, ahead)
            for entry in spec.analyses
            if entry.covers_method(variant.names) and entry.covers_seed(run.config.seed)
        ]
        runs.append(replace(run, analyses=analyses, needs=frozenset(ahead.asked - {run.folder})))
    _check_figures(spec, runs)
    check_nothing_is_lost(out, runs)
    shared = shared_starts((run, variant.family) for variant, run in placed.values())
    return [replace(run, shared=shared.get(run.folder)) for run in runs]


def _check_figures(spec: StudySpec, runs: Sequence[PlannedRun]) -> None:
    labels = [run.label for run in runs]
    labels += [result_label(r.label, r.config, each.record) for r in runs for each in r.analyses]
    for name, look in spec.figures.items():
        if name not in (known := ["all", *all_figures()]):
            raise unknown_name("figure", name, known)
        check_methods(look.get("methods", ()), list(dict.fromkeys(labels)))


_Placed = Mapping[Path, tuple[Variant, PlannedRun]]


def _placed(every: Sequence[Variant], out: Path) -> _Placed:
    """Each run under its folder, which is named as its method was typed if that is unique."""
    typed = Counter(key[:2] for key in {(v.config.env, v.folder_name, v.label) for v in every})
    configs: dict[tuple[str, str], TrainConfig] = {}
    placed: dict[Path, tuple[Variant, PlannedRun]] = {}
    for variant in every:
        label, config = variant.label, variant.config
        name = variant.folder_name if typed[config.env, variant.folder_name] == 1 else label
        is_another = configs.setdefault((config.env, label), config) != config
        for seed in variant.seeds:
            folder = out / "runs" / safe_name(config.env) / safe_name(name) / f"seed{seed}"
            if is_another or folder in placed:
                raise InputError(f"the study lists {label}, seed {seed}, twice; give each a label")
            own = config.model_copy(update={"seed": seed})
            run = PlannedRun(
                label, own, folder, code=code_of(config, variant.method, variant.family)
            )
            placed[folder] = variant, run
    return placed


class _Foresight:
    """Gives the study's runs as they will be once trained, and other runs as they are."""

    def __init__(self, placed: _Placed) -> None:
        self._placed = {folder.resolve(): pair for folder, pair in placed.items()}
        self.asked: set[Path] = set()

    def will_make(self, path: Path) -> bool:
        """Whether `path` is in one of the study's runs, which is then noted as needed."""
        found = {path.resolve(), *path.resolve().parents} & self._placed.keys()
        self.asked |= {self._placed[folder][1].folder for folder in found}
        return bool(found)

    def network_of(self, other: Any) -> dict[str, str]:
        """Within a study, the user has named the network of every run."""
        pair = self._placed.get(Path(other).expanduser().resolve()) if other else None
        network = pair[1].config.named_code().get("network") if pair else None
        return {"other_network": network} if network else {}

    def __call__(self, run: RunFolder | Path, iteration: int | None) -> Snapshot:
        if not self.will_make(Path(run)):
            return stored_snapshot(run, iteration)
        variant, planned = self._placed[Path(run).resolve()]
        config, last = planned.config, planned.config.num_iterations
        if last // config.save_every > _MOST_CHECKPOINTS:
            limit = f"over the limit of {_MOST_CHECKPOINTS:,} checkpoints: see num_iterations"
            raise InputError(f"{planned.title} would be {limit}")
        saved = sorted({*range(0, last, config.save_every), last, *saved_iterations(Path(run))})
        if iteration is not None and iteration not in saved:
            raise InputError(f"{planned.title} will have no checkpoint {iteration}: see save_every")
        params = variant.method.initial_params(generator(0))
        future = RunFolder(planned.folder, config, {}, {**config.named_code()})
        return Snapshot(future, last if iteration is None else iteration, params, saved)


def _planned(entry: AnalysisEntry, run: PlannedRun, ahead: _Foresight) -> PlannedAnalysis:
    settings = entry.settings | ahead.network_of(entry.settings.get("other"))
    parsed = analysis_named(entry.name).settings.parse(settings)
    analysed = open_analysed(run.folder, parsed, ahead)
    # As parsed, so that a worker gets the user's code with the hash that it has here.
    settings = {key: getattr(parsed, key) for key in settings}
    work = prepare(entry.name, analysed).work
    steps = round(work.episodes * analysed.family.max_path_length)
    record = settings_record(analysed) | dict(work.inputs)
    return PlannedAnalysis(entry.name, settings, record, steps, work.long)


def _check_entries(entries: Sequence[AnalysisEntry], every: Sequence[Variant]) -> None:
    names = list(dict.fromkeys(name for each in every for name in each.names))
    seen: set[tuple[str | None, ...]] = set()
    for entry in entries:
        analysis = analysis_named(entry.name)
        if decided := _DECIDED_BY_THE_STUDY & entry.settings.keys():
            raise InputError(f"in a study, the {entry.name} analysis cannot set {min(decided)}")
        parsed = analysis.settings.parse(entry.settings)
        for name in entry.methods or ():
            if name not in names:
                raise unknown_name(f"method of the {entry.name} analysis", name, names)
        covered = [each for each in every if entry.covers_method(each.names)]
        files = {
            (entry.name, parsed.split or v.family.splits[-1], parsed.tag, v.label, v.config.env)
            for v in covered
        }
        if files & seen:
            raise InputError(f"the {entry.name} analysis is listed twice; give one of them a tag")
        seen |= files
        if absent := set(entry.seeds or ()) - {seed for each in covered for seed in each.seeds}:
            cause = f"asks for seed {min(absent)}, which no run has"
            raise InputError(f"the {entry.name} analysis {cause}")


def _check_unchanged(run: PlannedRun) -> None:
    if not run.exists:
        check_unused(run.folder)
        return
    stored = run.open()
    typed = {key for key in ("input_offset", "input_scale") if getattr(run.config, key)}
    found = {key: getattr(stored.config, key) for key in run.config.measured - typed}
    changed = differences(stored.config, run.config.model_copy(update=found))
    if run.iterations_done > run.config.num_iterations:
        changed = f"num_iterations is {run.iterations_done}, not {run.config.num_iterations}"
    if changed:
        raise ChangedStudyError(
            f"the settings have changed: in {run.folder}, {changed}. Use another --out"
        )
    if name := run.changed_code(stored._code):
        cause = f"the code of {name} has changed since {run.folder} was trained"
        raise InputError(f"{cause}, and old and new cannot be pooled. Use another --out")
    if stored.checkpoints:
        whole_metrics(stored)
