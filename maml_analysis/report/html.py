"""The report: one HTML file that loads nothing from elsewhere."""

import base64
import struct
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jinja2

from maml_analysis.report.findings import Finding, note_on_seeds
from maml_analysis.report.methods_text import training_paragraph
from maml_analysis.report.paper_tables import Summary
from maml_analysis.store.record import RunRecord


class Section(NamedTuple):
    """One family and split."""

    figures: dict[str, bytes]
    tables: dict[str, Summary]
    findings: list[Finding]


def heading(family: str, split: str) -> str:
    return family + {"train": ", training tasks", "validation": ", validation tasks"}.get(split, "")


def page(
    manifest: Mapping[str, Any],
    sections: Mapping[tuple[str, str], Section],
    captions: Mapping[str, str],
    sentences: Iterable[str],
    cautions: Iterable[str],
) -> str:
    """`cautions` are those that stand beside no finding."""
    methods = defaultdict(list)
    for run in manifest["runs"]:
        record = RunRecord.parse(run["record"])
        methods[run["label"], record.config.env].append(record)
    loader = jinja2.PackageLoader("maml_analysis.report", ".")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["base64"] = lambda png: base64.b64encode(png).decode()
    environment.filters["png_width"] = lambda png: struct.unpack(">I", png[16:20])[0]
    return environment.get_template("report.html.j2").render(
        title=manifest["title"],
        failures=manifest["failures"],
        cautions=cautions,
        heading=heading,
        note_on_seeds=note_on_seeds,
        sections=dict(sorted(sections.items(), key=lambda pair: not pair[1].findings)),
        captions=captions,
        paragraphs=[
            training_paragraph(label, runs[0], [run.config.seed for run in runs])
            for (label, _), runs in methods.items()
        ],
        sentences=dict.fromkeys(sentences),
        settings={key: runs[0].config.model_dump(mode="json") for key, runs in methods.items()},
        analyses=manifest["analyses"],
        versions=sorted(
            {pair for runs in methods.values() for run in runs for pair in run.versions.items()}
        ),
    )
