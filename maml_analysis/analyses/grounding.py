"""Which measure to trust: how well each one's change ranks the change in behaviour."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import product
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field

from maml_analysis import figures, instruments, report, statistics
from maml_analysis.analyses.analysis import (
    SEARCHING,
    Analysis,
    Drawing,
    Question,
    Record,
    Tabulation,
    Work,
    episodes,
    is_search,
)
from maml_analysis.config.analyses import LayerSettings, Measures
from maml_analysis.config.base import Count, Positive, Several
from maml_analysis.errors import InputError
from maml_analysis.measures.catalogue import chosen_measures
from maml_analysis.scores import improvement

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from maml_analysis.figures import Canvas
    from maml_analysis.instruments.analysed_run import AnalysedRun, Row, Tables
    from maml_analysis.learning.sampling import TaskGroup
    from maml_analysis.report import Answer, Claim, Evidence, Summary
    from maml_analysis.scores import Scores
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
    scales = len(settings.scales)
    each = analysed.episodes_for_scales(scales) + (scales + 2) * settings.eval_episodes
    return Work(tasks, tasks * len(_iterations(analysed)) * each, checkpoints=_iterations(analysed))


def compute(analysed: AnalysedRun[GroundingSettings], workers: Workers) -> Tables:
    table = analysed.table(analysed.for_each_group(_job, analysed.draw_tasks(10), workers))
    return {"grounding": table.assign(checkpoint=table["iteration"])}


def _job(analysed: AnalysedRun[GroundingSettings], group: TaskGroup) -> list[Row]:
    """One row for each step, with a column for each measure: how much its layers changed."""
    policy, settings, rows = analysed.policy, analysed.settings, []
    measures = chosen_measures(settings.measures)
    layers, score = instruments.chosen_layers(analysed), analysed.declared.first
    for iteration in _iterations(analysed):
        start = group.start(analysed.params_at(iteration))
        step_at, before = analysed.first_step(group, start), analysed.scores(group, start)
        steps = {k: step_at(k) for k in settings.scales}
        gains = {k: improvement(score, before, analysed.scores(group, p)) for k, p in steps.items()}
        inputs = analysed.probe_inputs(group, start)
        for task, states in enumerate(instruments.probe_states(analysed, group, inputs)):
            old, labels = states.layers(policy, start, task), instruments.task_rows(group, {})[task]
            for scale, params in steps.items():
                new = states.layers(policy, params, task)
                outputs = (states.outputs(policy, each, task).double() for each in (start, params))
                kl = policy.distribution.kl(*outputs).mean().item()
                step = {
                    "iteration": iteration,
                    "scale": scale,
                    "kl": kl,
                    f"{score.name}_change": abs(gains[scale][task]),
                }
                for layer in layers:
                    values = {f"change_{m.name}": m(old[layer], new[layer]) for m in measures}
                    changes = {
                        k: 1 - v if v.kind == "similarity" else float(v) for k, v in values.items()
                    }
                    rows.append(labels | step | {"layer": layer} | changes)
    return rows


def _behaviours(scores: Scores) -> dict[str, str]:
    return {"kl": "KL of the actions", f"{scores.first.name}_change": f"change in {scores.first}"}


def correlations(table: pd.DataFrame, behaviours: Iterable[str]) -> pd.DataFrame:
    """Spearman's, for each seed and task, over checkpoints and step sizes; and at one step size.

    A step's change is the mean over its layers.
    """
    import pandas as pd

    changes = {name: name.removeprefix("change_") for name in table if name.startswith("change_")}
    task, parts = ["method", "seed", "task", "task_class"], []
    steps = table.groupby([*task, "iteration", "scale"], sort=False)[[*changes, *behaviours]].mean()
    for (is_same_size, words), behaviour in product(_SAME_SIZE.items(), behaviours):
        within = [*task, "scale"] if is_same_size else task
        found = statistics.rank_correlations(steps, within, list(changes), behaviour)
        long = (
            found.rename(columns=changes)
            .reset_index(task)
            .melt(task, None, "measure", "rank_correlation")
        )
        parts.append(long.assign(behaviour=behaviour, over=words))
    return pd.concat(parts, ignore_index=True).dropna(subset="rank_correlation")


def _draw(table: pd.DataFrame, canvas: Canvas) -> Figure | None:
    labels = _behaviours(canvas.scores)
    if (found := correlations(table, labels)).empty:
        return None
    order = statistics.best_first(found, "measure", "rank_correlation")
    behaviours = statistics.by(found, "behaviour")
    panels = canvas.panels(len(behaviours), 2, 2.4, sharey=True)
    for panel, (behaviour, rows) in zip(panels, behaviours.items(), strict=True):
        is_same_size = rows["over"] == _SAME_SIZE[True]
        figures.dots(panel, canvas, rows, "measure", "rank_correlation", is_same_size, order)
        figures.zero_line(panel)
        panel.set_title(f"with the {labels[behaviour]}")
    figures.key(panel, "at one step size", marker="o", markerfacecolor="white")
    canvas.label_edges(y="rank correlation")
    return canvas.finish(
        statistics.estimates(found, ["method"], "rank_correlation"), seeds_shown=True
    )


def _lines(evidence: Evidence) -> Iterator[str]:
    labels = _behaviours(evidence.scores)
    found = correlations(evidence.tables["grounding"], labels)
    if found.empty:
        yield "There are too few different steps to rank: use more checkpoints or --scales."
    for (behaviour, over), rows in found.groupby(["behaviour", "over"], sort=False):
        yield f"Rank correlation with the {labels[behaviour]}, at {over}:"
        spelt = report.spelled_by(evidence, rows, "measure", "rank_correlation")
        order = statistics.best_first(rows, "measure", "rank_correlation")
        yield from (f"  {measure}: {spelt[measure]}" for measure in order)


def _summarise(table: pd.DataFrame, evidence: Evidence) -> Summary:
    found, keys = (
        correlations(table, _behaviours(evidence.scores)),
        ["method", "over", "measure", "behaviour"],
    )
    caption = "Rank correlation of each measure's change with behaviour."
    return report.mean_table(caption, evidence, found, keys, "rank_correlation")


def _which_measure(evidence: Evidence) -> Answer | None:
    if (found := correlations(evidence.tables["grounding"], ["kl"])).empty:
        return None
    # A larger step moves everything, so ranking steps of one size is the real test.
    over, name = found["over"].iloc[-1], evidence.name
    fields = evidence.by_method(
        statistics.rows_where(found, over=over), "measure", "rank_correlation"
    )
    means = {
        (m, k): statistics.mean(v)
        for m, own in fields.items()
        for k, v in statistics.ranked(own).items()
    }
    above, contests = statistics.is_above_zero(means), statistics.beats_every_rival(fields)
    details = {(m, f"rank correlation of {name(k)}"): each for (m, k), each in means.items()}
    verdicts: dict[str, str | None] = dict.fromkeys(fields)
    claims: set[Claim] = set()
    for method, contest in contests.items():
        tracking = [k for k in (contest.leader, *contest.leads) if (method, k) in above]
        claims |= {"not zero"} if tracking else set()
        if contest.is_won and contest.leader in tracking:
            verdicts[method] = f"the {name(contest.leader)} tracks it best"
            claims.add("a lead")
        elif len(tracking) > 2:
            verdicts[method] = f"{len(tracking)} of the {len(fields[method])} measures track it"
        elif tracking:
            verb = "track" if tracking[1:] else "tracks"
            verdicts[method] = f"the {figures.in_words(map(name, tracking))} {verb} it"
    method = [*(k for k in fields if verdicts[k]), *fields][0]
    shown = dict.fromkeys([contests[method].leader, *fields[method].keys() & {"cka_linear"}])
    numbers = figures.in_words(f"{report.said(means[method, k])} for {name(k)}" for k in shown)
    what = f"at {over}, the rank correlation with the KL of the actions"
    text = f"For {name(method)} {what} is {numbers}."
    return report.Answer(
        report.verdict_by_method(evidence, verdicts, details), [text], claims, details, verdicts
    )


def _procedure(record: Record) -> str:
    scales = ", ".join(f"{scale:g}" for scale in record["scales"])
    kind, search = ("hill-climbing", f" {SEARCHING}") if is_search(record) else ("inner", "")
    step = f"one {kind} step scaled by {scales}"
    return f"and earlier ones, with {step}, and scored {episodes(record)}{search}"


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
    needs=lambda settings: ["a gradient", "a distribution of actions"],
)
