"""The `figures` command: redrawing runs and studies, and comparing loose runs."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from maml_analysis.analyses.drawing import draw_run_tables
from maml_analysis.config.labels import method_label
from maml_analysis.errors import InputError, RunWarning
from maml_analysis.store.files import locked
from maml_analysis.store.keys import checkpoint_key, run_key
from maml_analysis.store.record import RunRecord
from maml_analysis.store.run import RunFolder, holds_run, open_run, stored_results, whole_metrics
from maml_analysis.store.study_folder import MANIFEST, StudyFolder, holds_study
from maml_analysis.store.tables import Destination
from maml_analysis.study.drawings import study_drawings
from maml_analysis.study.inventory import training_record
from maml_analysis.study.pooling import Member, Result, pool

_COMPARISON = "comparison"


def redraw(folder: Path) -> list[Path]:
    """Redraw a run, a study, or every run and study below a folder. Loose runs are compared."""
    studies, loose = results_in(folder)
    comparisons = [
        study.path.parent for study in studies if _is_comparison(study) and study.path != folder
    ]
    studies = [study for study in studies if not _is_comparison(study) or study.path == folder]
    if not studies and not loose:
        raise InputError(f"{folder} holds no run and no study")
    files = [path for study in studies for path in _redraw_study(study)]
    files += [path for run in loose for path in _redraw_run(run)]
    for parent in dict.fromkeys(comparisons + ([folder] if len(loose) > 1 else [])):
        if runs := [run for run in loose if parent in run.path.parents]:
            files += _compare(parent, runs)
    return files


def results_in(folder: Path) -> tuple[list[StudyFolder], list[RunFolder]]:
    """The studies that it is or holds, and the runs that belong to none."""
    if holds_study(folder) or ((folder / MANIFEST).exists() and (folder / "tables").exists()):
        return [StudyFolder(folder)], []
    if (folder / "config.json").is_file():
        return [], [open_run(folder)]
    if not (found := sorted(_results_below(folder, {folder.resolve()}))):
        cause = "holds no run and no study" if folder.is_dir() else "is not a folder"
        raise InputError(f"{folder} {cause}")
    studies = [StudyFolder(path) for path in found if holds_study(path)]
    return studies, [open_run(path) for path in found if not holds_study(path)]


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
    """Whether `figures` made it."""
    return study.path.name == _COMPARISON and study.manifest.get("is_comparison", False)


def _compare(parent: Path, runs: Sequence[RunFolder]) -> list[Path]:
    members = [
        Member(label, run.record, list(_at_last_checkpoint(run)), {})
        for label, run in zip(labels_for(parent, runs), runs, strict=True)
    ]
    with locked(parent / _COMPARISON):
        place = StudyFolder(parent / _COMPARISON)
        if place.manifest and not _is_comparison(place):
            raise InputError(f"{place.path} is a study, and would be overwritten. Rename it")
        manifest, tables = pool(parent.resolve().name, members)
        drawings = study_drawings(place.path, manifest, tables)
        there = {checkpoint_key(run.record, each) for run in runs for each in run.checkpoints}
        before = [RunRecord.parse(run["record"]) for run in place.manifest.get("runs", ())]
        are_gone = any(checkpoint_key(r, r.config.num_iterations) not in there for r in before)
        reason = "has rows whose runs are gone" if are_gone else None
        place.replace(manifest | {"is_comparison": True}, tables, drawings, reason)
    return list(drawings)


def labels_for(folder: Path, runs: Sequence[RunFolder]) -> list[str]:
    """The method's name where runs differ only in their seed, or else the run's folder."""
    kinds = [(method_label(run.config), run.config.env) for run in runs]
    seeds, variants = defaultdict(list), defaultdict(set)
    for kind, run in zip(kinds, runs, strict=True):
        unseeded = replace(run.record, config=run.config.model_copy(update={"seed": 0}))
        if run.record.imported:  # Each has its own weights.
            unseeded = replace(unseeded, start=None)
        variants[kind].add(checkpoint_key(unseeded, run.config.num_iterations))
        seeds[kind].append(run.config.seed)
    is_one = {k: len(variants[k]) == 1 and len({*own}) == len(own) for k, own in seeds.items()}
    return [
        kind[0] if is_one[kind] else run.path.relative_to(folder).as_posix()
        for kind, run in zip(kinds, runs, strict=True)
    ]


def _at_last_checkpoint(run: RunFolder) -> Iterator[Result]:
    if len(metrics := whole_metrics(run)):
        yield training_record(run.record), {"metrics": metrics}
    last = max(run.checkpoints, default=run.config.num_iterations)
    for result in stored_results(run):
        made_at, path = result.record["checkpoint"], result.files[-1]
        if made_at == last and result.record["run_key"] == run_key(run.record):
            yield result.record, result.tables()
        elif made_at == last or f"_iter{made_at}" not in result.place.suffix:
            cause = "another run's" if made_at == last else f"from iteration {made_at} of {last}"
            warnings.warn(f"{path} is {cause}, and is not compared", RunWarning, stacklevel=1)


def _redraw_run(run: RunFolder) -> list[Path]:
    place = Destination(run.path / "analysis")
    files = draw_run_tables(run, {"metrics": run.metrics}, place, {})
    for result in stored_results(run):
        files += draw_run_tables(run, result.tables(), result.place, result.record)
    return files


def _redraw_study(study: StudyFolder) -> list[Path]:
    with locked(study.path):
        tables = study.tables()
        drawings = study_drawings(study.path, study.manifest, tables)
        study.redraw(drawings)
    return list(drawings)
