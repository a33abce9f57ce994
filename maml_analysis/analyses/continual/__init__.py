"""Adapting to tasks in sequence, and what that forgets."""

from __future__ import annotations

from typing import TYPE_CHECKING

from maml_analysis.analyses.analysis import Analysis, Record, Work, adapted_and_scored
from maml_analysis.analyses.continual import presentation
from maml_analysis.analyses.continual.settings import ContinualSettings

if TYPE_CHECKING:
    from maml_analysis.instruments.subject import Subject, Tables
    from maml_analysis.workers import Workers


# The learner needs PyTorch, which `--help` should not wait for.
def plan(subject: Subject[ContinualSettings]) -> Work:
    from maml_analysis.analyses.continual import tables

    return tables.plan(subject)


def compute(subject: Subject[ContinualSettings], workers: Workers) -> Tables:
    from maml_analysis.analyses.continual import tables

    return tables.compute(subject, workers)


def _procedure(record: Record) -> str:
    remedy = f" The remedy was {record['remedy']}, with weight {record['penalty']:g}."
    return adapted_and_scored(record) + ("" if record["remedy"] == "none" else remedy)


ANALYSIS = Analysis(
    settings=ContinualSettings,
    tables=tuple(dict.fromkeys(figure.table for figure in presentation.FIGURES.values())),
    plan=plan,
    compute=compute,
    lines=presentation.lines,
    figures=presentation.FIGURES,
    summaries=presentation.SUMMARIES,
    procedure=_procedure,
)
