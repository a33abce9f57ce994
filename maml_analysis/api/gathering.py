"""Joining several runs' tables into one comparison, without mixing unlike results."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from maml_analysis.api.comparability import as_met, cautions, disagreement
from maml_analysis.errors import InputError, RunWarning
from maml_analysis.report.catalogue import FIGURES
from maml_analysis.store.files import read_json, write_json, write_table
from maml_analysis.store.run import Run, read_record
from maml_analysis.store.tables import StoredTable

MANIFEST = "study.json"


class Member(NamedTuple):
    """A run in a comparison, and which of its tables count."""

    label: str
    run: Run
    tables: Sequence[StoredTable]


def labelled(table: pd.DataFrame, run: Run, label: str, family: str | None = None) -> pd.DataFrame:
    return table.assign(method=label, family=family or run.config.env, seed=run.config.seed)


def is_gathered(folder: Path) -> bool:
    """Whether the folder holds our manifest, and not some other file of that name."""
    try:
        return {"runs", "labels"} <= read_json(folder / MANIFEST).keys()
    except (OSError, InputError):
        return False


def gather(folder: Path, title: str, members: Sequence[Member], **notes: Any) -> None:
    """Write the joined tables under tables/, and a manifest of how they were made."""
    check_manifest_is_ours(folder)
    parts, trainings, alike = defaultdict(list), defaultdict(list), defaultdict(list)
    for label, run, tables in members:
        if len(metrics := run.metrics):
            parts["metrics"].append(labelled(metrics, run, label))
            trainings[run.config.env].append(as_met(run, {}))
        for stored in tables:
            family, tag = stored.record["env"], stored.record.get("tag")
            origin = f"from {run.config.env}" if family != run.config.env else None
            full_label = " ".join(filter(None, [label, origin, tag]))
            alike[stored.name, family, stored.record["split"]].append((full_label, run, stored))
    said = [text for env, own in trainings.items() for text in cautions(f"training on {env}", own)]
    analyses, labels = [], [member.label for member in members]
    for (name, family, _), entries in alike.items():
        records = [(label, as_met(run, stored.record)) for label, run, stored in entries]
        if key := disagreement(records):
            said.append(f"{name} on {family} is not compared: the analyses differ in {key}")
            continue
        said += cautions(f"{records[0][1]['analysis']} on {family}", [r for _, r in records])
        for label, run, stored in entries:
            parts[name].append(labelled(stored.read(), run, label, family))
            labels.append(label)
            record = {k: v for k, v in stored.record.items() if k not in ("table", "versions")}
            if record not in analyses:
                analyses.append(record)
    _write_tables(folder, parts)
    manifest: dict[str, Any] = {
        "title": title,
        "labels": list(dict.fromkeys(labels)),
        "runs": [_described(member) for member in members],
        "analyses": analyses,
        "cautions": list(dict.fromkeys(said)),
    }
    for message in manifest["cautions"]:
        warnings.warn(message, RunWarning, stacklevel=1)
    earlier = read_json(folder / MANIFEST) if is_gathered(folder) else {}
    write_json(folder / MANIFEST, earlier | manifest | notes)


def _write_tables(folder: Path, parts: Mapping[str, list[pd.DataFrame]]) -> None:
    for name in {spec.table for spec in FIGURES.values()}:
        path = folder / "tables" / f"{name}.csv"
        if parts.get(name):
            write_table(path, pd.concat(parts[name], ignore_index=True))
        elif is_gathered(folder):
            path.unlink(missing_ok=True)


def _described(member: Member) -> dict[str, Any]:
    label, run, _ = member
    origin = {key: value for key, value in read_record(run.path).items() if key == "imported"}
    settings = run.config.model_dump(mode="json")
    return {"label": label, "settings": settings, "versions": run.versions, **origin}


def check_manifest_is_ours(folder: Path) -> None:
    if (folder / MANIFEST).exists() and not is_gathered(folder):
        raise InputError(f"{folder / MANIFEST} would be overwritten. Choose another folder")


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
        else run.config.method_label
        for run in runs
    ]
