"""Which measure to trust: how well each one's change ranks the change in behaviour."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field

from maml_analysis import figures, instruments, report, statistics
from maml_analysis.analyses.analysis import (
    Analysis,
    Drawing,
    Question,
    Record,
    Tabulation,
    Work,
    episodes,
)
from maml_analysis.config.analyses import LayerSettings, Measures
from maml_analysis.config.base import Count, Positive, Several
from maml_analysis.errors import InputError
from maml_analysis.measures.catalogue import chosen_measures

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from maml_analysis.figures import Canvas
    from maml_analysis.instruments.analysed_run import AnalysedRun, Row, Tables
    from maml_analysis.learning.sampling import TaskGroup
    from maml_analysis.report import Answer, Namer, Summary
    from maml_analysis.workers.pool import Workers


class GroundingSettings(LayerSettings):
    """How well each measure's change ranks the change in behaviour, over checkpoints and steps."""

    n_tasks: Count | None = None
    """Tasks, spread evenly over the classes; by default 10."""
    n_states: Count = 200
    """States in a probe set, at most."""
    n_checkpoints: Count = 4
    """Checkpoints to use, spread evenly up to the last."""
    scales: Annotated[Several[Positive], Field(min_length=1)] = (0.25, 0.5, 1.0, 2.0)
    """What the one inner step is multiplied by."""
    measures: Measures = (
        *("cca", "svcca", "pwcca", "cka_linear", "cka_rbf", "procrustes", "rsa"),
        *("distance_correlation", "knn_overlap", "relative_change"),
    )
    """Any similarity or distance of docs/measures.md."""


_BEHAVIOURS = {"kl": "KL of the actions", "return_change": "change in return"}
_SAME_SIZE = {False: "all step sizes", True: "one step size"}


def _iterations(analysed: AnalysedRun[GroundingSettings]) -> list[int]:
    saved = [each for each in analysed.checkpoints if each <= analysed.checkpoint]
    places = np.linspace(len(saved) - 1, 0, analysed.settings.n_checkpoints, endpoint=False)
    return sorted({saved[round(place)] for place in places})


def plan(analysed: AnalysedRun[GroundingSettings]) -> Work:
    settings, tasks = analysed.settings, len(analysed.draw_tasks(10))
    instruments.chosen_layers(analysed)
    for measure in chosen_measures(settings.measures, settings.n_states):
        if measure.kind == "statistic":
            raise InputError(f"{measure.name} is no similarity or distance, and so ranks no change")
    settings.warn_if_given(["adapt_steps", "step_scale", "halve_rate"], "grounding: see --scales")
    each = analysed.episodes_per_step + (len(settings.scales) + 1) * settings.eval_episodes
    return Work(tasks, tasks * len(_iterations(analysed)) * each, checkpoints=_iterations(analysed))


def compute(analysed: AnalysedRun[GroundingSettings], workers: Workers) -> Tables:
    table = analysed.table(analysed.for_each_group(_job, analysed.draw_tasks(10), workers))
    return {"grounding": table.assign(checkpoint=table["iteration"])}


def _job(analysed: AnalysedRun[GroundingSettings], group: TaskGroup) -> list[Row]:
    """One row for each step, with a column for each measure: how much its layers changed."""
    policy, settings, rows = analysed.policy, analysed.settings, []
    measures = chosen_measures(settings.measures)
    layers = instruments.chosen_layers(analysed)
    for iteration in _iterations(analysed):
        start = group.start(analysed.params_at(iteration))
        batch, before = analysed.explore(group, start, 0), analysed.score(group, start)
        steps = {k: analysed.method.adapt(start, batch, step_scale=k) for k in settings.scales}
        gains = {
            k: analysed.score(group, p).mean_return() - before.mean_return()
            for k, p in steps.items()
        }
        for task, rng in enumerate(group.generators("states")):
            states = instruments.ProbeStates.draw(
                instruments.visited(task, before), settings.n_states, rng
            )
            old, labels = states.layers(policy, start, task), instruments.task_rows(group, {})[task]
            for scale, params in steps.items():
                new = states.layers(policy, params, task)
                outputs = (states.outputs(policy, each, task).double() for each in (start, params))
                kl = policy.distribution.kl(*outputs).mean().item()
                step = {
                    "iteration": iteration,
                    "scale": scale,
                    "kl": kl,
                    "return_change": abs(gains[scale][task]),
                }
                for layer in layers:
                    values = {f"change_{m.name}": m(old[layer], new[layer]) for m in measures}
                    changes = {
                        k: 1 - v if v.kind == "similarity" else float(v) for k, v in values.items()
                    }
                    rows.append(labels | step | {"layer": layer} | changes)
    return rows


def correlations(table: pd.DataFrame) -> pd.DataFrame:
    """Spearman's, for each seed and task, over checkpoints and step sizes; and at one step size.

    A step's change is the mean over its layers.
    """
    import pandas as pd

    changes = [name for name in table if name.startswith("change_")]
    task, columns = ["method", "seed", "task", "task_class"], [*changes, *_BEHAVIOURS]
    steps = table.groupby([*task, "iteration", "scale"], sort=False)[columns].mean()
    parts = []
    for is_same_size, words in _SAME_SIZE.items():
        groups = steps.groupby([*task, "scale"] if is_same_size else task, sort=False)
        found = groups.corr("spearman", min_periods=3)[list(_BEHAVIOURS)]
        found = found.rename_axis(index=[*found.index.names[:-1], "measure"]).reset_index()
        long = found[found["measure"].isin(changes)].melt(
            [*task, "measure"], list(_BEHAVIOURS), "behaviour", "rank_correlation"
        )
        parts.append(long.assign(over=words, measure=long["measure"].str.removeprefix("change_")))
    return pd.concat(parts, ignore_index=True).dropna(subset="rank_correlation")


def _draw(table: pd.DataFrame, canvas: Canvas) -> Figure | None:
    if (found := correlations(table)).empty:
        return None
    order = list(statistics.ranked(found, "measure", "rank_correlation"))
    behaviours = statistics.by(found, "behaviour")
    panels = canvas.panels(len(behaviours), 2, 2.4, sharey=True)
    for panel, (behaviour, rows) in zip(panels, behaviours.items(), strict=True):
        is_same_size = rows["over"] == _SAME_SIZE[True]
        figures.dots(panel, canvas, rows, "measure", "rank_correlation", is_same_size, order)
        figures.zero_line(panel)
        panel.set_title(f"with the {_BEHAVIOURS[behaviour]}")
    figures.key(panel, "at one step size", marker="o", markerfacecolor="white")
    canvas.label_edges(y="rank correlation")
    return canvas.finish(
        statistics.estimates(found, ["method"], "rank_correlation"), seeds_shown=True
    )


def _lines(tables: Tables) -> Iterator[str]:
    found = correlations(tables["grounding"])
    if found.empty:
        yield "There are too few different steps to rank: use more checkpoints or --scales."
    for (behaviour, over), rows in found.groupby(["behaviour", "over"], sort=False):
        yield f"Rank correlation with the {_BEHAVIOURS[behaviour]}, at {over}:"
        spelt = report.spelled_by(rows, "measure", "rank_correlation")
        yield from (
            f"  {k}: {spelt[k]}" for k in statistics.ranked(rows, "measure", "rank_correlation")
        )


def _summarise(table: pd.DataFrame) -> Summary | None:
    if (found := correlations(table)).empty:
        return None
    keys = ["method", "over", "measure", "behaviour"]
    numbers = statistics.estimates(found, keys, "rank_correlation")
    return report.laid_out(
        "Rank correlation of each measure's change with behaviour.", numbers, keys
    )


def _which_measure(tables: Tables, name: Namer) -> Answer | None:
    found = correlations(tables["grounding"]).query("behaviour == 'kl'")
    # A larger step moves everything, so ranking steps of one size is the real test.
    found = found[
        found["over"] == max(found["over"], default="", key=list(_SAME_SIZE.values()).index)
    ]

    def answer(rows: pd.DataFrame) -> Answer:
        measures = statistics.ranked(rows, "measure", "rank_correlation")
        spelt = {
            k: f"{name(k)}, at {report.effect(v, 'rank_correlation')}" for k, v in measures.items()
        }
        best = list(measures)[:2]
        text = f"at {rows['over'].iloc[0]}, the KL of the actions is ranked best by "
        text += ", and then ".join(spelt[k] for k in best)
        return report.Answer(
            text
            + (f"; against {spelt['cka_linear']}." if "cka_linear" in spelt.keys() - best else ".")
        )

    return report.each_method(found, name, answer) if len(found) else None


def _procedure(record: Record) -> str:
    scales = ", ".join(f"{scale:g}" for scale in record["scales"])
    return (
        f"and earlier ones, with one inner step scaled by {scales}, and scored {episodes(record)}"
    )


ANALYSIS = Analysis(
    settings=GroundingSettings,
    tables=("grounding",),
    plan=plan,
    compute=compute,
    lines=_lines,
    figures={"grounding": Drawing("grounding", _draw, "How well each measure ranks behaviour.")},
    summaries={"grounding": Tabulation("grounding", _summarise)},
    questions=[Question("Which measure tracks behaviour?", "grounding", _which_measure)],
    procedure=_procedure,
)
