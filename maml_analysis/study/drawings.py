"""A study's figures, summary tables and report, as files, from its tables alone."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from maml_analysis.analyses.catalogue import all_figures, analyses_behind
from maml_analysis.analyses.drawing import (
    draw_figures,
    figures_of,
    files_at,
    summaries_of,
    summary_named,
)
from maml_analysis.figures.style import encoded
from maml_analysis.report import html
from maml_analysis.report.evidence import Evidence
from maml_analysis.report.latex import to_latex
from maml_analysis.report.markup import to_markdown
from maml_analysis.report.methods_text import analysis_sentence
from maml_analysis.report.paper_tables import Summary
from maml_analysis.store.csv_tables import as_csv
from maml_analysis.store.files import Content, safe_name
from maml_analysis.store.study_folder import REPORT
from maml_analysis.store.tables import Destination
from maml_analysis.study.evidence import Part, study_evidence
from maml_analysis.study.findings import study_findings


def summary_files(summary: Summary) -> dict[str, Content]:
    """By extension."""
    return {
        "csv": as_csv(summary.numbers),
        "md": to_markdown(summary.cells),
        "tex": to_latex(summary),
    }


def _summaries(evidence: Evidence) -> dict[str, Summary]:
    names = summaries_of(evidence.table_names, evidence.scores)
    return {name: each for name in names if (each := summary_named(name, evidence))}


def study_place(folder: Path, kind: str, family: str, split: str) -> Destination:
    suffix = "" if split == "test" else f"_{safe_name(split)}"
    return Destination(folder / kind / safe_name(family), suffix)


def study_drawings(
    folder: Path, manifest: Mapping[str, Any], tables: Mapping[str, pd.DataFrame]
) -> dict[Path, Content]:
    """The contents of a study's figures/, summary/ and report. Nothing is written."""
    sections: dict[Part, html.Section] = {}
    files: dict[Path, Content] = {}
    parts, looks = study_evidence(manifest, tables), manifest.get("figures", {})
    for part, evidence in parts.items():
        drawn = draw_figures(
            figures_of(evidence.table_names, evidence.scores), evidence, manifest["methods"], looks
        )
        figures = {key: encoded(figure) for key, figure in drawn.items()}
        summaries = _summaries(evidence)
        if figures or summaries:
            sections[part] = html.Section(
                {k: own["png"] for k, own in figures.items()}, summaries, []
            )
        texts = {key: summary_files(each) for key, each in summaries.items()}
        files |= files_at(study_place(folder, "figures", *part), figures)
        files |= files_at(study_place(folder, "summary", *part), texts)
    findings, general = study_findings(manifest, parts)
    for finding in findings:
        sections[finding.family, finding.split].findings.append(finding)
    every = all_figures(*(evidence.scores for evidence in parts.values()), tables=tables)
    analyses = analyses_behind(records=manifest["analyses"])
    captions = {name: drawing.caption for name, drawing in every.items()}
    sentences = [
        analysis_sentence(record, analyses[record["analysis"]].procedure(record))
        for record in manifest["analyses"]
        if record["analysis"] in analyses
    ]
    sentences = [*manifest.get("tuning", ()), *sentences]
    return files | {folder / REPORT: html.page(manifest, sections, captions, sentences, general)}
