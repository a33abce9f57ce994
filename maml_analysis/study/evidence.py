"""A study's tables by family and split, each with its scores and with where its rows came from."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any

import pandas as pd

from maml_analysis.analyses.catalogue import prepared
from maml_analysis.config.labels import family_of, result_label
from maml_analysis.figures.names import with_methods, written
from maml_analysis.report.evidence import Evidence, Source
from maml_analysis.scores import Scores
from maml_analysis.store import migrate
from maml_analysis.store.record import RunRecord
from maml_analysis.study.pooling import parts_of_table

Part = tuple[str, str]
_Read = Callable[[str], pd.DataFrame]


def scores_by_family(manifest: Mapping[str, Any]) -> dict[str, Scores]:
    """As each family declares them, with the main one and the margin that the study chose."""
    records = [*(run["record"] for run in manifest["runs"]), *manifest["analyses"]]
    chosen = manifest.get("chosen_scores", {})
    return {
        family_of(each): Scores.parse(each["scores"]).choosing(**chosen.get(each["env"], {}))
        for each in records
    }


def study_evidence(
    manifest: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], read: _Read | None = None
) -> dict[Part, Evidence]:
    """`read` gives the study's other tables, if `tables` are not all."""
    parts: dict[Part, dict[str, pd.DataFrame]] = defaultdict(dict)
    for name, table in tables.items():
        for part, rows in parts_of_table(name, table).items():
            parts[part][name] = rows
    labels = manifest.get("figures", {}).get("all", {}).get("labels", {})
    namer = partial(written, own=with_methods(manifest["methods"], labels))
    table_named = cache(lambda name: tables[name] if name in tables or not read else read(name))
    every, scores = cache(lambda: list(_sources(manifest, table_named))), scores_by_family(manifest)

    def sources(part: Part, analysis: str) -> dict[str, Sequence[Source]]:
        found = defaultdict(list)
        for label, source in every():
            record = source.record
            if (record["analysis"], family_of(record), record["split"]) == (analysis, *part):
                found[label].append(source)
        return dict(found)

    starts = _pretraining(manifest)
    return {
        part: prepared(
            Evidence(
                own, scores[part[0]], namer, partial(sources, part), pretraining=starts[part[0]]
            )
        )
        for part, own in parts.items()
    }


def _pretraining(manifest: Mapping[str, Any]) -> dict[str, dict[str, int]]:
    """By family, and by each label that a run's results may have."""
    found: dict[str, dict[str, int]] = defaultdict(dict)
    for run in (run for run in manifest["runs"] if run["record"].get("pretrain_iterations")):
        config = RunRecord.parse(run["record"]).config
        for record in ({"env": config.env}, *manifest["analyses"]):
            label = result_label(run["label"], config, record)
            found[family_of(record)][label] = config.pretrain_iterations
    return found


def _sources(manifest: Mapping[str, Any], read: _Read) -> Iterator[tuple[str, Source]]:
    results = migrate.results_in(manifest, read)
    runs = [RunRecord.parse(run["record"]) for run in manifest["runs"]]
    spans = {each["run"]: each["rows"]["metrics"] for each in results if each["analysis"] is None}

    def metrics(run: int) -> pd.DataFrame:
        return read("metrics")[slice(*spans[run])] if run in spans else pd.DataFrame()

    for each in (each for each in results if each["analysis"] is not None):
        number, record = each["run"], manifest["analyses"][each["analysis"]]
        label = result_label(manifest["runs"][number]["label"], runs[number].config, record)
        yield label, Source(runs[number], record, partial(metrics, number))
