"""What a study must not do to the results that its folder already holds."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from maml_analysis.analyses.catalogue import analysis_named
from maml_analysis.api.drawing import figure_paths, study_place, summaries_of
from maml_analysis.config.training import TrainConfig
from maml_analysis.errors import InputError
from maml_analysis.store.csv_tables import DamagedTableError
from maml_analysis.store.run import holds_run, open_run, run_id
from maml_analysis.store.study_folder import REPORT, RUN_COLUMNS, StudyFolder
from maml_analysis.store.tables import family_of, upgraded
from maml_analysis.study.planned_run import PlannedAnalysis, PlannedRun


class ChangedStudyError(InputError):
    """The folder holds results of other settings than the study's."""


def check_nothing_is_lost(out: Path, runs: Sequence[PlannedRun]) -> None:
    """Refuse to overwrite a user's file, or results that this study would not make again."""
    folder = StudyFolder(out)
    folder.check_free(_planned_files(folder, runs))
    if not (gone := runs_that_are_gone(folder)):
        return
    planned = {(run_id(run.config), run.config.num_iterations): run for run in runs}
    lost = [
        f"{old['label']} on {old['settings']['env']}, seed {old['settings']['seed']}"
        for old in gone
        if (new := planned.get(_identity(old))) is None or new.changed_code(old.get("code", {}))
    ]
    analyses = [each for run in runs for each in run.analyses]
    for old in map(upgraded, folder.manifest["analyses"]):
        same = [new for new in analyses if new.name == old["analysis"] and _agree(old, new.record)]
        if not same or _runs_in(folder, old) > _runs_planned(analyses, old):
            lost.append(f"the {old['analysis']} analysis on {old['env']}")
    if lost:
        cause = f"{out} holds results whose runs are gone, and this study would not make them again"
        advice = "Choose another --out. To give them up, delete all there but runs/"
        raise ChangedStudyError(f"{cause}: {lost[0]}. {advice}")


def _agree(old: Mapping[str, Any], new: Mapping[str, Any]) -> bool:
    # The other run's last checkpoint is recorded only once it exists.
    return all(old[key] == new[key] for key in old.keys() & new.keys() - {"other_checkpoint"})


def _runs_in(folder: StudyFolder, record: Mapping[str, Any]) -> int:
    with suppress(DamagedTableError):
        table = folder.read(record["tables"][0])
        rows = table[(table["family"] == family_of(record)) & (table["split"] == record["split"])]
        return int(rows.groupby(RUN_COLUMNS).ngroups)
    return 0


def _runs_planned(analyses: Sequence[PlannedAnalysis], record: Mapping[str, Any]) -> int:
    wanted = record["analysis"], family_of(record), record["split"]
    return sum((new.name, family_of(new.record), new.record["split"]) == wanted for new in analyses)


def runs_that_are_gone(folder: StudyFolder) -> list[dict[str, Any]]:
    """The manifest's runs that could not be analysed again, for want of their last checkpoint."""
    on_disk = [open_run(path) for path in folder.path.glob("runs/*/*/*") if holds_run(path)]
    kept = {(run_id(run.config), each) for run in on_disk for each in run.checkpoints}
    return [run for run in folder.manifest.get("runs", ()) if _identity(run) not in kept]


def _identity(described: Mapping[str, Any]) -> tuple[str, int]:
    config = TrainConfig.parse(described["settings"])
    return run_id(config), config.num_iterations


def _planned_files(folder: StudyFolder, runs: Sequence[PlannedRun]) -> Iterator[Path]:
    parts: set[tuple[str, str, tuple[str, ...]]]
    parts = {(run.config.env, "test", ("metrics",)) for run in runs if run.config.num_iterations}
    for analysis in (each for run in runs for each in run.analyses):
        parts.add(
            (
                family_of(analysis.record),
                analysis.record["split"],
                analysis_named(analysis.name).tables,
            )
        )
    yield folder.path / REPORT
    for family, split, tables in parts:
        yield from map(folder.table_path, tables)
        yield from figure_paths(study_place(folder.path, "figures", family, split), tables)
        summaries = study_place(folder.path, "summary", family, split)
        yield from summaries.paths(summaries_of(tables), "csv", "md", "tex")
