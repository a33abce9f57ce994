"""What a study must not do to the results that its folder already holds."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from maml_analysis.api.analyses import tables_of
from maml_analysis.api.drawing import figure_paths, study_place
from maml_analysis.config.training import TrainConfig
from maml_analysis.errors import InputError
from maml_analysis.store.run import holds_run, load_run, run_id
from maml_analysis.store.study_folder import REPORT, StudyFolder
from maml_analysis.store.tables import upgraded
from maml_analysis.study.planned_run import PlannedRun


def check_nothing_is_lost(out: Path, runs: Sequence[PlannedRun]) -> None:
    """Refuse to overwrite a user's file, or results that this study would not make again."""
    folder = StudyFolder(out)
    folder.check_free(_planned_files(folder, runs))
    if not (gone := runs_that_are_gone(folder)):
        return
    planned = {(run.config.model_dump_json(), run.code_digest) for run in runs}
    planned |= {(settings, None) for settings, _ in planned}
    lost = [
        f"{run['label']} on {run['settings']['env']}, seed {run['settings']['seed']}"
        for run in gone
        if (_config(run).model_dump_json(), run.get("code", {}).get("env", [None])[-1])
        not in planned
    ]
    analyses = [each for run in runs for each in run.analyses]
    lost += [
        f"the {old['analysis']} analysis on {old['env']}"
        for old in map(upgraded, folder.manifest["analyses"])
        if not any(new.name == old["analysis"] and _agree(old, new.record) for new in analyses)
    ]
    if lost:
        cause = f"{out} holds results whose runs are gone, and this study would not make them again"
        advice = "Choose another --out. To give them up, delete all there but runs/"
        raise InputError(f"{cause}: {lost[0]}. {advice}")


def _agree(old: Mapping[str, Any], new: Mapping[str, Any]) -> bool:
    # What a record leaves unset may have been resolved since.
    return all(old[key] in (new[key], None) for key in old.keys() & new.keys())


def runs_that_are_gone(folder: StudyFolder) -> list[dict[str, Any]]:
    """The manifest's runs that could not be analysed again, for want of their last checkpoint."""
    on_disk = [load_run(path) for path in folder.path.glob("runs/*/*/*") if holds_run(path)]
    kept = {(run_id(run.config), each) for run in on_disk for each in run.checkpoints}
    return [
        run
        for run in folder.manifest.get("runs", ())
        if (run_id(_config(run)), _config(run).num_iterations) not in kept
    ]


def _config(described: Mapping[str, Any]) -> TrainConfig:
    return TrainConfig.parse(described["settings"])


def _planned_files(folder: StudyFolder, runs: Sequence[PlannedRun]) -> Iterator[Path]:
    parts: set[tuple[str, str, tuple[str, ...]]]
    parts = {(run.config.env, "test", ("metrics",)) for run in runs if run.config.num_iterations}
    for analysis in (each for run in runs for each in run.analyses):
        parts.add((analysis.record["env"], analysis.record["split"], tables_of(analysis.name)))
    yield folder.path / REPORT
    for family, split, tables in parts:
        yield from map(folder.table_path, tables)
        yield from figure_paths(study_place(folder.path, "figures", family, split), tables)
