"""Joining several runs' tables into one comparison, without mixing unlike results."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from maml_analysis.config.family import FamilySettings
from maml_analysis.errors import InputError, RunWarning
from maml_analysis.report.catalogue import FIGURES
from maml_analysis.store.files import read_json, write_json, write_table
from maml_analysis.store.run import Run
from maml_analysis.store.tables import StoredTable

MANIFEST = "study.json"
_DECIDE_THE_TASKS = (
    *("seed", "n_tasks", "goals_per_class", "classes", "tasks", "task_range", "env"),
    "benchmark_seed",
)
_DECIDE_THE_SCALE = ("max_path_length", "control_step", "alive_bonus", "conventions")


class Member(NamedTuple):
    """A run in a comparison, and which of its tables count."""

    label: str
    run: Run
    tables: Sequence[StoredTable]


def labelled(table: pd.DataFrame, run: Run, label: str) -> pd.DataFrame:
    return table.assign(method=label, family=run.config.env, seed=run.config.seed)


def is_gathered(folder: Path) -> bool:
    """Whether the folder holds our manifest, and not some other file of that name."""
    try:
        return {"runs", "labels"} <= read_json(folder / MANIFEST).keys()
    except (OSError, InputError):
        return False


def gather(folder: Path, title: str, members: Sequence[Member], **notes: Any) -> None:
    """Write the joined tables under tables/, and a manifest of how they were made."""
    check_manifest_is_ours(folder)
    parts, alike = defaultdict(list), defaultdict(list)
    for label, run, tables in members:
        parts["metrics"].append(labelled(run.metrics, run, label))
        for stored in tables:
            tagged = " ".join(filter(None, [label, stored.record.get("tag")]))
            alike[stored.name, run.config.env, stored.record["split"]].append((tagged, run, stored))
    analyses, labels = [], [member.label for member in members]
    for (name, family, _), entries in alike.items():
        records = [(label, _as_met(run, stored)) for label, run, stored in entries]
        if key := _disagreement(records):
            message = f"{name} on {family} is not compared: the runs' analyses differ in {key}"
            warnings.warn(message, RunWarning, stacklevel=1)
            continue
        for key in _DECIDE_THE_SCALE:
            if len({record.get(key) for _, record in records}) > 1:
                message = f"the returns of {name} on {family} are not on one scale"
                warnings.warn(f"{message}: they differ in {key}", RunWarning, stacklevel=1)
        for label, run, stored in entries:
            parts[name].append(labelled(stored.read(), run, label))
            labels.append(label)
            record = {k: v for k, v in stored.record.items() if k not in ("table", "versions")}
            if record not in analyses:
                analyses.append(record)
    for name in {spec.table for spec in FIGURES.values()}:
        if filled := [part for part in parts[name] if len(part)]:
            write_table(folder / "tables" / f"{name}.csv", pd.concat(filled, ignore_index=True))
        elif is_gathered(folder):
            (folder / "tables" / f"{name}.csv").unlink(missing_ok=True)
    runs = [
        {"label": label, "settings": run.config.model_dump(mode="json"), "versions": run.versions}
        for label, run, _ in members
    ]
    earlier = read_json(folder / MANIFEST) if is_gathered(folder) else {}
    manifest = {"title": title, "labels": list(dict.fromkeys(labels)), "runs": runs}
    write_json(folder / MANIFEST, earlier | manifest | {"analyses": analyses, **notes})


def check_manifest_is_ours(folder: Path) -> None:
    if (folder / MANIFEST).exists() and not is_gathered(folder):
        raise InputError(f"{folder / MANIFEST} would be overwritten. Choose another folder")


def _as_met(run: Run, stored: StoredTable) -> dict[str, Any]:
    """The analysis's settings, with the family's own where it left them alone."""
    family = run.config.model_dump(mode="json", include=set(FamilySettings.model_fields))
    return family | {k: v for k, v in stored.record.items() if v is not None or k not in family}


def _disagreement(records: Sequence[tuple[str, Mapping[str, Any]]]) -> str | None:
    """A setting that differs between seeds of one method, or gives two methods other tasks."""
    first_of_label: dict[str, Mapping[str, Any]] = {}
    for label, record in records:
        peer = first_of_label.setdefault(label, record)
        for key in sorted(record.keys() - {"versions"}):
            other = records[0][1] if key in _DECIDE_THE_TASKS else peer
            if record[key] != other.get(key):
                return key
    return None


def labels_for(folder: Path, runs: Sequence[Run]) -> list[str]:
    """The method's name where runs differ only in their seed, or else the run's folder."""
    variants = defaultdict(set)
    for run in runs:
        variants[run.config.algo, run.config.env].add(run.config.model_dump_json(exclude={"seed"}))
    repeats = Counter((run.config.algo, run.config.env, run.config.seed) for run in runs)
    mixed = {key for key, configs in variants.items() if len(configs) > 1}
    mixed |= {key[:2] for key, count in repeats.items() if count > 1}
    return [
        run.path.relative_to(folder).as_posix()
        if (run.config.algo, run.config.env) in mixed
        else run.config.algo
        for run in runs
    ]
