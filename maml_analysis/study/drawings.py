"""A study's figures, summary tables and report, as files, from its tables alone."""

import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from maml_analysis.analyses.catalogue import ANALYSES, all_figures, all_summaries, analysis_named
from maml_analysis.analyses.drawing import draw_figures, figures_of, files_at, summaries_of
from maml_analysis.errors import RunWarning, unknown_name
from maml_analysis.figures.names import with_methods, written
from maml_analysis.figures.style import encoded
from maml_analysis.report import html
from maml_analysis.report.evidence import Evidence
from maml_analysis.report.markup import to_latex, to_markdown
from maml_analysis.report.methods_text import analysis_sentence
from maml_analysis.report.paper_tables import Summary
from maml_analysis.store.csv_tables import as_csv
from maml_analysis.store.files import Content, safe_name
from maml_analysis.store.study_folder import REPORT
from maml_analysis.store.tables import Destination
from maml_analysis.study.evidence import Part, study_evidence
from maml_analysis.study.findings import study_findings


def _warn_of_idle_labels(manifest: Mapping[str, Any], tables: Iterable[pd.DataFrame]) -> None:
    """Layers and classes are known only from the tables, too late to refuse a study for a slip."""
    keys = [key for look in manifest.get("figures", {}).values() for key in look.get("labels", ())]
    names = set(manifest["methods"])
    for table in tables if keys else ():
        cells = (cell for _, own in table.select_dtypes(exclude=float).items() for cell in set(own))
        names.update(map(str, [*table.columns, *cells]))
    for key in dict.fromkeys(keys):
        plain, marked = (with_methods(manifest["methods"], own) for own in ({}, {key: "\0"}))
        if all(written(name, marked) == written(name, plain) for name in names):
            error = unknown_name("method, layer or measure", key, sorted(names))
            warnings.warn(f"a figure's label renames nothing: {error}", RunWarning, stacklevel=1)


def _summaries(evidence: Evidence) -> dict[str, Summary]:
    every = all_summaries(evidence.scores)
    found = {
        name: every[name].make(evidence.tables[every[name].table], evidence)
        for name in summaries_of(evidence.tables, evidence.scores)
    }
    return {name: each for name, each in found.items() if each and len(each.numbers)}


def study_place(folder: Path, kind: str, family: str, split: str) -> Destination:
    suffix = "" if split == "test" else f"_{safe_name(split)}"
    return Destination(folder / kind / safe_name(family), suffix)


def study_drawings(
    folder: Path, manifest: Mapping[str, Any], tables: Mapping[str, pd.DataFrame]
) -> dict[Path, Content]:
    """The contents of a study's figures/, summary/ and report. Nothing is written."""
    _warn_of_idle_labels(manifest, tables.values())
    sections: dict[Part, html.Section] = {}
    files: dict[Path, Content] = {}
    parts, looks = study_evidence(manifest, tables), manifest.get("figures", {})
    for part, evidence in parts.items():
        drawn = draw_figures(
            figures_of(evidence.tables, evidence.scores), evidence, manifest["methods"], looks
        )
        figures = {key: encoded(figure) for key, figure in drawn.items()}
        summaries = _summaries(evidence)
        if figures or summaries:
            sections[part] = html.Section(
                {k: own["png"] for k, own in figures.items()}, summaries, []
            )
        texts = {
            key: {"csv": as_csv(numbers), "md": to_markdown(cells), "tex": to_latex(cells)}
            for key, (_, numbers, cells) in summaries.items()
        }
        files |= files_at(study_place(folder, "figures", *part), figures)
        files |= files_at(study_place(folder, "summary", *part), texts)
    findings, general = study_findings(manifest, parts)
    for finding in findings:
        sections[finding.family, finding.split].findings.append(finding)
    every = all_figures(*(evidence.scores for evidence in parts.values()))
    captions = {name: drawing.caption for name, drawing in every.items()}
    sentences = [
        analysis_sentence(record, analysis_named(record["analysis"]).procedure(record))
        for record in manifest["analyses"]
        if record["analysis"] in ANALYSES
    ]
    return files | {folder / REPORT: html.page(manifest, sections, captions, sentences, general)}
