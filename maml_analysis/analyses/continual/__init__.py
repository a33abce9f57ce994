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
    transfer,
    validation,
)
from maml_analysis.sequences.settings import REVISION, ContinualSettings

if TYPE_CHECKING:
    from maml_analysis.instruments.analysed_run import AnalysedRun, Tables
    from maml_analysis.workers.pool import Workers

_HEAD_STARTS = {
    "previous": "It began as a copy of the last task's.",
    "best": "It was the winner of a race, within the task's steps, between a new head and the "
    "earlier one that did best at once.",
}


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
    is_of_weights = settings.heads == "per-task" or settings.transfer_layers
    return ["a gradient"] if settings.remedy != "none" or is_of_weights else []


def _procedure(record: Record) -> str:
    how = adapted_and_scored(record)
    if record.get("learner") == "ppo":
        settings = ", ".join(f"{key} {value:g}" for key, value in record["ppo_settings"].items())
        steps = f"{record['steps_per_task']:,} steps of PPO on each task ({settings})"
        how = f"with {steps}, and scored {episodes(record)}"
    sentences = [how]
    if record.get("ppo_settings", {}).get("noise_correlation"):
        sentences.append("With the noise's correlation r, the entropy bonus grew by (1+r²)/(1-r²).")
    if record.get("sparse"):
        sentences.append("A task was scored only at the start, when just learned, and at the end.")
    if record.get("goals"):
        sentences.append(
            f"The classes were met {record['goals']} times, with other goals each time."
        )
    if record.get("heads") == "per-task":
        sentences.append("Each task had its own head.")
    if start := record.get("head_start"):
        sentences.append(_HEAD_STARTS[start])
    if record.get("reveal_task"):
        sentences.append("The goal was shown.")
    if record["remedy"] != "none":
        sentences.append(f"The remedy was {record['remedy']}, with strength {record['penalty']:g}.")
    return " ".join(sentences)


_FIGURES = figures.FIGURES | transfer.FIGURES
ANALYSIS = Analysis(
    settings=ContinualSettings,
    tables=(*dict.fromkeys(figure.table for figure in _FIGURES.values()), "continual_heads"),
    plan=plan,
    compute=compute,
    lines=summaries.lines,
    figures=_FIGURES,
    summaries=summaries.SUMMARIES | switching.SUMMARIES | transfer.SUMMARIES,
    prepare=pooled.prepare,
    questions=(*findings.QUESTIONS, *transfer.QUESTIONS),
    procedure=_procedure,
    tuning=validation.TUNING,
    needs=_needs,
    revision=REVISION,
)
