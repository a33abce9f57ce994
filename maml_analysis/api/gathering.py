"""Joining several runs' tables into one comparison, without mixing unlike results."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from maml_analysis.api.comparability import as_met, cautions, disagreement
from maml_analysis.config.training import TrainConfig
from maml_analysis.errors import InputError, RunWarning
from maml_analysis.report.catalogue import FIGURES
from maml_analysis.store.files import read_json, write_json, write_table
from maml_analysis.store.run import Run, description_of
from maml_analysis.store.tables import StoredTable

MANIFEST = "study.json"


class Member(NamedTuple):
    """A run in a comparison, and which of its tables count."""

    label: str
    run: Run
    tables: Sequence[StoredTable]


class _Result(NamedTuple):
    label: str
    run: Run
    stored: StoredTable


def labelled(table: pd.DataFrame, run: Run, label: str, family: str) -> pd.DataFrame:
    return table.assign(method=label, family=family, seed=run.config.seed)


def is_gathered(folder: Path) -> bool:
    """Whether the folder holds our manifest, and not some other file of that name."""
    try:
        return {"runs", "labels"} <= read_json(folder / MANIFEST).keys()
    except (OSError, InputError):
        return False


def gather(folder: Path, title: str, members: Sequence[Member], **notes: Any) -> None:
    """Write the joined tables under tables/, and a manifest of how they were made."""
    check_manifest_is_ours(folder)
    compared, said = _comparable(members)
    _write_tables(folder, members, compared)
    manifest: dict[str, Any] = {
        "title": title,
        "labels": list(dict.fromkeys([m.label for m in members] + [r.label for r in compared])),
        "runs": [{"label": member.label, **description_of(member.run)} for member in members],
        "analyses": _distinct_records(compared),
        "cautions": list(dict.fromkeys([*_training_cautions(members), *said])),
    }
    for message in manifest["cautions"]:
        warnings.warn(message, RunWarning, stacklevel=1)
    earlier = read_json(folder / MANIFEST) if is_gathered(folder) else {}
    write_json(folder / MANIFEST, earlier | manifest | notes)


def _training_cautions(members: Sequence[Member]) -> list[str]:
    trainings = defaultdict(list)
    for _, run, _ in members:
        if len(run.metrics):
            trainings[run.config.env].append(as_met(run, {}))
    return [text for env, own in trainings.items() for text in cautions(f"training on {env}", own)]


def _comparable(members: Sequence[Member]) -> tuple[list[_Result], list[str]]:
    """The tables that can stand side by side, and what their reader must be told."""
    alike = defaultdict(list)
    for label, run, tables in members:
        for stored in tables:
            family, tag = stored.record["env"], stored.record.get("tag")
            origin = f"from {run.config.env}" if family != run.config.env else None
            result = _Result(" ".join(filter(None, [label, origin, tag])), run, stored)
            alike[stored.name, family, stored.record["split"]].append(result)
    compared, said = [], []
    for (name, family, _), results in alike.items():
        records = [(label, as_met(run, stored.record)) for label, run, stored in results]
        if key := disagreement(records):
            said.append(f"{name} on {family} is not compared: the analyses differ in {key}")
        else:
            said += cautions(f"{records[0][1]['analysis']} on {family}", [r for _, r in records])
            compared += results
    return compared, said


def _distinct_records(results: Sequence[_Result]) -> list[dict[str, Any]]:
    records = []
    for _, _, stored in results:
        record = {k: v for k, v in stored.record.items() if k not in ("table", "versions")}
        if record not in records:
            records.append(record)
    return records


def _write_tables(folder: Path, members: Sequence[Member], results: Sequence[_Result]) -> None:
    parts = defaultdict(list)
    for label, run, _ in members:
        if len(metrics := run.metrics):
            parts["metrics"].append(labelled(metrics, run, label, run.config.env))
    for label, run, stored in results:
        parts[stored.name].append(labelled(stored.read(), run, label, stored.record["env"]))
    for name in {spec.table for spec in FIGURES.values()}:
        path = folder / "tables" / f"{name}.csv"
        if parts.get(name):
            write_table(path, pd.concat(parts[name], ignore_index=True))
        elif is_gathered(folder):
            path.unlink(missing_ok=True)


def check_manifest_is_ours(folder: Path) -> None:
    if (folder / MANIFEST).exists() and not is_gathered(folder):
        raise InputError(f"{folder / MANIFEST} would be overwritten. Choose another folder")


def labels_for(folder: Path, runs: Sequence[Run]) -> list[str]:
    """The method's name where runs differ only in their seed, or else the run's folder."""
    kinds = [(run.config.method_label, run.config.env) for run in runs]
    configs = defaultdict(list)
    for kind, run in zip(kinds, runs, strict=True):
        configs[kind].append(run.config)
    return [
        kind[0] if _differ_only_in_seed(configs[kind]) else run.path.relative_to(folder).as_posix()
        for kind, run in zip(kinds, runs, strict=True)
    ]


def _differ_only_in_seed(configs: Sequence[TrainConfig]) -> bool:
    variants = {config.model_dump_json(exclude={"seed"}) for config in configs}
    return len(variants) == 1 and len({config.seed for config in configs}) == len(configs)
