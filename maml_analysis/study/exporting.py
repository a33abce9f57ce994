"""The `figures` command with a choice: some figures and summaries, perhaps restyled, elsewhere."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from maml_analysis.analyses.catalogue import all_figures, all_summaries, shown_with
from maml_analysis.analyses.drawing import (
    Looks,
    check_choices,
    check_labels,
    check_methods,
    draw_figures,
    figures_of,
    files_at,
    look_of,
    names_in,
    run_evidence,
    summaries_of,
    summary_named,
)
from maml_analysis.config.figures import FigureChoice, FigureSettings
from maml_analysis.config.labels import method_row
from maml_analysis.errors import InputError, unknown_name
from maml_analysis.figures.names import Methods
from maml_analysis.figures.style import encoded
from maml_analysis.report.evidence import Evidence
from maml_analysis.store.files import Content, check_writable, locked
from maml_analysis.store.replacing import checksums_written, replace_files
from maml_analysis.store.run import RunFolder, stored_results
from maml_analysis.store.study_folder import StudyFolder, holds_study
from maml_analysis.store.tables import Destination
from maml_analysis.study.drawings import study_place, summary_files
from maml_analysis.study.evidence import scores_by_family, study_evidence
from maml_analysis.study.redrawing import results_in


class _Part(NamedTuple):
    """A family and split of a study, or a result of a run."""

    folder: Path
    family: str
    evidence: Evidence
    methods: Methods
    looks: Looks
    figures: Destination
    summaries: Destination | None


def export(source: Path, given: Mapping[str, Any]) -> list[Path]:
    of_choice = FigureChoice.model_fields
    choice = FigureChoice.parse({k: v for k, v in given.items() if k in of_choice})
    look = FigureSettings.parse({k: v for k, v in given.items() if k not in of_choice})
    if not choice.out and look.model_fields_set:
        advice = "give --out too, or put it under `figures` in the study's file"
        raise InputError(f"to change {min(look.model_fields_set)}, {advice}")
    check_writable(choice.out or source)
    studies, runs = results_in(source)
    parts = [part for study in studies for part in _of_study(study, choice, look)]
    parts = _chosen([*parts, *(part for run in runs for part in _of_run(run))], choice)
    _check_look(look, parts)
    parts = _moved(parts, source, choice.out) if choice.out else parts
    files: dict[Path, dict[Path, Content]] = defaultdict(dict)
    for part in parts:
        files[part.folder] |= _contents(part, choice, look)
    if not any(files.values()):
        raise InputError(f"nothing in {source} fits that choice")
    for folder, own in files.items():
        if choice.out:
            written = {folder / name for name in checksums_written(folder)}
            replace_files(folder, own, written & own.keys())
        elif holds_study(folder):
            with locked(folder):
                StudyFolder(folder).redraw_some(own)
        else:
            replace_files(folder, own, own)
    return [path for own in files.values() for path in own]


def _moved(parts: Sequence[_Part], source: Path, out: Path) -> list[_Part]:
    """One family's files lie in `out` itself. Several get a folder each."""

    def below(part: _Part) -> Path:
        own = part.folder / part.figures.folder.name if part.summaries else part.folder.parent
        return own.relative_to(source)

    is_one, moved = len(set(map(below, parts))) == 1, []
    for part in parts:
        place = Destination(out if is_one else out / below(part), part.figures.suffix)
        moved.append(part._replace(folder=out, figures=place, summaries=part.summaries and place))
    return moved


def _of_study(study: StudyFolder, choice: FigureChoice, look: FigureSettings) -> Iterator[_Part]:
    """It reads only the tables that it needs, unless labels must be checked."""
    manifest, names = study.manifest, study.table_names
    scores, sources = scores_by_family(manifest).values(), dict[str, str]()
    for catalogue in (all_figures, all_summaries):
        sources |= {name: each.table for name, each in catalogue(*scores, tables=names).items()}
    asked = [re.sub("_(train|validation)$", "", name) for name in choice.only or ()]
    is_all = look.labels or not set(asked) <= sources.keys()
    tables = study.tables(
        *([] if is_all else (k for name in asked for k in shown_with(sources[name])))
    )
    for (family, split), evidence in study_evidence(manifest, tables, study.read).items():
        places = (study_place(study.path, kind, family, split) for kind in ("figures", "summary"))
        looks = manifest.get("figures", {})
        yield _Part(study.path, family, evidence, manifest["methods"], looks, *places)


def _of_run(run: RunFolder) -> Iterator[_Part]:
    results = [(each.tables(), each.record, each.place) for each in stored_results(run)]
    for tables, record, place in [
        ({"metrics": run.metrics}, {}, Destination(run.path / "analysis")),
        *results,
    ]:
        evidence = run_evidence(run, tables, record)
        labels = (label for table in evidence.tables.values() for label in table["method"][:1])
        methods = dict.fromkeys(labels, method_row(run.config, record))
        yield _Part(
            place.folder, record.get("env", run.config.env), evidence, methods, {}, place, None
        )


def _names(part: _Part, choice: FigureChoice) -> list[list[str]]:
    """Of its figures, and of its summaries. One without a split's suffix stands for all splits."""
    tables, scores = part.evidence.table_names, part.evidence.scores
    every = figures_of(tables, scores), summaries_of(tables, scores) if part.summaries else []
    asked, suffix = set(choice.only or ()), part.figures.suffix
    return [[name for name in own if not asked or {name, name + suffix} & asked] for own in every]


def _chosen(parts: Sequence[_Part], choice: FigureChoice) -> list[_Part]:
    if choice.family not in (None, *(families := dict.fromkeys(part.family for part in parts))):
        raise unknown_name("family", choice.family, families)
    parts = [part for part in parts if choice.family in (None, part.family)]
    known = [
        name + suffix
        for part in parts
        for name in chain(*_names(part, FigureChoice()))
        for suffix in ("", part.figures.suffix)
    ]
    for name in set(choice.only or ()) - set(known):
        raise unknown_name("figure or summary", name, dict.fromkeys(known))
    return parts if not choice.only else [part for part in parts if any(_names(part, choice))]


def _check_look(look: FigureSettings, parts: Sequence[_Part]) -> None:
    methods = {label: row for part in parts for label, row in part.methods.items()}
    stored = {k: v for part in parts for k, v in look_of("all", part.looks).labels.items()}
    check_methods(look.model_copy(update={"labels": stored | look.labels}), methods)
    tables = [
        pair for part in parts for pair in {**part.evidence.tables, **part.evidence.series}.items()
    ]
    if look.labels:
        check_labels(
            look.labels.keys() - {*stored.values()},
            methods,
            [*dict(tables), *names_in(rows for _, rows in tables)],
        )
    check_choices(look, [rows for _, rows in tables])


def _contents(part: _Part, choice: FigureChoice, look: FigureSettings) -> dict[Path, Content]:
    own, (figures, summaries) = look.model_dump(exclude_unset=True), _names(part, choice)
    files: dict[Path, Content] = {}
    for name in figures:
        looks = {"all": look_of(name, part.looks).model_dump(), name: own}
        drawn = draw_figures([name], part.evidence, part.methods, looks)
        files |= files_at(part.figures, {key: encoded(figure) for key, figure in drawn.items()})
    rows = look_of("", {"all": {"labels": look_of("all", part.looks).labels}, "": own})
    for name in summaries:
        if part.summaries and (summary := summary_named(name, part.evidence, part.methods, rows)):
            files |= files_at(part.summaries, {name: summary_files(summary)})
    return files
