"""Figures, summary tables and the report, as files, from tables alone."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from maml_analysis.api.gathering import labelled
from maml_analysis.config.labels import method_label, result_label
from maml_analysis.report import html
from maml_analysis.report.catalogue import FIGURES, render_figures
from maml_analysis.report.markup import to_latex, to_markdown
from maml_analysis.report.paper_tables import paper_tables
from maml_analysis.report.style import colours_for
from maml_analysis.store.csv_tables import as_csv
from maml_analysis.store.files import Content, safe_name
from maml_analysis.store.replacing import replace_files
from maml_analysis.store.run import Run
from maml_analysis.store.study_folder import REPORT
from maml_analysis.store.tables import Destination, Record


def figure_paths(place: Destination, tables: Iterable[str]) -> list[Path]:
    """Where the figures of these tables would be."""
    names = set(tables)
    return place.paths((key for key, spec in FIGURES.items() if spec.table in names), "png", "pdf")


def draw_run_table(
    run: Run, name: str, table: pd.DataFrame, place: Destination, record: Record
) -> list[Path]:
    label = result_label(method_label(run.config), run.config, record)
    figures = render_figures(name, labelled(table, run, label, record["env"]), colours_for([label]))
    files = _files(place, figures)
    replace_files(files, figure_paths(place, [name]))
    return list(files)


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
    colours = colours_for(manifest["labels"])
    sections: dict[tuple[str, str], html.Section] = defaultdict(lambda: html.Section({}, {}))
    files: dict[Path, Content] = {}
    for name in dict.fromkeys(spec.table for spec in FIGURES.values() if spec.table in tables):
        table = tables[name]
        splits = table["split"] if "split" in table else pd.Series("test", table.index)
        for (family, split), rows in table.groupby([table["family"], splits], sort=False):
            part = str(family), str(split)
            figures, summaries = render_figures(name, rows, colours), paper_tables(name, rows)
            sections[part].figures.update({key: own["png"] for key, own in figures.items()})
            sections[part].tables.update(summaries)
            texts = {
                key: {"csv": as_csv(numbers), "md": to_markdown(cells), "tex": to_latex(cells)}
                for key, (_, numbers, cells) in summaries.items()
            }
            files |= _files(study_place(folder, "figures", *part), figures)
            files |= _files(study_place(folder, "summary", *part), texts)
    return files | {folder / REPORT: html.page(manifest, sections)}
