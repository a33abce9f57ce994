"""The refusals of a study that look at all of its entries, or at all that its folder holds."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from maml_analysis.analyses.catalogue import all_figures, analysis_named, plain_name
from maml_analysis.analyses.drawing import (
    check_labels,
    check_methods,
    figure_paths,
    look_of,
    summaries_of,
)
from maml_analysis.config.analyses import OverTrainingSettings
from maml_analysis.config.labels import family_of, method_row, result_label
from maml_analysis.config.training import PARTS
from maml_analysis.errors import InputError, unknown_name
from maml_analysis.figures.names import WORDS, Methods
from maml_analysis.measures.catalogue import MEASURES
from maml_analysis.scores import Scores
from maml_analysis.store.keys import Record, result_changes, result_key
from maml_analysis.store.record import RunRecord
from maml_analysis.store.study_folder import REPORT, StudyFolder
from maml_analysis.study.drawings import study_place
from maml_analysis.study.inventory import HeldResult, Inventory, training_record
from maml_analysis.study.planned_run import PlannedRun
from maml_analysis.study.spec import AnalysisEntry, StudySpec
from maml_analysis.study.variants import Variant
from maml_analysis.user_code.reference import short_name

_POOLED = "study.json, report.html, tables/, summary/ and figures/"
_DECIDED_BY_THE_STUDY = {"out", "workers", "score", *PARTS}


def check_entries(entries: Sequence[AnalysisEntry], every: Sequence[Variant]) -> None:
    names = list(dict.fromkeys(name for each in every for name in each.names))
    seen: set[tuple[str | None, ...]] = set()
    for entry in entries:
        model = analysis_named(entry.name).settings
        if decided := _DECIDED_BY_THE_STUDY & model.given(entry.settings).keys():
            raise InputError(f"in a study, the {entry.name} analysis cannot set {min(decided)}")
        parsed = model.parse(entry.settings)
        if parsed.checkpoint is not None and not isinstance(parsed, OverTrainingSettings):
            raise InputError(f"in a study, the {entry.name} analysis cannot set checkpoint")
        for name in entry.methods or ():
            if name not in names:
                raise unknown_name(f"method of the {entry.name} analysis", name, names)
        covered = [each for each in every if entry.covers_method(each.names)]
        files = {
            (
                plain_name(entry.name),
                parsed.split or v.family.usual_split,
                parsed.tag,
                v.label,
                v.env,
            )
            for v in covered
        }
        if files & seen:
            raise InputError(f"the {entry.name} analysis is listed twice; give one of them a tag")
        seen |= files
        if absent := set(entry.seeds or ()) - {seed for each in covered for seed in each.seeds}:
            cause = f"asks for seed {min(absent)}, which no run has"
            raise InputError(f"the {entry.name} analysis {cause}")


def check_folder(
    spec: StudySpec, runs: Sequence[PlannedRun], stored: Inventory, others: Methods
) -> None:
    """Refuse to overwrite a user's file, or to drop a result that could not be made again.

    `others` are the methods from outside.
    """
    methods = {**planned_methods(runs), **others}
    records = [each.record for run in runs for each in run.analyses]
    scores = {*(run.record.scores for run in runs), *(Scores.parse(r["scores"]) for r in records)}
    own_tables = [record["analysis"] for record in records if "question" in record]
    for name in spec.figures:
        if name not in (known := ["all", *all_figures(*scores, tables=own_tables)]):
            raise unknown_name("figure", name, known)
        check_methods(look := look_of(name, spec.figures), methods)
        for each in scores:
            each.choosing(look.score)
    if not own_tables:  # Their labels are known only once they are made.
        check_own_labels(spec, runs, methods, ())
    is_tuned = any(each.get("tune") for each in spec.methods) or any(k.tune for k in spec.analyses)
    stored.folder.check_free(_planned_files(stored.folder, runs, is_tuned))
    stored.folder.check_free([stored.folder.table_path("outside")] if others else [])
    _check_makers(runs, stored)
    for result in dropped_results(runs, stored):
        run, record, _ = result
        if not stored.can_remake(result):
            lost = f"{record['analysis']} of {run.label} on {record['env']}"
            wanted = (each.record for other in runs for each in other.analyses)
            same = ("run_key", "analysis", "split", "tag")
            alike = next((w for w in wanted if all(w[k] == record.get(k) for k in same)), record)
            lost = ", ".join(
                [lost, f"seed {run.record.config.seed}", *result_changes(record, alike)]
            )
            cause = f"{stored.folder.path} holds results whose runs are gone or damaged"
            advice = f"Choose another --out. To give them up, delete its {_POOLED}"
            raise InputError(f"{cause}, and this study no longer asks for them: {lost}. {advice}")


def planned_methods(runs: Sequence[PlannedRun]) -> Methods:
    return {run.label: method_row(run.config, {}) for run in runs} | {
        result_label(run.label, run.config, each.record): method_row(run.config, each.record)
        for run in runs
        for each in run.analyses
    }


def check_own_labels(
    spec: StudySpec, runs: Sequence[PlannedRun], methods: Methods, more: Iterable[str]
) -> None:
    shown = spec.figures.get("all", {}).get("labels", {}).values()
    keys = [
        k
        for name, look in spec.figures.items()
        for k in look.get("labels", ())
        if name == "all" or k not in shown
    ]
    names = {
        *more,
        *MEASURES,
        *WORDS,
        *(name for run in runs for name in (*run.names, *run.classes)),
    }
    for record in (each.record for run in runs for each in run.analyses):
        names |= {
            *map(short_name, record.get("measures", ())),
            *map(str, record.get("tasks") or ()),
        }
    check_labels(keys, methods, names)


def check_environments(wanted: Iterable[RunRecord], stored: Inventory) -> None:
    """An environment's code may be the same, and read a file that is not."""
    olds = [*stored.on_disk.values(), *(run.record for run in stored.listed)]
    kinds = {_environment(old): old.trial for old in olds if old.trial}
    for new in wanted:
        if new.trial and (old := kinds.get(_environment(new))) and old.differs_from(new.trial):
            cause = f"{new.config.env} no longer gives the episodes that it did for the stored runs"
            advice = "Old and new cannot be pooled: restore what it reads, or use another --out"
            raise InputError(f"{cause}, though its code is the same. {advice}")


def _environment(run: RunRecord) -> str:
    return repr([short_name(run.config.env), run.code.get("env"), run.config.family_settings()])


def _check_makers(runs: Sequence[PlannedRun], stored: Inventory) -> None:
    """Rows that any of several analyses may have made are taken only while all are asked for."""

    def settings(record: Record) -> str:
        return result_key({**record, "run_key": None, "parts": None, "code": None})

    planned = [(run, each) for run in runs for each in run.analyses]
    asked = {settings(record) for _, each in planned for record in each.records}
    taken = {str(each.held.rows): (run, each.record) for run, each in planned if each.held}
    for _, record, rows in stored.results.values():
        if str(rows) in taken and settings(record) not in asked:
            run, wanted = taken[str(rows)]
            change = result_changes(record, wanted)[0]
            doubt = f"whether in the {record['analysis']} of {run.title}, {change}"
            advice = "Run the study once with the file that made it, and then change that"
            raise InputError(f"{stored.folder.path} does not record {doubt}. {advice}")


def dropped_results(runs: Sequence[PlannedRun], stored: Inventory) -> list[HeldResult]:
    """Those in the tables that the study does not want."""
    records: list[Record] = [training_record(run.record) for run in runs]
    records += [each.record for run in runs for each in run.analyses]
    kept = [stored.results.get(result_key(record)) for record in records]
    kept += [each.held for run in runs for each in run.analyses]
    rows = {str(result.rows) for result in kept if result}
    return [result for result in stored.results.values() if str(result.rows) not in rows]


def _planned_files(
    folder: StudyFolder, runs: Sequence[PlannedRun], is_tuned: bool
) -> Iterator[Path]:
    parts: set[tuple[str, str, tuple[str, ...], Scores]] = {
        (run.config.env, "test", ("metrics",), run.record.scores)
        for run in runs
        if run.config.num_iterations
    }
    for each in (each for run in runs for each in run.analyses):
        tables, scores = analysis_named(each.name).tables, Scores.parse(each.record["scores"])
        parts.add((family_of(each.record), each.record["split"], tables, scores))
    parts |= {(run.config.env, "test", ("tuning",), run.record.scores) for run in runs if is_tuned}
    yield folder.path / REPORT
    for family, split, tables, scores in parts:
        yield from map(folder.table_path, tables)
        yield from figure_paths(study_place(folder.path, "figures", family, split), tables, scores)
        summaries = study_place(folder.path, "summary", family, split)
        yield from summaries.paths(summaries_of(tables, scores), "csv", "md", "tex")
