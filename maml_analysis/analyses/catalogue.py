"""The analyses. Each is the `ANALYSIS` of the module of its name, which loads when it is needed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, TypeVar

from maml_analysis.analyses.analysis import Analysis, Drawing, Tabulation
from maml_analysis.errors import unknown_name
from maml_analysis.scores import Scores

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
_Shown = TypeVar("_Shown", Drawing, Tabulation)


def analysis_named(name: str) -> Analysis:
    if name not in ANALYSES:
        raise unknown_name("analysis", name, ANALYSES)
    found: Analysis = import_module(f"{__package__}.{name}").ANALYSIS
    return found


def all_figures(*scores: Scores) -> dict[str, Drawing]:
    """By name, in the report's order, for families with these scores."""
    from maml_analysis.analyses import render, training

    own = [training.FIGURES, *(analysis_named(name).figures for name in ANALYSES), render.FIGURES]
    return dict(_spelt_out(own, scores))


def all_summaries(*scores: Scores) -> dict[str, Tabulation]:
    from maml_analysis.analyses import training

    own = [training.SUMMARIES, *(analysis_named(name).summaries for name in ANALYSES)]
    return dict(_spelt_out(own, scores))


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
    for analysis in map(analysis_named, ANALYSES):
        if analysis.prepare and evidence.tables.keys() & set(analysis.tables):
            evidence = replace(evidence, tables={**evidence.tables, **analysis.prepare(evidence)})
    return evidence


def shown_with(table: str) -> Sequence[str]:
    """The tables that must be read to show this one."""
    every = (each.tables for each in map(analysis_named, ANALYSES) if each.prepare)
    return next((tables for tables in every if table in tables), [table])
