"""Learning tasks in sequence, and what that forgets."""

from __future__ import annotations

from typing import TYPE_CHECKING

from maml_analysis.analyses.analysis import (
    Analysis,
    Need,
    Record,
    Work,
    adapted_and_scored,
    episodes,
)
from maml_analysis.analyses.continual import (
    figures,
    findings,
    pooled,
    summaries,
    switching,
    validation,
)
from maml_analysis.sequences.settings import REVISION, ContinualSettings

if TYPE_CHECKING:
    from maml_analysis.instruments.analysed_run import AnalysedRun, Tables
    from maml_analysis.workers.pool import Workers


# The learner needs PyTorch, which `--help` should not wait for.
def plan(analysed: AnalysedRun[ContinualSettings]) -> Work:
    from maml_analysis.analyses.continual import tables

    return tables.plan(analysed)


def compute(analysed: AnalysedRun[ContinualSettings], workers: Workers) -> Tables:
    from maml_analysis.analyses.continual import tables

    return tables.compute(analysed, workers)


def _needs(settings: ContinualSettings) -> list[Need]:
    if settings.learner == "ppo":
        return ["a gradient", "episodes"]
    return ["a gradient"] if settings.remedy != "none" or settings.heads == "per-task" else []


def _procedure(record: Record) -> str:
    how = adapted_and_scored(record)
    if record.get("learner") == "ppo":
        settings = ", ".join(f"{key} {value:g}" for key, value in record["ppo_settings"].items())
        steps = f"{record['steps_per_task']:,} steps of PPO on each task ({settings})"
        how = f"with {steps}, and scored {episodes(record)}"
    sentences = [how]
    if record.get("goals"):
        sentences.append(
            f"The classes were met {record['goals']} times, with other goals each time."
        )
    if record.get("heads") == "per-task":
        sentences.append("Each task had its own head.")
    if record.get("reveal_task"):
        sentences.append("The goal was shown.")
    if record["remedy"] != "none":
        sentences.append(f"The remedy was {record['remedy']}, with strength {record['penalty']:g}.")
    return " ".join(sentences)


ANALYSIS = Analysis(
    settings=ContinualSettings,
    tables=tuple(dict.fromkeys(figure.table for figure in figures.FIGURES.values())),
    plan=plan,
    compute=compute,
    lines=summaries.lines,
    figures=figures.FIGURES,
    summaries=summaries.SUMMARIES | switching.SUMMARIES,
    prepare=pooled.prepare,
    questions=findings.QUESTIONS,
    procedure=_procedure,
    tuning=validation.TUNING,
    needs=_needs,
    revision=REVISION,
)
