"""Drawing figures and writing summary tables, from stored tables alone."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from maml_analysis.errors import InputError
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

MANIFEST = "study.json"
Member = tuple[str, Run, Sequence[StoredTable]]
"""A run in a comparison: its method's label, the run, and which of its tables count."""


def labelled(table: pd.DataFrame, run: Run, label: str | None = None) -> pd.DataFrame:
    return table.assign(
        method=label or run.config.algo, family=run.config.env, seed=run.config.seed
    )


def draw_run_table(run: Run, name: str, table: pd.DataFrame, place: Destination) -> list[Path]:
    figures = render_figures(name, labelled(table, run), colours_for([run.config.algo]))
    return [path for figure, files in figures.items() for path in place.write(figure, files)]


def redraw(folder: Path) -> list[Path]:
    """Redraw a run, a study, or every run and study below a folder. Loose runs are compared."""
    if (folder / MANIFEST).is_file():
        return draw_comparison(folder)
    if (folder / "config.json").is_file():
        return _redraw_run(load_run(folder))
    studies = sorted(path.parent for path in folder.rglob(MANIFEST) if not _is_comparison(path))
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
        labels = _labels(folder, loose)
        members = [(labels[run.path], run, _plain_tables(run)) for run in loose]
        gather(folder / _COMPARISON, folder.resolve().name, members)
        files += draw_comparison(folder / _COMPARISON)
    return files


_COMPARISON = "comparison"


def _is_comparison(manifest: Path) -> bool:
    return manifest.parent.name == _COMPARISON and not (manifest.parent / "runs").exists()


def _plain_tables(run: Run) -> list[StoredTable]:
    return [t for t in stored_tables(run.path / "analysis") if t.place.suffix in ("", "_train")]


def _labels(folder: Path, runs: Sequence[Run]) -> dict[Path, str]:
    """The method's name where runs differ only in their seed, or else the run's folder."""
    variants = defaultdict(set)
    for run in runs:
        variants[run.config.algo, run.config.env].add(run.config.model_dump_json(exclude={"seed"}))
    repeats = Counter((run.config.algo, run.config.env, run.config.seed) for run in runs)
    mixed = {key for key, configs in variants.items() if len(configs) > 1}
    mixed |= {key[:2] for key, count in repeats.items() if count > 1}
    return {
        run.path: run.path.relative_to(folder).as_posix()
        if (run.config.algo, run.config.env) in mixed
        else run.config.algo
        for run in runs
    }


def _redraw_run(run: Run) -> list[Path]:
    place = Destination(run.path / "analysis")
    files = draw_run_table(run, "metrics", run.metrics, place)
    for stored in stored_tables(place.folder):
        files += draw_run_table(run, stored.name, stored.read(), stored.place)
    return files


def gather(folder: Path, title: str, members: Iterable[Member], **notes: Any) -> None:
    """Join the runs' tables under tables/, and record how they were made."""
    parts, runs, analyses = defaultdict(list), [], []
    for label, run, tables in members:
        parts["metrics"].append(labelled(run.metrics, run, label))
        runs.append(
            {
                "label": label,
                "settings": run.config.model_dump(mode="json"),
                "versions": run.versions,
            }
        )
        for stored in tables:
            parts[stored.name].append(labelled(stored.read(), run, label))
            record = {k: v for k, v in stored.record.items() if k not in ("table", "versions")}
            if record not in analyses:
                analyses.append(record)
    for name in {spec.table for spec in FIGURES.values()}:
        if filled := [part for part in parts[name] if len(part)]:
            write_table(folder / "tables" / f"{name}.csv", pd.concat(filled, ignore_index=True))
        else:
            (folder / "tables" / f"{name}.csv").unlink(missing_ok=True)
    write_json(folder / MANIFEST, {"title": title, "runs": runs, "analyses": analyses, **notes})


def draw_comparison(folder: Path) -> list[Path]:
    """Figures, summary tables and the report of a study, from its tables/ folder."""
    manifest = read_json(folder / MANIFEST)
    colours = colours_for(run["label"] for run in manifest["runs"])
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
