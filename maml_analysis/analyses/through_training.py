"""Each checkpoint against the first and the one before it, with its gain from adapting."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Literal

from maml_analysis import figures, instruments, report
from maml_analysis.analyses.analysis import Analysis, Drawing, Record, Work, adapted_and_scored
from maml_analysis.config.analyses import LayerSettings, Measures
from maml_analysis.measures.catalogue import chosen_measures

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from maml_analysis.figures import Canvas
    from maml_analysis.instruments.analysed_run import AnalysedRun, Row, Tables
    from maml_analysis.learning.sampling import TaskGroup
    from maml_analysis.measures.representation import Representation
    from maml_analysis.report import Evidence
    from maml_analysis.workers.pool import Workers


class ThroughTrainingSettings(LayerSettings):
    """How representations and the gain of adapting change over the checkpoints."""

    measures: Measures = ("cka_linear", "relative_change")
    """Any of docs/measures.md."""
    states: Literal["shared", "own"] = "shared"
    """Probe on those of random actions, the same for all runs; or on the last checkpoint's own."""


def plan(analysed: AnalysedRun[ThroughTrainingSettings]) -> Work:
    settings, tasks = analysed.settings, len(analysed.draw_tasks())
    instruments.chosen_layers(analysed)
    chosen_measures(settings.measures, settings.n_states)
    each = len(_iterations(analysed)) * (analysed.episodes_to_adapt + 2 * settings.eval_episodes)
    return Work(tasks, tasks * (settings.eval_episodes + each), checkpoints=_iterations(analysed))


def _iterations(analysed: AnalysedRun[ThroughTrainingSettings]) -> list[int]:
    return [saved for saved in analysed.checkpoints if saved <= analysed.checkpoint]


def compute(analysed: AnalysedRun[ThroughTrainingSettings], workers: Workers) -> Tables:
    job = partial(_job, iterations=_iterations(analysed))
    similarity, gains = zip(
        *analysed.for_each_group(job, analysed.draw_tasks(), workers), strict=True
    )
    tables = {
        "through_training": analysed.table(similarity),
        "training_gain": analysed.table(gains),
    }
    # Here a row's checkpoint is the one it measures.
    return {name: table.assign(checkpoint=table["iteration"]) for name, table in tables.items()}


def _job(
    analysed: AnalysedRun[ThroughTrainingSettings], group: TaskGroup, iterations: list[int]
) -> tuple[list[Row], list[Row]]:
    policy, measures = analysed.policy, chosen_measures(analysed.settings.measures)
    actor = group.start(analysed.params) if analysed.settings.states == "own" else None
    inputs, first = analysed.probe_inputs(group, actor), analysed.declared.first
    probes = list(instruments.probe_states(analysed, group, inputs))
    similarity: list[Row] = []
    gains: list[Row] = []
    references: dict[str, list[dict[str, Representation]]] = {}
    for iteration in iterations:
        start = group.start(analysed.params_at(iteration))
        before, after = (analysed.scores(group, p) for p in (start, analysed.adapted(group, start)))
        scores = {f"pre_{first.name}": before[first.name], f"post_{first.name}": after[first.name]}
        scores |= analysed.declared.gains(before, after)
        gains += instruments.task_rows(group, scores, iteration=iteration)
        now = [states.layers(policy, start, task) for task, states in enumerate(probes)]
        references.setdefault("initial", now)
        for against, then in references.items():
            similarity += [
                labels | {"layer": name} | row
                for task, labels in enumerate(
                    instruments.task_rows(group, {}, iteration=iteration, against=against)
                )
                for name in instruments.chosen_layers(analysed)
                for row in instruments.measured(measures, then[task][name], now[task][name])
            ]
        references["previous"] = now
    return similarity, gains


def _draw_layers(table: pd.DataFrame, canvas: Canvas) -> Figure:
    rows = table[table["against"] == "initial"]
    return figures.layer_curves(rows, canvas, "iteration", "training iteration")


def _draw_gain(table: pd.DataFrame, canvas: Canvas) -> Figure:
    return figures.by_method(
        table, canvas, "iteration", "training iteration", *figures.gain_labels(canvas)
    )


def _lines(evidence: Evidence) -> Iterator[str]:
    tables, gain = evidence.tables, evidence.scores.gain(evidence.scores.main)
    table = tables["through_training"].query("against == 'initial'")
    last = table[table["iteration"] == table["iteration"].max()]
    yield from report.by_measure(evidence, last, "last against first")
    gains = list(report.spelled_by(evidence, tables["training_gain"], "iteration", gain).values())
    yield f"The gain of adapting, in {evidence.scores.main}, went from {gains[0]} to {gains[-1]}."


def _procedure(record: Record) -> str:
    if record.get("shots"):
        return adapted_and_scored(record)
    actor = "random actions" if record["states"] == "shared" else "each run's last policy"
    return f"{adapted_and_scored(record)} Layers were compared on states of {actor}."


ANALYSIS = Analysis(
    settings=ThroughTrainingSettings,
    tables=("through_training", "training_gain"),
    plan=plan,
    compute=compute,
    lines=_lines,
    procedure=_procedure,
    figures={
        "through_training": Drawing(
            "through_training", _draw_layers, "Each layer against its untrained self."
        ),
        "training_gain": Drawing(
            "training_gain", _draw_gain, "The gain of adapting across checkpoints."
        ),
    },
)
