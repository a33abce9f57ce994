"""Drawing figures and writing summary tables, from stored tables alone."""

import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from maml_analysis.api.gathering import MANIFEST, Member, gather, is_gathered, labelled, labels_for
from maml_analysis.errors import InputError, RunWarning
from maml_analysis.report import html
from maml_analysis.report.catalogue import FIGURES, render_figures
from maml_analysis.report.markup import to_latex, to_markdown
from maml_analysis.report.paper_tables import paper_tables
from maml_analysis.report.style import colours_for
from maml_analysis.store.files import (
    read_json,
    read_table,
    safe_name,
    write_atomically,
    write_json,
    write_table,
)
from maml_analysis.store.run import Run, load_run
from maml_analysis.store.tables import Destination, StoredTable, stored_tables

_COMPARISON = "comparison"


def draw_run_table(run: Run, name: str, table: pd.DataFrame, place: Destination) -> list[Path]:
    remedies = set(table.get("remedy", ())) - {"none"}
    label = " + ".join([run.config.method_label, *remedies])
    rows = labelled(table, run, label, run.config.env)
    figures = render_figures(name, rows, colours_for([label]))
    return [path for figure, files in figures.items() for path in place.write(figure, files)]


def redraw(folder: Path) -> list[Path]:
    """Redraw a run, a study, or every run and study below a folder. Loose runs are compared."""
    if is_gathered(folder):
        return draw_comparison(folder)
    if (folder / "config.json").is_file():
        return _redraw_run(load_run(folder))
    below = (path.parent for path in sorted(folder.rglob(MANIFEST)))
    studies = [path for path in below if is_gathered(path) and path != folder / _COMPARISON]
    loose = [
        load_run(path.parent)
        for path in sorted(folder.rglob("config.json"))
        if (path.parent / "metrics.csv").exists() and not set(path.parents) & set(studies)
    ]
    if not studies and not loose:
        cause = "holds no run and no study" if folder.is_dir() else "is not a folder"
        raise InputError(f"{folder} {cause}")
    files = [path for study in studies for path in draw_comparison(study)]
    files += [path for run in loose for path in _redraw_run(run)]
    if len(loose) > 1:
        members = map(Member, labels_for(folder, loose), loose, map(_at_last_checkpoint, loose))
        gather(folder / _COMPARISON, folder.resolve().name, list(members))
        files += draw_comparison(folder / _COMPARISON)
    return files


def _at_last_checkpoint(run: Run) -> list[StoredTable]:
    last, current = max(run.checkpoints, default=run.config.num_iterations), []
    for table in stored_tables(run.path / "analysis"):
        if (made_at := table.record["checkpoint"]) == last:
            current.append(table)
        elif f"_iter{made_at}" not in table.place.suffix:
            outdated = f"{table.place.path(table.name, 'csv')} is from iteration {made_at}"
            warnings.warn(f"{outdated} of {last}, and is not compared", RunWarning, stacklevel=1)
    return current


def _redraw_run(run: Run) -> list[Path]:
    place = Destination(run.path / "analysis")
    files = draw_run_table(run, "metrics", run.metrics, place)
    for stored in stored_tables(place.folder):
        files += draw_run_table(run, stored.name, stored.read(), stored.place)
    return files


def draw_comparison(folder: Path) -> list[Path]:
    """Figures, summary tables and the report of a study, from its tables/ folder."""
    manifest = read_json(folder / MANIFEST)
    colours = colours_for(manifest["labels"])
    sections: dict[tuple[str, str], html.Section] = defaultdict(lambda: html.Section({}, {}))
    files = []
    for name in dict.fromkeys(spec.table for spec in FIGURES.values()):
        if not (path := folder / "tables" / f"{name}.csv").exists():
            continue
        table = read_table(path)
        splits = table["split"] if "split" in table else pd.Series("test", table.index)
        for (family, split), rows in table.groupby([table["family"], splits], sort=False):
            section = sections[str(family), str(split)]
            files += _draw_part(folder, str(family), str(split), name, rows, colours, section)
    _remove_outdated(folder, manifest.get("drawn", []), files)
    drawn = [path.relative_to(folder).as_posix() for path in files]
    write_json(folder / MANIFEST, manifest | {"drawn": drawn})
    write_atomically(folder / "report.html", html.page(manifest, sections))
    return [*files, folder / "report.html"]


def _draw_part(
    folder: Path,
    family: str,
    split: str,
    name: str,
    rows: pd.DataFrame,
    colours: Mapping[str, str],
    section: html.Section,
) -> list[Path]:
    suffix, files = "" if split == "test" else f"_{safe_name(split)}", []
    figures = Destination(folder / "figures" / safe_name(family), suffix)
    for figure, contents in render_figures(name, rows, colours).items():
        files += figures.write(figure, contents)
        section.figures[figure] = contents["png"]
    summaries = Destination(folder / "summary" / safe_name(family), suffix)
    for key, summary in paper_tables(name, rows).items():
        write_table(summaries.path(key, "csv"), summary.numbers)
        markup = {"md": to_markdown(summary.cells), "tex": to_latex(summary.cells)}
        files += [summaries.path(key, "csv"), *summaries.write(key, markup)]
        section.tables[key] = summary
    return files


def _remove_outdated(folder: Path, before: Sequence[str], now: Sequence[Path]) -> None:
    """Remove only what an earlier drawing made here and this one did not."""
    for path in [*folder.glob("figures/*/*"), *folder.glob("summary/*/*")]:
        if path.relative_to(folder).as_posix() in before and path not in now:
            path.unlink()
