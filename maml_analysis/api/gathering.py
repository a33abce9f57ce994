"""Joining several runs' tables into one comparison, without mixing unlike results."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from maml_analysis.api.comparability import cautions, disagreement, effective_settings
from maml_analysis.config.labels import method_label, result_label
from maml_analysis.errors import RunWarning
from maml_analysis.store.csv_tables import DamagedTableError
from maml_analysis.store.metrics import COLUMNS as METRICS
from maml_analysis.store.run import Run, description_of, run_id
from maml_analysis.store.tables import PROVENANCE, StoredTable


class Member(NamedTuple):
    """A run in a comparison, and which of its tables count."""

    label: str
    run: Run
    tables: Sequence[StoredTable]


class Pooled(NamedTuple):
    manifest: dict[str, Any]
    """How the tables were made."""
    tables: dict[str, pd.DataFrame]


class _Result(NamedTuple):
    label: str
    run: Run
    stored: StoredTable
    rows: pd.DataFrame


def labelled(table: pd.DataFrame, run: Run, label: str, family: str) -> pd.DataFrame:
    return table.assign(method=label, family=family, seed=run.config.seed)


def pool(title: str, members: Sequence[Member]) -> Pooled:
    compared, said = _comparable(members)
    parts, trainings = defaultdict(list), defaultdict(list)
    for label, run, _ in members:
        if len(metrics := whole_metrics(run)):
            parts["metrics"].append(labelled(metrics, run, label, run.config.env))
            trainings[run.config.env].append(effective_settings(run, {"code": str(run._code)}))
    for label, run, stored, rows in compared:
        parts[stored.name].append(labelled(rows, run, label, stored.record["env"]))
    said = [x for env, own in trainings.items() for x in cautions(f"training on {env}", own)] + said
    manifest: dict[str, Any] = {
        "title": title,
        "labels": list(dict.fromkeys([m.label for m in members] + [r.label for r in compared])),
        "runs": [{"label": member.label, **description_of(member.run)} for member in members],
        "analyses": _distinct_records(compared),
        "cautions": list(dict.fromkeys(said)),
    }
    for message in manifest["cautions"]:
        warnings.warn(message, RunWarning, stacklevel=1)
    return Pooled(
        manifest, {name: pd.concat(own, ignore_index=True) for name, own in parts.items()}
    )


def whole_metrics(run: Run) -> pd.DataFrame:
    """Our columns of a run's metrics, which must reach its last checkpoint."""
    metrics, last = run.metrics[list(METRICS)], max(run.checkpoints, default=0)
    if last and last not in set(metrics["iteration"]) and run._imported is None:
        cause = f"it has no row for iteration {last}, which has a checkpoint"
        raise DamagedTableError(f"{run.path / 'metrics.csv'} is damaged: {cause}")
    return metrics


def _comparable(members: Sequence[Member]) -> tuple[list[_Result], list[str]]:
    """The tables that can stand side by side, and what their reader must be told."""
    alike, compared, said = defaultdict(list), [], []
    for label, run, tables in members:
        for stored in tables:
            record = stored.record
            if record.get("run_id") not in (None, run_id(run.config)):
                said.append(f"{stored.path.name} of {label} is another run's, and is not compared")
                continue
            result = _Result(result_label(label, run.config, record), run, stored, stored.read())
            alike[stored.name, record["env"], record["split"]].append(result)
    for (name, family, _), results in alike.items():
        records = [
            (label, effective_settings(run, stored.record) | {"their tasks": _task_count(rows)})
            for label, run, stored, rows in results
        ]
        if key := disagreement(records):
            said.append(f"{name} on {family} is not compared: the analyses differ in {key}")
        else:
            said += cautions(f"{records[0][1]['analysis']} on {family}", [r for _, r in records])
            compared += results
    return compared, said


def _task_count(rows: pd.DataFrame) -> int:
    return int(rows["task"].nunique()) if "task" in rows else 0


def _distinct_records(results: Sequence[_Result]) -> list[dict[str, Any]]:
    records = []
    for result in results:
        record = {k: v for k, v in result.stored.record.items() if k not in PROVENANCE}
        if record not in records:
            records.append(record)
    return records


def labels_for(folder: Path, runs: Sequence[Run]) -> list[str]:
    """The method's name where runs differ only in their seed, or else the run's folder."""
    kinds = [(method_label(run.config), run.config.env) for run in runs]
    alike = defaultdict(list)
    for kind, run in zip(kinds, runs, strict=True):
        alike[kind].append(run)
    return [
        kind[0] if _differ_only_in_seed(alike[kind]) else run.path.relative_to(folder).as_posix()
        for kind, run in zip(kinds, runs, strict=True)
    ]


def _differ_only_in_seed(runs: Sequence[Run]) -> bool:
    variants = {(run.config.model_dump_json(exclude={"seed"}), str(run._code)) for run in runs}
    return len(variants) == 1 and len({run.config.seed for run in runs}) == len(runs)
