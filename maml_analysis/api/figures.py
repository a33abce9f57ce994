"""The `figures` command: redrawing runs and studies, and comparing loose runs."""

import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

from maml_analysis.api.drawing import draw_run_table, study_drawings
from maml_analysis.api.gathering import Member, labels_for, pool
from maml_analysis.config.training import TrainConfig
from maml_analysis.errors import InputError, RunWarning
from maml_analysis.store.run import RunFolder, holds_run, open_run, run_id
from maml_analysis.store.study_folder import MANIFEST, StudyFolder, holds_study
from maml_analysis.store.tables import Destination, StoredTable, stored_tables

_COMPARISON = "comparison"


def redraw(folder: Path) -> list[Path]:
    """Redraw a run, a study, or every run and study below a folder. Loose runs are compared."""
    if holds_study(folder) or ((folder / MANIFEST).exists() and (folder / "tables").exists()):
        return _redraw_study(StudyFolder(folder))
    if (folder / "config.json").is_file():
        return _redraw_run(open_run(folder))
    found = sorted(_results_below(folder, {folder.resolve()}))
    loose = [open_run(path) for path in found if not holds_study(path)]
    studies = [StudyFolder(path) for path in found if holds_study(path)]
    comparisons = [study.path.parent for study in studies if _is_comparison(study)]
    studies = [study for study in studies if not _is_comparison(study)]
    if not studies and not loose:
        cause = "holds no run and no study" if folder.is_dir() else "is not a folder"
        raise InputError(f"{folder} {cause}")
    files = [path for study in studies for path in _redraw_study(study)]
    files += [path for run in loose for path in _redraw_run(run)]
    for parent in dict.fromkeys(comparisons + ([folder] if len(loose) > 1 else [])):
        if runs := [run for run in loose if parent in run.path.parents]:
            files += _compare(parent, runs)
    return files


def _results_below(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Run and study folders, through links too, each once."""
    for path in sorted(folder.glob("*"), key=lambda path: (path.is_symlink(), path)):
        if path.is_symlink() and not path.exists():
            message = f"{path} links to {path.readlink()}, which is missing"
            warnings.warn(message, RunWarning, stacklevel=1)
        elif path.is_dir() and path.resolve() not in seen:
            seen.add(path.resolve())
            is_result = holds_study(path) or holds_run(path)
            yield from [path] if is_result else _results_below(path, seen)


def _is_comparison(study: StudyFolder) -> bool:
    """Whether `figures` made it. Only a study that was run has a list of failures."""
    return study.path.name == _COMPARISON and "failures" not in study.manifest


def _compare(parent: Path, runs: Sequence[RunFolder]) -> list[Path]:
    place = StudyFolder(parent / _COMPARISON)
    if place.manifest and not _is_comparison(place):
        raise InputError(f"{place.path} is a study, and would be overwritten. Rename it")
    members = map(Member, labels_for(parent, runs), runs, map(_at_last_checkpoint, runs))
    manifest, tables = pool(parent.resolve().name, list(members))
    drawings = study_drawings(place.path, manifest, tables)
    sound = {run_id(run.config) for run in runs if run.config.num_iterations in run.checkpoints}
    are_gone = bool(_identities(place.manifest.get("runs", ())) - sound)
    place.replace(manifest, tables, drawings, place.irreplaceable(tables, are_gone))
    return list(drawings)


def _identities(described: Sequence[dict[str, dict[str, object]]]) -> set[str]:
    return {run_id(TrainConfig.parse(run["settings"])) for run in described}


def _at_last_checkpoint(run: RunFolder) -> list[StoredTable]:
    last, current = max(run.checkpoints, default=run.config.num_iterations), []
    for table in stored_tables(run.path / "analysis"):
        if (made_at := table.record["checkpoint"]) == last:
            current.append(table)
        elif f"_iter{made_at}" not in table.place.suffix:
            outdated = f"{table.path} is from iteration {made_at}"
            warnings.warn(f"{outdated} of {last}, and is not compared", RunWarning, stacklevel=1)
    return current


def _redraw_run(run: RunFolder) -> list[Path]:
    place = Destination(run.path / "analysis")
    files = draw_run_table(run, "metrics", run.metrics, place, {"env": run.config.env})
    for stored in stored_tables(place.folder):
        files += draw_run_table(run, stored.name, stored.read(), stored.place, stored.record)
    return files


def _redraw_study(study: StudyFolder) -> list[Path]:
    tables = {name: study.read(name) for name in study.checksums}
    drawings = study_drawings(study.path, study.manifest, tables)
    study.redraw(drawings)
    return list(drawings)
