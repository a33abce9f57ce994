"""The one door to an analysis, built in or the user's, and to what is shown of stored tables.

A built-in one is the `ANALYSIS` of the module of its name, which loads when it is needed.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from typing import TYPE_CHECKING, TypeVar

from maml_analysis.analyses.analysis import Analysis, Drawing, Record, Tabulation
from maml_analysis.analyses.over_training import set_apart
from maml_analysis.errors import InputError, unknown_name
from maml_analysis.scores import BY_SUCCESS, Scores
from maml_analysis.user_code.reference import Reference, short_name

if TYPE_CHECKING:
    from maml_analysis.report import Evidence

ANALYSES = (
    "adaptation",
    "rep_change",
    "attribution",
    "through_training",
    "between_runs",
    "probe",
    "grounding",
    "continual",
)
UNCOMPARED = "uncompared_"
"""Before the name of a table whose rows cannot stand side by side. They are kept, and not drawn."""
_OTHER_TABLES = ("metrics", "render", "tuning", "outside")
_Shown = TypeVar("_Shown", Drawing, Tabulation)


def analysis_named(name: str) -> Analysis:
    """`name` is one of `ANALYSES`, or a `Reference` to a function of (run, tasks)."""
    if isinstance(name, Reference):
        from maml_analysis.analyses import own

        if not callable(function := name.code.load()):
            raise InputError(f"the analysis {name} must be a function of (run, tasks)")
        return own.analysis(plain_name(name), own.question_of(function), function)
    if name not in ANALYSES:
        error = unknown_name("analysis", name, ANALYSES)
        raise InputError(f"{error} Name your own as file.py:function.")
    found: Analysis = import_module(f"{__package__}.{name}").ANALYSIS
    return found


def plain_name(name: str) -> str:
    """That of its record and its first table."""
    return short_name(name).partition("(")[0]


def check_name(name: str, scores: Scores) -> None:
    """The files of a user's analysis must not take the place of any of ours."""
    if not isinstance(name, Reference):
        return
    taken = {*_our_tables(), *ANALYSES, "all", "training", "series"}
    taken |= {*all_figures(scores, BY_SUCCESS), *all_summaries(scores, BY_SUCCESS)}
    ours = rf"{UNCOMPARED}.*|.*_(train|validation|over_training|iter\d+)|{'|'.join(taken)}"
    if not (plain := plain_name(name)).isidentifier() or len(plain) > 60:
        raise InputError(f"the analysis {name} needs a name, of up to 60 letters: define it by def")
    if re.fullmatch(ours, plain, re.IGNORECASE):
        raise InputError(f"an analysis cannot be named {plain}, as files of ours are. Rename it")


@cache
def _our_tables() -> frozenset[str]:
    own = (each.tables + each.shown_tables for each in map(analysis_named, ANALYSES))
    return frozenset(_OTHER_TABLES).union(*own)


def analyses_behind(
    tables: Iterable[str] = (), records: Iterable[Record] = ()
) -> dict[str, Analysis]:
    """By name: the built-in ones, and the user's that made any of these tables or records."""
    from maml_analysis.analyses import own

    questions = {k: "" for k in tables if k not in _our_tables() and not k.startswith(UNCOMPARED)}
    questions |= {each["analysis"]: each["question"] for each in records if "question" in each}
    found = {name: analysis_named(name) for name in ANALYSES}
    return found | {name: own.analysis(name, question) for name, question in questions.items()}


def all_figures(*scores: Scores, tables: Iterable[str] = ()) -> dict[str, Drawing]:
    """By name, in the report's order, for families with these scores."""
    from maml_analysis.analyses import render, training, tuning

    own = [each.figures for each in analyses_behind(tables).values()]
    return dict(_spelt_out([training.FIGURES, *own, tuning.FIGURES, render.FIGURES], scores))


def all_summaries(*scores: Scores, tables: Iterable[str] = ()) -> dict[str, Tabulation]:
    from maml_analysis.analyses import training, tuning

    own = [each.summaries for each in analyses_behind(tables).values()]
    return dict(_spelt_out([training.SUMMARIES, *own, tuning.SUMMARIES], scores))


def _spelt_out(
    groups: Iterable[Mapping[str, _Shown]], declared: Iterable[Scores]
) -> Iterator[tuple[str, _Shown]]:
    for name, each in (pair for group in groups for pair in group.items()):
        if "{" not in name:
            yield name, each
            continue
        for scores, score in ((own, score) for own in declared for score in own):
            own = each._replace(make=partial(each.make, score=score))
            yield name.format(score=score.name, prefix=scores.prefix(score)), own


def prepared(evidence: Evidence) -> Evidence:
    """With its tables as each analysis wants them shown."""
    from maml_analysis.config.analyses import OverTrainingSettings

    for name, analysis in analyses_behind(evidence.tables).items():
        if analysis.prepare and evidence.tables.keys() & set(analysis.tables):
            evidence = replace(evidence, tables={**evidence.tables, **analysis.prepare(evidence)})
        if issubclass(analysis.settings, OverTrainingSettings):
            evidence = set_apart(evidence, name, [*analysis.tables, *analysis.shown_tables])
    return evidence


def shown_with(table: str) -> Sequence[str]:
    """The tables that must be read to show this one."""
    every = (each.tables for each in map(analysis_named, ANALYSES))
    return [*next((tables for tables in every if table in tables), [table]), "outside", "tuning"]
