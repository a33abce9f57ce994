"""Where a step's gain went: Shapley values with their controls, and the freezing test."""

from functools import cache

import numpy as np

from maml_analysis.analyses.attribution.settings import AttributionSettings
from maml_analysis.instruments.subject import Row, Subject, Tables, task_rows
from maml_analysis.learning.inner import policy_gradients
from maml_analysis.learning.parameters import Params, select
from maml_analysis.learning.sampling import TaskGroup
from maml_analysis.measures import shapley
from maml_analysis.seeding import generator
from maml_analysis.workers import Workers

_Subject = Subject[AttributionSettings]
_Columns = dict[str, dict[str, np.ndarray]]
"""For each group that adapts, columns [task]."""


def episodes(subject: _Subject) -> float:
    settings, players = subject.settings, subject.method.groups
    scorings = shapley.evaluations(len(players), settings.orders)
    game = subject.episodes_to_adapt + scorings * settings.eval_episodes
    again = len(set(_free_groups(subject)) - {players, ()})
    freezing = again * (subject.episodes_to_adapt + settings.eval_episodes)
    return len(subject.draw_tasks()) * ((2 if settings.controls else 1) * game + freezing)


def tables(subject: _Subject, workers: Workers) -> Tables:
    shares, freezing = zip(
        *subject.for_each_group(_job, subject.draw_tasks(), workers), strict=True
    )
    return {"attribution": subject.table(shares), "freezing": subject.table(freezing)}


def worth(subject: _Subject, group: TaskGroup, params: Params) -> np.ndarray:
    """[2, task]: return and success."""
    scored = subject.score(group, params)
    return np.stack([scored.mean_return(), scored.success_rate()])


def _job(subject: _Subject, group: TaskGroup) -> tuple[list[Row], list[Row]]:
    players, start = subject.method.groups, group.start(subject.params)
    columns, worth_of = _game(subject, group, start)
    if subject.settings.controls:
        # A run's own first network, unless it started from another run's.
        untrained = subject.method.initial_params(generator(subject.config.seed, "init"))
        for name, own in _game(subject, group, group.start(untrained))[0].items():
            shown = ("gain", "success_gain", "gradient_share")
            columns[name] |= {f"untrained_{key}": own[key] for key in shown}
    idle = {key: values - values for key, values in columns[players[0]].items()}
    shares = [
        row
        for name in subject.policy.network.groups
        for row in task_rows(group, columns.get(name, idle), layer=name, adapts=name in players)
    ]
    before = worth_of(frozenset())
    by_free_groups, freezing = {players: worth_of(frozenset(players)), (): before}, []
    for frozen, free in enumerate(_free_groups(subject)):
        if free not in by_free_groups:
            by_free_groups[free] = worth(subject, group, subject.adapted(group, start, groups=free))
        gains = dict(zip(("gain", "success_gain"), by_free_groups[free] - before, strict=True))
        freezing += task_rows(group, gains, frozen_layers=frozen)
    return shares, freezing


def _game(subject: _Subject, group: TaskGroup, start: Params) -> tuple[_Columns, shapley.Worth]:
    """Adapt once, and share the gain out among the groups whose updates are put in."""
    players, steps = subject.method.groups, list(subject.adapting(group, start))

    @cache
    def worth_of(updated: frozenset[str]) -> np.ndarray:
        return worth(subject, group, start | select(steps[-1].params, updated))

    found = shapley.shares(
        players, worth_of, group.generators("orders")[0], subject.settings.orders
    )
    gradients = policy_gradients(
        subject.policy, start, steps[0].batch, list(select(start, players))
    )
    squares = np.array(
        [_squared_norms(select(gradients, [name]), len(group.tasks)) for name in players]
    )
    total = np.where(squares.sum(axis=0) > 0, squares.sum(axis=0), np.nan)
    return {
        name: {"gain": values[0], "success_gain": values[1], "gradient_share": square / total}
        | {"gain_error": errors[0], "success_gain_error": errors[1]}
        for name, values, errors, square in zip(
            players, found.values, found.errors, squares, strict=True
        )
    }, worth_of


def _squared_norms(gradients: Params, tasks: int) -> np.ndarray:
    each = (value.double().square().flatten(1).sum(1).numpy() for value in gradients.values())
    return sum(each, np.zeros(tasks))


def _free_groups(subject: _Subject) -> list[tuple[str, ...]]:
    """What still adapts when the first 0, 1, ... layers are frozen."""
    layers = subject.policy.network.layers
    return [
        tuple(name for name in subject.method.groups if name not in layers[:frozen])
        for frozen in range(len(layers) + 1)
    ]
