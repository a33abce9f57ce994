"""Figures, summary tables and the report, as files, from tables alone."""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from maml_analysis.analyses.catalogue import ANALYSES, all_figures, all_summaries, analysis_named
from maml_analysis.api.findings import study_findings
from maml_analysis.api.gathering import labelled, parts_of_table
from maml_analysis.config.base import given_only
from maml_analysis.config.figures import FigureSettings
from maml_analysis.config.labels import method_label, result_label
from maml_analysis.errors import RunWarning, unknown_name
from maml_analysis.figures.canvas import Canvas
from maml_analysis.figures.names import algo_in, written
from maml_analysis.figures.style import colours_for, encoded, own_style
from maml_analysis.report import html
from maml_analysis.report.markup import to_latex, to_markdown
from maml_analysis.report.methods_text import analysis_sentence
from maml_analysis.report.paper_tables import Summary
from maml_analysis.store.csv_tables import as_csv
from maml_analysis.store.files import Content, safe_name
from maml_analysis.store.replacing import replace_files
from maml_analysis.store.run import RunFolder
from maml_analysis.store.study_folder import REPORT
from maml_analysis.store.tables import Destination, Record, upgraded

Looks = Mapping[str, Mapping[str, Any]]
"""`FigureSettings`, by a figure's name or under `all`."""
_USUAL: Looks = MappingProxyType({})


def figures_of(tables: Iterable[str]) -> list[str]:
    names = set(tables)
    return [name for name, drawing in all_figures().items() if drawing.table in names]


def summaries_of(tables: Iterable[str]) -> list[str]:
    names = set(tables)
    return [name for name, summary in all_summaries().items() if summary.table in names]


def figure_paths(place: Destination, tables: Iterable[str]) -> list[Path]:
    """Where the figures of these tables would be."""
    return place.paths(figures_of(tables), "png", "pdf")


def draw_figures(
    names: Iterable[str],
    rows: pd.DataFrame,
    labels: Iterable[str],
    looks: Looks = _USUAL,
    ax: Any = None,
) -> dict[str, Figure]:
    """Those that apply to these rows. `labels` are all the methods that need a colour."""
    figures, colours, drawn = all_figures(), colours_for(labels), {}
    for name in names:
        look = look_of(name, looks)
        order = [label for each in look.methods or () for label in _matches(each, list(colours))]
        parts = [rows[rows["method"] == label] for label in dict.fromkeys(order)]
        own = pd.concat([rows[:0], *parts]) if look.methods else rows
        if len(own):
            with own_style(is_guest=ax is not None):
                drawn[name] = figures[name].draw(own, Canvas(colours, look.labels, look.size, ax))
    return {name: figure for name, figure in drawn.items() if figure}


def look_of(name: str, looks: Looks) -> FigureSettings:
    """A figure's own choices come before those for all, and its labels add to them."""
    shared, own = looks.get("all", {}), looks.get(name, {})
    parts = [FigureSettings.parse(given_only(each)) for each in (shared, own)]
    values = parts[0].model_dump(exclude_unset=True) | parts[1].model_dump(exclude_unset=True)
    return FigureSettings.parse(values | {"labels": parts[0].labels | parts[1].labels})


def _matches(name: str, labels: Sequence[str]) -> list[str]:
    """By a label, by its name in figures, or by the method that it is a variant of."""
    exact = [label for label in labels if name in (label, written(label))]
    return exact or [label for label in labels if algo_in(label) == name]


def check_methods(wanted: Iterable[str] | None, labels: Sequence[str]) -> None:
    """Drawing itself passes over a method that is missing, since its runs may have failed."""
    for name in wanted or ():
        if not _matches(name, labels):
            raise unknown_name("method of the figure", name, labels)


def _warn_of_idle_labels(manifest: Mapping[str, Any], tables: Iterable[pd.DataFrame]) -> None:
    """Layers and classes are known only from the tables, too late to refuse a study for a slip."""
    keys = [key for look in manifest.get("figures", {}).values() for key in look.get("labels", ())]
    names = set(manifest["labels"])
    for table in tables if keys else ():
        cells = (cell for _, own in table.select_dtypes(exclude=float).items() for cell in set(own))
        names.update(map(str, [*table.columns, *cells]))
    for key in dict.fromkeys(keys):
        if all(written(name, {key: "\0"}) == written(name) for name in names):
            error = unknown_name("method, layer or measure", key, sorted(names))
            warnings.warn(f"a figure's label renames nothing: {error}", RunWarning, stacklevel=1)


def run_figures(
    run: RunFolder,
    names: Iterable[str],
    table: pd.DataFrame,
    record: Record,
    looks: Looks = _USUAL,
    ax: Any = None,
) -> dict[str, Figure]:
    label = result_label(method_label(run.config), run.config, record)
    return draw_figures(names, labelled(table, run, label, record["env"]), [label], looks, ax)


def draw_run_table(
    run: RunFolder, name: str, table: pd.DataFrame, place: Destination, record: Record
) -> list[Path]:
    figures = run_figures(run, figures_of([name]), table, record)
    files = _files(place, {key: encoded(figure) for key, figure in figures.items()})
    replace_files(files, figure_paths(place, [name]))
    return list(files)


def _summaries(table: str, rows: pd.DataFrame) -> dict[str, Summary]:
    every = all_summaries()
    found = {name: every[name].summarise(rows) for name in summaries_of([table])}
    return {name: each for name, each in found.items() if each and len(each.numbers)}


def _files(
    place: Destination, contents: Mapping[str, Mapping[str, Content]]
) -> dict[Path, Content]:
    return {
        place.path(name, extension): content
        for name, by_extension in contents.items()
        for extension, content in by_extension.items()
    }


def study_place(folder: Path, kind: str, family: str, split: str) -> Destination:
    suffix = "" if split == "test" else f"_{safe_name(split)}"
    return Destination(folder / kind / safe_name(family), suffix)


def study_drawings(
    folder: Path, manifest: Mapping[str, Any], tables: Mapping[str, pd.DataFrame]
) -> dict[Path, Content]:
    """The contents of a study's figures/, summary/ and report. Nothing is written."""
    _warn_of_idle_labels(manifest, tables.values())
    sections: dict[tuple[str, str], html.Section] = defaultdict(lambda: html.Section({}, {}, []))
    files: dict[Path, Content] = {}
    known = [each.table for each in all_figures().values()]
    known += [each.table for each in all_summaries().values()]
    for name in (name for name in dict.fromkeys(known) if name in tables):
        for part, rows in parts_of_table(tables[name]).items():
            drawn = draw_figures(
                figures_of([name]), rows, manifest["labels"], manifest.get("figures", {})
            )
            figures = {key: encoded(figure) for key, figure in drawn.items()}
            summaries = _summaries(name, rows)
            sections[part].figures.update({key: own["png"] for key, own in figures.items()})
            sections[part].tables.update(summaries)
            texts = {
                key: {"csv": as_csv(numbers), "md": to_markdown(cells), "tex": to_latex(cells)}
                for key, (_, numbers, cells) in summaries.items()
            }
            files |= _files(study_place(folder, "figures", *part), figures)
            files |= _files(study_place(folder, "summary", *part), texts)
    findings, general = study_findings(manifest, tables)
    for finding in findings:
        sections[finding.family, finding.split].findings.append(finding)
    captions = {name: drawing.caption for name, drawing in all_figures().items()}
    sentences = [
        analysis_sentence(record, analysis_named(record["analysis"]).procedure(record))
        for record in map(upgraded, manifest["analyses"])
        if record["analysis"] in ANALYSES
    ]
    return files | {folder / REPORT: html.page(manifest, sections, captions, sentences, general)}
