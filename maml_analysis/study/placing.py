"""Which stored run, if any, each of a study's runs is; and where each lies or will."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from maml_analysis.api.request import record_for
from maml_analysis.api.starting import Start, first_state
from maml_analysis.envs.family import Family
from maml_analysis.errors import InputError
from maml_analysis.learning.calibration import calibrated_rate
from maml_analysis.learning.method import Method
from maml_analysis.store.checkpoints import checkpoint_path, iteration_in, saved_iterations
from maml_analysis.store.files import safe_name
from maml_analysis.store.keys import run_changes, run_key
from maml_analysis.store.record import RunRecord
from maml_analysis.store.replacing import free_name
from maml_analysis.store.run import run_of
from maml_analysis.store.writer import check_unused
from maml_analysis.study.inventory import Inventory
from maml_analysis.study.origin import Origin
from maml_analysis.study.planned_run import PlannedRun
from maml_analysis.study.variants import Variant

_Records = Mapping[Path, RunRecord]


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
            if (peer.resolved.config, peer.grid) != (
                each.resolved.config,
                each.grid,
            ) or folder in found:
                twice = f"the study lists {each.label}, seed {seed}, twice"
                raise InputError(f"{twice}; give each a label")
            found[folder] = each, seed
    return found


def slots(every: Sequence[Variant], origin: Origin, stored: Inventory) -> dict[Path, Slot]:
    """By usual folder. A run's key holds that of its start, so a start is worked out first."""
    asked, found = usual_folders(every, origin.out), dict[Path, Slot]()

    def start_at(typed: Path, waiting: list[Path]) -> Start:
        folder = run_of(source := origin.locate(typed))
        if folder in waiting:
            raise InputError(f"through init_from, {folder} would start from itself")
        record = slot(folder, waiting).record if folder in asked else stored.by_folder.get(folder)
        if not record:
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
            same = stored.recognised(_spellings(record, method, variant.family))
            found[folder] = Slot(variant, same or record, method, start)
        return found[folder]

    return {folder: slot(folder, []) for folder in asked}


def _spellings(record: RunRecord, method: Method, family: Family) -> Iterator[RunRecord]:
    """A rate that is `auto`, and quickly measured, may be stored as if it had been given."""
    yield record
    if "inner_lr" in record.measured and not record.config.search_inner_lr:
        rate = calibrated_rate(record.config.inner_lr, method, family)
        config = record.config.model_copy(update={"inner_lr": rate})
        yield replace(record, config=config, measured=record.measured - {"inner_lr"})


def placed(wanted: Mapping[Path, Slot], stored: Inventory) -> dict[Path, PlannedRun]:
    """By usual folder. A stored run stays where it is, whatever it is called now."""
    ids = {usual: _identity(slot.record) for usual, slot in wanted.items()}
    listed = {_identity(run.record): run for run in stored.listed}
    places = {_identity(record): folder for folder, record in stored.by_folder.items()}
    places |= {identity: run.folder for identity, run in listed.items() if run.folder}
    folders = {identity: places[identity] for identity in ids.values() if identity in places}
    spare = {k: record for k, record in stored.by_folder.items() if k not in folders.values()}
    for identity in ids.values():
        is_new = identity not in folders and identity not in listed
        if is_new and (shorter := _to_extend(identity, spare, stored)):
            folders[identity] = shorter
            del spare[shorter]
    runs = {}
    for usual, slot in wanted.items():
        run = PlannedRun(slot.variant.label, slot.record, usual, listed.get(ids[usual]))
        if ids[usual] not in folders:
            run = _in_a_new_folder(run, stored, spare, slot.variant.grid)
        runs[usual] = replace(run, folder=folders.setdefault(ids[usual], run.folder))
    return runs


def _identity(record: RunRecord) -> tuple[str, int]:
    return run_key(record), record.config.num_iterations


def _to_extend(identity: tuple[str, int], spare: _Records, stored: Inventory) -> Path | None:
    """The longest stored run of this key that has not gone past this length."""
    key, length = identity
    lengths = {f: run.config.num_iterations for f, run in spare.items() if run_key(run) == key}
    reached = lengths | {
        f: max(saved_iterations(f), default=0) for f in lengths if f in stored.on_disk
    }
    return max((f for f in lengths if reached[f] <= length), key=lengths.__getitem__, default=None)


def _in_a_new_folder(
    run: PlannedRun, stored: Inventory, spare: _Records, tuned: Collection[str]
) -> PlannedRun:
    """`spare` are the stored runs that the study no longer asks for.

    One that differs in a `tuned` setting has lost to a new candidate, and makes way for it.
    """
    has_lost = partial(_has_lost, run=run, tuned=tuned)
    for old in stored.listed if not run.listed else ():
        theirs = old.label, old.record.config.env, old.record.config.seed
        is_spare = old.folder is None or old.folder in spare
        if (
            is_spare
            and theirs == (run.label, run.config.env, run.config.seed)
            and not has_lost(old.record)
        ):
            _check_goes_on(old.record, run)
    if (tried := spare.get(run.folder)) and all(
        run.folder != each.folder for each in stored.listed
    ):
        # A try that left no result gives way if it never began, or if its code has been mended.
        mended = replace(tried, code=run.record.code)
        is_mended = mended != tried and not any(run_changes(mended, run.record))
        if not (done := run.iterations_done) or (is_mended and done < tried.config.num_iterations):
            return replace(run, displaces=True)
        if not has_lost(tried):
            _check_goes_on(tried, run)
    if run.folder in stored.by_folder:
        method = run.folder.parent
        other = method.with_name(f"{method.name}-{run_key(run.record)[:6]}") / run.folder.name
        return replace(run, folder=free_name(other, ""))
    check_unused(run.folder)
    return run


def _has_lost(old: RunRecord, run: PlannedRun, tuned: Collection[str]) -> bool:
    return any(getattr(old.config, key) != getattr(run.config, key) for key in tuned)


def _check_goes_on(old: RunRecord, run: PlannedRun) -> None:
    """Under a name that stood for other settings, old and new results would be taken for one."""
    (old_key, old_length), (key, length) = _identity(old), _identity(run.record)
    if old_key != key or old_length > length:
        changes = [*run_changes(old, run.record)] or [
            f"num_iterations is {old_length}, not {length}"
        ]
        cause = f"{run.title} differs from its stored run, where {', and '.join(changes)}"
        raise InputError(f"{cause}. Old and new cannot be pooled: use another --out")
