"""The causal test: which layers' updates earn the gain, and what freezing them costs."""

import numpy as np

from maml_analysis.analyses.subject import Row, Subject, Tables, Work, task_rows
from maml_analysis.config.analyses import AttributionSettings
from maml_analysis.errors import InputError
from maml_analysis.learning.parameters import Params, select
from maml_analysis.learning.sampling import TaskGroup
from maml_analysis.measures.shapley import coalitions, shapley_values
from maml_analysis.workers import Workers

TABLES = ("attribution", "freezing")
_MAX_GROUPS = 8


def plan(subject: Subject[AttributionSettings]) -> Work:
    players, scored = subject.policy.config.adapted_groups, subject.settings.eval_episodes
    if len(players) > _MAX_GROUPS:
        limit = f"at most {_MAX_GROUPS} groups may adapt, not {len(players)}"
        raise InputError(f"attribution rolls out every subset of the layers, so {limit}")
    again, tasks = len(set(_free_groups(subject)) - {players, ()}), len(subject.draw_tasks())
    each = (1 + again) * subject.episodes_to_adapt + (2 ** len(players) + again) * scored
    return Work(tasks, tasks * each)


def _free_groups(subject: Subject[AttributionSettings]) -> list[tuple[str, ...]]:
    """What still adapts when the first 0, 1, ... layers are frozen."""
    config = subject.policy.config
    return [
        tuple(name for name in config.adapted_groups if name not in config.layers[:frozen])
        for frozen in range(len(config.layers) + 1)
    ]


def analyse(subject: Subject[AttributionSettings], workers: Workers) -> Tables:
    shares, freezing = zip(
        *subject.for_each_group(_job, subject.draw_tasks(), workers), strict=True
    )
    return {"attribution": subject.table(shares), "freezing": subject.table(freezing)}


def _job(subject: Subject[AttributionSettings], group: TaskGroup) -> tuple[list[Row], list[Row]]:
    config = subject.policy.config
    players, start = config.adapted_groups, group.start(subject.params)
    adapted = subject.adapted(group, start)

    def worth(params: Params) -> np.ndarray:
        episodes = subject.score(group, params)
        return np.stack([episodes.mean_return(), episodes.success_rate()])

    def rows(gains: np.ndarray, **labels: object) -> list[Row]:
        return task_rows(group, {"gain": gains[0], "success_gain": gains[1]}, **labels)

    worths = {some: worth(start | select(adapted, some)) for some in coalitions(players)}
    before, values = worths[frozenset()], shapley_values(players, worths)
    shares = [
        row
        for name in config.groups
        for row in rows(values.get(name, before - before), layer=name, adapts=name in players)
    ]

    by_free_groups = {players: worths[frozenset(players)], (): before}
    freezing = []
    for frozen, free in enumerate(_free_groups(subject)):
        if free not in by_free_groups:
            by_free_groups[free] = worth(subject.adapted(group, start, groups=free))
        freezing += rows(by_free_groups[free] - before, frozen_layers=frozen)
    return shares, freezing
