"""Scores from other code, as rows beside those of the study's adaptation analysis."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from maml_analysis.errors import InputError, unknown_name
from maml_analysis.figures.names import OUTSIDE
from maml_analysis.scores import Scores
from maml_analysis.store.score_files import LABELS, read_scores, whole_numbers
from maml_analysis.study.origin import Origin
from maml_analysis.study.planned_run import PlannedAnalysis, PlannedRun
from maml_analysis.study.spec import OutsideEntry

_KEYS = ["method", "seed", "task_class", "task", "step"]
_SUMS = r"(?i)(grand |sub-?)?total|sum|mean|average|avg|median|overall|std|sd|sem?|stdev|min|max"


def outside_table(
    entries: Sequence[OutsideEntry], runs: Sequence[PlannedRun], origin: Origin
) -> pd.DataFrame | None:
    """Whatever is wrong with a file is refused here, before any work."""
    parts = [part for entry in entries for part in _parts(entry, runs, origin)]
    seen: set[tuple[Any, ...]] = set()
    for part in parts:
        own = set(part[["method", "family", "split"]].itertuples(index=False, name=None))
        if twice := own & seen:
            raise InputError(f"two files under outside have {min(twice)[0]}. Join them in one")
        seen |= own
    return pd.concat(parts, ignore_index=True) if parts else None


def outside_methods(table: pd.DataFrame | None) -> dict[str, dict[str, Any]]:
    labels = () if table is None else table["method"].unique()
    return {k: {"algo": "", "remedy": None, "outside": k.removesuffix(OUTSIDE)} for k in labels}


def _parts(
    entry: OutsideEntry, runs: Sequence[PlannedRun], origin: Origin
) -> Iterator[pd.DataFrame]:
    ours = {
        each.record["env"]: (run, each)
        for run in runs
        for each in run.analyses
        if (each.name, each.record["split"]) == ("adaptation", entry.split)
    }
    if not ours:
        raise InputError(
            f"{entry.file} needs an adaptation analysis of the {entry.split} split to join"
        )
    names = [k for _, each in ours.values() for k in Scores.parse(each.record["scores"]).names]
    table = read_scores(origin.kept_file(entry.file), list(dict.fromkeys(["score", *names])))
    try:
        table = table.assign(**{name: "" for name in LABELS if name not in table})
        is_other = ~table["split"].str.lower().isin(["", entry.split])
        _refuse_first(
            table,
            is_other,
            f"is not of the {entry.split} split. Give each split a file, and its entry a `split`",
        )
        usual = entry.family or ("" if len(ours) > 1 else next(iter(ours)))
        for typed, rows in table.groupby(
            table["family"].replace("", usual).str.lower(), sort=False
        ):
            if not typed:
                raise InputError(
                    f"say which family it is of, by a column or by family: {min(ours)}"
                )
            if not (family := next((name for name in ours if name.lower() == typed), None)):
                raise unknown_name("family of the study", typed, ours)
            rows = _with_tasks(
                _with_labels(_with_scores(rows, *ours[family]), entry), entry, *ours[family]
            )
            yield rows.assign(split=entry.split, family=family, algo="")
    except InputError as error:
        raise InputError(f"{entry.file}: {error}") from None


def _refuse_first(rows: pd.DataFrame, is_wrong: Any, cause: str) -> None:
    if len(wrong := rows.index[is_wrong]):
        raise InputError(f"line {wrong[0]} {cause}")


def _with_scores(rows: pd.DataFrame, run: PlannedRun, ours: PlannedAnalysis) -> pd.DataFrame:
    scores = Scores.parse(ours.record["scores"])
    main = scores.main.name
    if "score" in rows:
        if main in rows or run.record.scores.main.name != main:
            raise InputError(f"its column score could be any. Name it {' or '.join(scores.names)}")
        rows = rows.rename(columns={"score": main})
    if main not in rows:
        raise InputError(f"it has no column {main}, by which the study compares")
    _refuse_first(rows, rows[main].isna(), f"has no {main}. Fill it in, or delete the line")
    rows = rows.assign(**{name: float("nan") for name in scores.names if name not in rows})
    for score in scores:
        low, high = score.range
        advice = ". Write a percentage as 35% or 0.35" if score.is_rate else ""
        is_beyond = (rows[score.name] < low) | (rows[score.name] > high)
        _refuse_first(rows, is_beyond, f"has a {score} outside {low:g} to {high:g}{advice}")
    return rows[[*_KEYS, *scores.names]]


def _with_labels(rows: pd.DataFrame, entry: OutsideEntry) -> pd.DataFrame:
    """Seeds and tasks may be left out of a method whose one number is a mean over them."""
    folded = rows["method"].str.casefold()
    _refuse_first(rows, folded == "", "names no method")
    for key in ("method", "seed", "task"):
        is_one_of_several = key == "method" or rows.groupby(folded)[key].transform("nunique") > 1
        is_a_sum = rows[key].str.fullmatch(_SUMS) & is_one_of_several
        _refuse_first(rows, is_a_sum, "sums up other lines. Delete it")
    steps = whole_numbers(rows["step"].replace("", str(entry.step)))
    _refuse_first(rows, [each is None for each in steps], "has a step that is no whole number")
    rows = rows.assign(
        method=rows.groupby(folded)["method"].transform("first") + OUTSIDE, step=steps
    )
    for key in ("seed", "task", "task_class"):
        numbers = whole_numbers(rows[key])
        rows[key] = [
            k.casefold() if n is None else str(n) for k, n in zip(rows[key], numbers, strict=True)
        ]
        is_given = (rows[key] != "").groupby(rows["method"]).transform("any")
        _refuse_first(
            rows, is_given & (rows[key] == ""), f"has no {key}, as its method's others do"
        )
    _refuse_first(
        rows, rows.duplicated(_KEYS), "repeats the method, seed, task and step of another"
    )
    return rows.assign(seed=pd.factorize(rows["seed"], sort=True)[0])


def _with_tasks(
    rows: pd.DataFrame, entry: OutsideEntry, run: PlannedRun, ours: PlannedAnalysis
) -> pd.DataFrame:
    """Numbers alone do not show that tasks are the study's own, so the entry must say so."""
    each_seed = rows.groupby(["method", "seed", "step"])["task"]
    if entry.same_tasks:
        wanted = set(map(str, range(len(ours.task_classes))))
        cause = f"is of a seed that does not have just the study's tasks, 0 to {len(wanted) - 1}"
        _refuse_first(
            rows, each_seed.transform(lambda own: sorted(own) != sorted(wanted)).astype(bool), cause
        )
        tasks = rows["task"].astype(int)
        return rows.assign(
            task=tasks, task_class=[ours.task_classes[k] for k in tasks], same_tasks=True
        )
    classes = {name.removesuffix("-v3") for name in ours.task_classes}
    others = {name.removesuffix("-v3") for name in run.classes} - classes
    for key in ("task", "task_class"):
        is_other = rows[key].str.replace(r"-v\d$", "", regex=True).isin(others)
        _refuse_first(
            rows, is_other, f"is of a class that the study's {entry.split} tasks do not have"
        )
    named = rows["task"].str.replace(r"-v\d$", "", regex=True).where(lambda own: own.isin(classes))
    # A class is no sample. Its rows are averaged, so that only the seeds give an interval.
    covered = named.groupby([rows["method"], rows["seed"], rows["step"]]).transform("nunique")
    is_short = (covered > 0) & (covered != each_seed.transform("size").clip(lower=len(classes)))
    _refuse_first(
        rows,
        is_short,
        f"is of a seed that does not have just the classes {', '.join(sorted(classes))}",
    )
    tasks = pd.factorize(rows["task"].mask(covered > 0, ""), sort=True)[0]
    return rows.assign(
        task=tasks, task_class=rows["task_class"].replace("", "any"), same_tasks=False
    )
