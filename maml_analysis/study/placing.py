"""Which stored run, if any, each of a study's runs is; and where each lies or will."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from maml_analysis.api.request import record_for
from maml_analysis.api.starting import Start, first_state
from maml_analysis.errors import InputError
from maml_analysis.learning.method import Method
from maml_analysis.store.checkpoints import checkpoint_path, iteration_in, saved_iterations
from maml_analysis.store.files import safe_name
from maml_analysis.store.keys import run_changes, run_key
from maml_analysis.store.record import RunRecord
from maml_analysis.store.replacing import free_name
from maml_analysis.store.run import holds_run, run_of
from maml_analysis.store.writer import check_unused
from maml_analysis.study.inventory import Inventory
from maml_analysis.study.origin import Origin
from maml_analysis.study.planned_run import PlannedRun
from maml_analysis.study.variants import Variant


class Slot(NamedTuple):
    """A run that the study asks for."""

    variant: Variant
    record: RunRecord
    method: Method
    start: Start | None


def usual_folders(every: Sequence[Variant], out: Path) -> dict[Path, tuple[Variant, int]]:
    """Each variant and seed by the folder of a new run: named as typed, if that is unique."""
    typed = Counter(key[:2] for key in {(v.env, v.folder_name, v.label) for v in every})
    first: dict[tuple[str, str], Variant] = {}
    found: dict[Path, tuple[Variant, int]] = {}
    for each in every:
        name = each.folder_name if typed[each.env, each.folder_name] == 1 else each.label
        peer = first.setdefault((each.env, each.label), each)
        for seed in each.seeds:
            folder = out / "runs" / safe_name(each.env) / safe_name(name) / f"seed{seed}"
            if peer.resolved.config != each.resolved.config or folder in found:
                twice = f"the study lists {each.label}, seed {seed}, twice"
                raise InputError(f"{twice}; give each a label")
            found[folder] = each, seed
    return found


def slots(every: Sequence[Variant], origin: Origin, stored: Inventory) -> dict[Path, Slot]:
    """By usual folder. A run's key holds that of its start, so a start is worked out first."""
    asked, found = usual_folders(every, origin.out), dict[Path, Slot]()
    known = {run.folder: run.record for run in stored.listed} | stored.on_disk

    def start_at(typed: Path, waiting: list[Path]) -> Start:
        folder = run_of(source := origin.locate(typed))
        if folder in waiting:
            raise InputError(f"through init_from, {folder} would start from itself")
        if not (record := slot(folder, waiting).record if folder in asked else known.get(folder)):
            return Start.at(source)
        iteration = record.config.num_iterations if source == folder else iteration_in(source) or 0
        return Start(record, iteration, checkpoint_path(folder, iteration))

    def slot(folder: Path, waiting: list[Path]) -> Slot:
        if folder not in found:
            variant, seed = asked[folder]
            config = variant.resolved.config.model_copy(update={"seed": seed})
            start = start_at(config.init_from, [*waiting, folder]) if config.init_from else None
            resolved = variant.resolved._replace(config=config)
            record, method = record_for(resolved, variant.family, start)
            if config.init_from and start and not start.path.is_relative_to(origin.out):
                first_state(record.config, method, start.path)
                origin.will_copy(config.init_from, start.iteration)
            found[folder] = Slot(variant, stored.recognised(record), method, start)
        return found[folder]

    return {folder: slot(folder, []) for folder in asked}


def placed(wanted: Mapping[Path, Slot], stored: Inventory) -> dict[Path, PlannedRun]:
    """By usual folder. A stored run stays where it is, whatever it is called now."""
    ids = {usual: _identity(slot.record) for usual, slot in wanted.items()}
    listed = {_identity(run.record): run for run in stored.listed}
    known = {run.folder: run.record for run in stored.listed if run.folder} | stored.on_disk
    places = {_identity(record): folder for folder, record in known.items()}
    places |= {identity: run.folder for identity, run in listed.items() if run.folder}
    folders = {identity: places[identity] for identity in ids.values() if identity in places}
    spare = {folder: _identity(record) for folder, record in known.items()}
    spare = {folder: own for folder, own in spare.items() if folder not in folders.values()}
    for key, length in (identity for identity in ids.values() if identity not in folders):
        shorter = [
            f for f in spare if spare[f][0] == key and _reached(f, stored, spare[f]) <= length
        ]
        if shorter and (key, length) not in listed:
            folders[key, length] = max(shorter, key=lambda folder: spare[folder][1])
            del spare[folders[key, length]]
    runs = {}
    for usual, slot in wanted.items():
        run = PlannedRun(slot.variant.label, slot.record, usual, listed.get(ids[usual]))
        if ids[usual] not in folders:
            run = _in_a_new_folder(run, stored, known, {f: known[f] for f in spare})
            folders[ids[usual]] = run.folder
        runs[usual] = replace(run, folder=folders[ids[usual]])
    return runs


def _identity(record: RunRecord) -> tuple[str, int]:
    return run_key(record), record.config.num_iterations


def _reached(folder: Path, stored: Inventory, identity: tuple[str, int]) -> int:
    return max(saved_iterations(folder), default=0) if folder in stored.on_disk else identity[1]


def _in_a_new_folder(
    run: PlannedRun,
    stored: Inventory,
    known: Mapping[Path, RunRecord],
    unwanted: Mapping[Path, RunRecord],
) -> PlannedRun:
    """Under a name that stood for other settings, old and new results would be taken for one."""
    namesakes = [each for each in stored.listed if each.label == run.label and not run.listed]
    rivals = [
        (each.folder, each.record)
        for each in namesakes
        if (each.folder is None or each.folder in unwanted)
        and (each.record.config.env, each.record.config.seed) == (run.config.env, run.config.seed)
    ]
    if run.folder in unwanted and not any(each.folder == run.folder for each in stored.listed):
        rivals.append((run.folder, unwanted[run.folder]))
    for folder, old in rivals:
        lengths = old.config.num_iterations, run.config.num_iterations
        changes = [*run_changes(old, run.record)] or [
            "num_iterations is {}, not {}".format(*lengths)
        ]
        is_mended = all(change.startswith("the code") for change in changes)
        done = max(saved_iterations(run.folder), default=0)
        is_unlisted = folder == run.folder and not any(e.folder == folder for e in stored.listed)
        if is_unlisted and (not done or (is_mended and done < lengths[0])):
            return replace(run, displaces=True)
        if run_key(old) != run_key(run.record) or lengths[0] > lengths[1]:
            cause = f"{run.title} differs from its stored run, where {', and '.join(changes)}"
            raise InputError(f"{cause}. Old and new cannot be pooled: use another --out")
    if run.folder in known or holds_run(run.folder):
        method = run.folder.parent
        other = method.with_name(f"{method.name}-{run_key(run.record)[:6]}") / run.folder.name
        return replace(run, folder=free_name(other, ""))
    check_unused(run.folder)
    return run
