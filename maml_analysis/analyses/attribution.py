"""The causal test: which layers' updates earn the gain, and what freezing them costs."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from maml_analysis import instruments, report
from maml_analysis.analyses.analysis import (
    Analysis,
    Drawing,
    Tabulation,
    Work,
)
from maml_analysis.config.analyses import AnalysisSettings
from maml_analysis.errors import InputError
from maml_analysis.measures.shapley import coalitions, shapley_values

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from maml_analysis.instruments.subject import Row, Subject, Tables
    from maml_analysis.learning.parameters import Params
    from maml_analysis.learning.sampling import TaskGroup
    from maml_analysis.report import Colours, Summary
    from maml_analysis.workers import Workers


class AttributionSettings(AnalysisSettings):
    """Which layers earn the gain of adapting: Shapley values and the freezing test."""


_MAX_GROUPS = 8


def plan(subject: Subject[AttributionSettings]) -> Work:
    players, scored = subject.method.groups, subject.settings.eval_episodes
    if len(players) > _MAX_GROUPS:
        limit = f"at most {_MAX_GROUPS} groups may adapt, not {len(players)}"
        raise InputError(f"attribution rolls out every subset of the layers, so {limit}")
    again, tasks = len(set(_free_groups(subject)) - {players, ()}), len(subject.draw_tasks())
    each = (1 + again) * subject.episodes_to_adapt + (2 ** len(players) + again) * scored
    return Work(tasks, tasks * each)


def _free_groups(subject: Subject[AttributionSettings]) -> list[tuple[str, ...]]:
    """What still adapts when the first 0, 1, ... layers are frozen."""
    layers = subject.policy.network.layers
    return [
        tuple(name for name in subject.method.groups if name not in layers[:frozen])
        for frozen in range(len(layers) + 1)
    ]


def compute(subject: Subject[AttributionSettings], workers: Workers) -> Tables:
    shares, freezing = zip(
        *subject.for_each_group(_job, subject.draw_tasks(), workers), strict=True
    )
    return {"attribution": subject.table(shares), "freezing": subject.table(freezing)}


def _job(subject: Subject[AttributionSettings], group: TaskGroup) -> tuple[list[Row], list[Row]]:
    players, start = subject.method.groups, group.start(subject.params)
    adapted = subject.adapted(group, start)

    def worth(params: Params) -> np.ndarray:
        episodes = subject.score(group, params)
        return np.stack([episodes.mean_return(), episodes.success_rate()])

    def rows(gains: np.ndarray, **labels: object) -> list[Row]:
        return instruments.task_rows(group, {"gain": gains[0], "success_gain": gains[1]}, **labels)

    def partly_adapted(groups: frozenset[str]) -> Params:
        return start | {k: value for k, value in adapted.items() if k.partition(".")[0] in groups}

    worths = {some: worth(partly_adapted(some)) for some in coalitions(players)}
    before, values = worths[frozenset()], shapley_values(players, worths)
    shares = [
        row
        for name in subject.policy.network.groups
        for row in rows(values.get(name, before - before), layer=name, adapts=name in players)
    ]

    by_free_groups = {players: worths[frozenset(players)], (): before}
    freezing = []
    for frozen, free in enumerate(_free_groups(subject)):
        if free not in by_free_groups:
            by_free_groups[free] = worth(subject.adapted(group, start, groups=free))
        freezing += rows(by_free_groups[free] - before, frozen_layers=frozen)
    return shares, freezing


def _draw_shares(table: pd.DataFrame, colours: Colours) -> Figure:
    shares = {name: f"{label} (Shapley)" for name, label in report.GAINS.items()}
    return report.by_method(table, colours, "layer", "layer", shares, report.bars)


def _draw_freezing(table: pd.DataFrame, colours: Colours) -> Figure:
    return report.by_method(
        table, colours, "frozen_layers", "layers frozen, from the input up", report.GAINS
    )


def _lines(tables: Tables) -> Iterator[str]:
    table = tables["attribution"]
    totals = table.groupby(["method", "seed", "task", "task_class"], as_index=False)["gain"].sum()
    total = report.estimates(totals, ["method"], "gain").iloc[0]
    yield f"Adapting changes the return by {report.spelled(total)}. Each layer's share:"
    shares, successes = (
        report.estimates(table, ["layer"], "gain"),
        report.spelled_by(table, "layer", "success_gain"),
    )
    for _, share in shares.iterrows():
        success = f", success {successes[share['layer']]}" if successes else ""
        yield f"  {share['layer']}: {report.spelled(share)}{success}"
    if total["low"] > 0:
        best = shares.loc[shares["value"].idxmax()]
        yield f"{best['layer']} earns the most: {best['value'] / total['value']:.0%} of the gain."
    else:
        yield "There is no clear gain to share out."
    yield "The gain when adapting again with the first layers frozen:"
    for frozen, gain in report.spelled_by(tables["freezing"], "frozen_layers", "gain").items():
        yield f"  {frozen} frozen: {gain}"


def _shares(table: pd.DataFrame, score: str, column: str) -> Summary:
    return report.mean_table(
        f"Shapley shares of the gain in {score}.", table, ["method", "layer"], column
    )


ANALYSIS = Analysis(
    settings=AttributionSettings,
    tables=("attribution", "freezing"),
    plan=plan,
    compute=compute,
    lines=_lines,
    figures={
        "attribution": Drawing("attribution", _draw_shares, "Which layers earn the gain."),
        "freezing": Drawing("freezing", _draw_freezing, "Adapting with layers frozen."),
    },
    summaries={
        name: Tabulation("attribution", partial(_shares, score=score, column=column))
        for name, score, column in (
            ("attribution", "return", "gain"),
            ("success_attribution", "success", "success_gain"),
        )
    },
)
