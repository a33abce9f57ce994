"""A study's questions with their answers, each beside the cautions that weaken it."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd

from maml_analysis.analyses.adaptation.findings import gains
from maml_analysis.analyses.catalogue import ANALYSES, analysis_named
from maml_analysis.figures.names import in_words, with_methods, written
from maml_analysis.report.findings import Finding, Namer
from maml_analysis.report.html import heading
from maml_analysis.study.pooling import parts_of_table

Tables = Mapping[str, pd.DataFrame]
_ABOUT_THE_STEP = ("rep_change", "attribution")


def study_findings(manifest: Mapping[str, Any], tables: Tables) -> tuple[list[Finding], list[str]]:
    """The findings, and the study's cautions that belong to none of them."""
    parts: dict[tuple[str, str], dict[str, pd.DataFrame]] = defaultdict(dict)
    for name, table in tables.items():
        for part, rows in parts_of_table(table).items():
            parts[part][name] = rows
    labels = manifest.get("figures", {}).get("all", {}).get("labels", {})
    namer = partial(written, own=with_methods(manifest["methods"], labels))
    findings = [
        each for part, own in parts.items() for each in _findings(manifest, *part, own, namer)
    ]
    given = {caution for finding in findings for caution in finding.cautions}
    return findings, [each["text"] for each in manifest["cautions"] if each["text"] not in given]


def _findings(
    manifest: Mapping[str, Any], family: str, split: str, tables: Tables, name: Namer
) -> Iterator[Finding]:
    for analysis_name in ANALYSES:
        analysis = analysis_named(analysis_name)
        for question in analysis.questions:
            rows = tables.get(analysis.figures[question.figure].table)
            if rows is None or not (answer := question.answer(dict(tables), name)):
                continue
            about = [analysis_name, family], ["training", family]
            cautions = [
                *answer.cautions,
                *_few_seeds(rows, name),
                *(_no_gain(tables, rows, name) if analysis_name in _ABOUT_THE_STEP else ()),
                *(each["text"] for each in manifest["cautions"] if each["about"] in about),
                *_failures(manifest, family),
            ]
            yield Finding(family, split, question.text, answer.text, cautions, question.figure)


def _few_seeds(rows: pd.DataFrame, name: Namer) -> Iterator[str]:
    seeds = rows.groupby("method", sort=False)["seed"].nunique()
    if lone := [name(method) for method in seeds.index[seeds == 1]]:
        whose = "" if len(lone) == len(seeds) else f" of {in_words(lone)}"
        yield f"there is only one seed{whose}, and another may come out otherwise"


def _no_gain(tables: Tables, rows: pd.DataFrame, name: Namer) -> Iterator[str]:
    every, shown = gains(dict(tables)) if "adaptation" in tables else {}, set(rows["method"])
    if idle := [name(k) for k, gain in every.items() if k in shown and not gain.is_positive]:
        yield f"adapting has no clear gain for {in_words(idle)}, so this may describe noise"


def _failures(manifest: Mapping[str, Any], family: str) -> Iterator[str]:
    """A named sequence adds to the family's name."""
    for failure in manifest["failures"]:
        if f"{family}-".startswith(f"{failure['env']}-"):
            yield f"{failure['run']} failed, and what it lacks is left out"


def as_text(findings: Sequence[Finding], width: int = 100) -> str:
    wrap = partial(textwrap.fill, width=width, break_on_hyphens=False, break_long_words=False)
    blocks, part = [], None
    for finding in findings:
        if part != (part := (finding.family, finding.split)):
            blocks.append(f"Findings on {heading(*part)} (with 95% intervals)")
        lines = [
            finding.question,
            wrap(finding.answer, initial_indent="  ", subsequent_indent="  "),
        ]
        lines += [
            wrap(f"{text}.", initial_indent="  Caution: ", subsequent_indent="    ")
            for text in finding.cautions
        ]
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)
