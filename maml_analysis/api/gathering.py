"""Joining several runs' tables into one comparison, without mixing unlike results."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from maml_analysis.api.comparability import cautions, disagreement, effective_settings
from maml_analysis.config.labels import method_label, result_label
from maml_analysis.config.training import PARTS
from maml_analysis.errors import RunWarning
from maml_analysis.store.checkpoints import parameters_digest
from maml_analysis.store.csv_tables import DamagedTableError
from maml_analysis.store.metrics import COLUMNS as METRICS
from maml_analysis.store.run import RunFolder, description_of, run_id, state_of
from maml_analysis.store.tables import PROVENANCE, StoredTable, family_of
from maml_analysis.user_code.loading import UNKNOWN
from maml_analysis.user_code.reference import names_code


class Member(NamedTuple):
    """A run in a comparison, and which of its tables count."""

    label: str
    run: RunFolder
    tables: Sequence[StoredTable]


class Pooled(NamedTuple):
    manifest: dict[str, Any]
    """How the tables were made."""
    tables: dict[str, pd.DataFrame]


class _Result(NamedTuple):
    label: str
    run: RunFolder
    stored: StoredTable
    rows: pd.DataFrame


def labelled(table: pd.DataFrame, run: RunFolder, label: str, family: str) -> pd.DataFrame:
    return table.assign(method=label, family=family, seed=run.config.seed)


def pool(title: str, members: Sequence[Member]) -> Pooled:
    compared, said = _comparable(members)
    parts, trainings = defaultdict(list), defaultdict(list)
    for label, run, _ in members:
        if len(metrics := whole_metrics(run)):
            parts["metrics"].append(labelled(metrics, run, label, run.config.env))
            trainings[run.config.env].append(effective_settings(run, {}))
    for label, run, stored, rows in compared:
        parts[stored.name].append(labelled(rows, run, label, family_of(stored.record)))
    said = [x for env, own in trainings.items() for x in cautions(f"training on {env}", own)] + said
    said += _origin_cautions(members)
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


def _origin_cautions(members: Sequence[Member]) -> Iterator[str]:
    """What equal settings cannot show: that code and starting points were the same too."""
    codes, starts = defaultdict(set), defaultdict(set)
    for label, run, _ in members:
        for key in (key for key in PARTS if names_code(getattr(run.config, key))):
            codes[getattr(run.config, key)].update(run._code.get(key, [UNKNOWN]))
        if run.config.init_from and 0 in run.checkpoints:
            starts[label, run.config.env].add(parameters_digest(state_of(run, 0).params))
    for name, digests in codes.items():
        if len(digests - {UNKNOWN}) > 1:
            yield f"the runs were trained with different versions of {name}"
        elif len(digests) > 1:
            yield f"older runs did not record their version of {name}: check that it is the same"
    for (label, env), digests in starts.items():
        if len(digests) > 1:
            yield f"the seeds of {label} on {env} started from different versions of init_from"


def whole_metrics(run: RunFolder) -> pd.DataFrame:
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
            alike[stored.name, family_of(record), record["split"]].append(result)
    for (name, family, _), results in alike.items():
        records = [
            (label, effective_settings(run, stored.record) | {"their tasks": _task_count(rows)})
            for label, run, stored, rows in results
        ]
        if key := disagreement(records) or _differing_code(results):
            said.append(f"{name} on {family} is not compared: the analyses differ in {key}")
        else:
            said += cautions(f"{records[0][1]['analysis']} on {family}", [r for _, r in records])
            compared += results
    return compared, said


def _differing_code(results: Sequence[_Result]) -> str | None:
    digests = defaultdict(set)
    for result in results:
        for name, digest in (result.stored.record.get("parts") or {}).items():
            digests[name].add(digest)
    return next((f"the code of {name}" for name, own in digests.items() if len(own) > 1), None)


def _task_count(rows: pd.DataFrame) -> int:
    return int(rows["task"].nunique()) if "task" in rows else 0


def _distinct_records(results: Sequence[_Result]) -> list[dict[str, Any]]:
    records = []
    for result in results:
        own = result.stored.record
        record = {k: v for k, v in own.items() if k not in PROVENANCE or k == "versions"}
        if record not in records:
            records.append(record)
    return records


def labels_for(folder: Path, runs: Sequence[RunFolder]) -> list[str]:
    """The method's name where runs differ only in their seed, or else the run's folder."""
    kinds = [(method_label(run.config), run.config.env) for run in runs]
    alike = defaultdict(list)
    for kind, run in zip(kinds, runs, strict=True):
        alike[kind].append(run)
    return [
        kind[0] if _differ_only_in_seed(alike[kind]) else run.path.relative_to(folder).as_posix()
        for kind, run in zip(kinds, runs, strict=True)
    ]


def _differ_only_in_seed(runs: Sequence[RunFolder]) -> bool:
    variants = {(run.config.model_dump_json(exclude={"seed"}), str(run._code)) for run in runs}
    return len(variants) == 1 and len({run.config.seed for run in runs}) == len(runs)


def parts_of_table(table: pd.DataFrame) -> dict[tuple[str, str], pd.DataFrame]:
    """A study's rows by family and split."""
    splits = table["split"] if "split" in table else pd.Series("test", table.index)
    return dict(list(table.groupby([table["family"], splits], sort=False)))
