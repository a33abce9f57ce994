"""The total reward of a whole trial, by which a policy with memory pays for its exploration."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from maml_analysis import figures, instruments, report
from maml_analysis.analyses.adaptation.bandit_rules import GaussianThompson, Rule, Thompson, Ucb1
from maml_analysis.analyses.analysis import Drawing, Tabulation
from maml_analysis.seeding import derive_seed, generator

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from maml_analysis.envs.family import Family
    from maml_analysis.envs.tasks import Task
    from maml_analysis.figures import Canvas
    from maml_analysis.instruments.analysed_run import AnalysedRun, Row
    from maml_analysis.learning.sampling import TaskGroup
    from maml_analysis.report import Evidence, Summary
    from maml_analysis.workers.pool import Workers

_POLICY, _TOTAL = "policy", "total_reward"
_BONUSES = (0.0, 0.1, 0.2, 0.3, 0.5, 0.7, 1.0)
_ARMS_TO_TUNE_ON = 10_000
_Maker = Callable[[tuple[int, int, int], np.random.Generator], Rule]


def episodes_of(analysed: AnalysedRun[Any]) -> int:
    """The run's; but another bandit's name has its own."""
    own = analysed.family.own_batch_size if analysed.family.name != analysed.config.env else None
    return own or analysed.config.trial_episodes


def table(analysed: AnalysedRun[Any], tasks: Sequence[Task], workers: Workers) -> pd.DataFrame:
    job = partial(_job, rules=_rules(analysed))
    return analysed.table(analysed.for_each_group(job, tasks, workers))


def _rules(analysed: AnalysedRun[Any]) -> dict[str, _Maker]:
    """UCB1's bonus is the best on training tasks, at this length of a trial."""
    from maml_analysis.envs.bandit import Bandit

    if not isinstance(family := analysed.family, Bandit):
        return {}
    tasks = family.sample_tasks(_ARMS_TO_TUNE_ON // family.arms + 1, derive_seed(0, "tuning"))
    candidates = [partial(Ucb1, c=bonus) for bonus in _BONUSES]
    pulls = episodes_of(analysed)
    best = max(candidates, key=lambda rule: _totals(rule, family, tasks, [0], 1, pulls).mean())
    thompson = GaussianThompson if family.gaussian else Thompson
    return {"UCB1": best, "Thompson sampling": thompson, "random": Rule}


def _totals(
    rule: _Maker,
    family: Family,
    tasks: Sequence[Task],
    seeds: Sequence[int],
    count: int,
    pulls: int,
) -> np.ndarray:
    agent = rule((len(tasks), count, family.action_size), generator(seeds[0], "rule"))
    family.trials(tasks, agent, count, pulls, seeds)
    return np.asarray(agent.paid.sum(axis=2).mean(axis=1))


def _job(analysed: AnalysedRun[Any], group: TaskGroup, rules: dict[str, _Maker]) -> list[Row]:
    from maml_analysis.learning.recurrent.group import MemoryGroup

    assert isinstance(group, MemoryGroup)
    count, episodes = analysed.settings.eval_episodes, episodes_of(analysed)
    start, mean_actions = group.start(analysed.params), analysed.settings.actions == "mean"
    played, _ = group.trials(start, count, episodes, ["trial"], mean_actions)
    totals = {_POLICY: np.sum([each.mean_return() for each in played], axis=0)}
    seeds = [derive_seed(seed, "trial") for seed in group.seeds]  # The policy's own luck.
    for name, rule in rules.items():
        totals[name] = _totals(rule, group.family, group.tasks, seeds, count, episodes)
    return [
        row
        for name, values in totals.items()
        for row in instruments.task_rows(group, {_TOTAL: values}, player=name, episodes=episodes)
    ]


def _players(table: pd.DataFrame) -> pd.DataFrame:
    """Each rule once for each length of a trial, since every run met it on the same tasks."""
    import pandas as pd

    is_policy = table["player"] == _POLICY
    rules = table[~is_policy].drop_duplicates(["player", "episodes", "task"])
    return pd.concat([table[is_policy], rules.assign(method=rules["player"], seed=0)])


def lines(evidence: Evidence) -> Iterator[str]:
    if (rows := evidence.tables.get("trial")) is not None:
        totals = report.spelled_by(evidence, rows, "player", _TOTAL)
        episodes = rows["episodes"].iloc[0]
        yield f"The total reward of a {episodes}-episode trial is {totals.pop(_POLICY)}."
        yield from (f"  {name}: {total}" for name, total in totals.items())


def _summarise(table: pd.DataFrame, evidence: Evidence) -> Summary:
    caption = "Total reward of a whole trial."
    return report.mean_table(caption, evidence, _players(table), ["episodes", "method"], _TOTAL)


def _draw(table: pd.DataFrame, canvas: Canvas) -> Figure | None:
    """Each length of a trial has a panel. A lone number needs no figure."""
    from maml_analysis.statistics import best_first, by

    if (rows := _players(table))["method"].nunique() < 2:
        return None
    canvas.colours = dict.fromkeys(rows["method"], "0.45") | dict(canvas.colours)
    parts = by(rows, "episodes")
    panels = canvas.panels(len(parts), 2, 0.6 + 0.24 * rows["method"].nunique())
    for panel, (episodes, own) in zip(panels, parts.items(), strict=True):
        order = best_first(own, "method", _TOTAL, 1)
        summary = figures.dots(panel, canvas, own, "method", _TOTAL, places=order)
        panel.set_xlabel(f"total reward of {episodes} episodes")
    return canvas.finish(summary, seeds_shown=True)


FIGURES = {"trial": Drawing("trial", _draw, "The total reward of a whole trial.")}
SUMMARIES = {"trial": Tabulation("trial", _summarise)}
