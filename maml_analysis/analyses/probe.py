"""Linear probes: can the task be read from an adapted layer?

One sample is one whole adaptation: the layer's activations on a set of states that all
adaptations share. So a held-out sample shares no episode with the samples that were fitted.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Literal

import numpy as np

from maml_analysis import figures, instruments, report, statistics
from maml_analysis.analyses.analysis import Analysis, Drawing, Tabulation, Work, adapted_and_read
from maml_analysis.config.analyses import LayerSettings
from maml_analysis.config.base import Count
from maml_analysis.errors import InputError
from maml_analysis.seeding import generator

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from maml_analysis.envs.tasks import Task
    from maml_analysis.figures import Canvas
    from maml_analysis.instruments.analysed_run import AnalysedRun, Tables
    from maml_analysis.instruments.layers import ProbeStates
    from maml_analysis.learning.sampling import TaskGroup
    from maml_analysis.report import Evidence, Summary
    from maml_analysis.workers.pool import Workers


class ProbeSettings(LayerSettings):
    """How well a linear model reads the task from each adapted layer."""

    n_tasks: Count | None = None
    """Independent adaptations; by default 100 (50 in Meta-World)."""
    n_states: Count = 32
    """States in the probe set that all adaptations share."""
    target: Literal["params", "class"] | None = None
    """What to predict; by default the class if the tasks have several."""


_PENALTIES = np.logspace(-4, 4, 9)


def plan(analysed: AnalysedRun[ProbeSettings]) -> Work:
    tasks = _tasks(analysed)
    if len(tasks) < statistics.FOLDS:
        raise InputError(f"a probe needs at least {statistics.FOLDS} adaptations: raise n_tasks")
    instruments.chosen_layers(analysed), _targets(analysed, tasks)
    shared = len({task.name for task in tasks}) * analysed.settings.eval_episodes
    return Work(len(tasks), len(tasks) * analysed.episodes_to_adapt + shared)


def _tasks(analysed: AnalysedRun[ProbeSettings]) -> list[Task]:
    return analysed.draw_tasks(100, fewest_per_class=3)


def compute(analysed: AnalysedRun[ProbeSettings], workers: Workers) -> Tables:
    layers, tasks = instruments.chosen_layers(analysed), _tasks(analysed)
    targets = _targets(analysed, tasks)
    job = partial(_features, states=_shared_states(analysed, tasks))
    parts = analysed.for_each_group(job, tasks, workers)
    rows = []
    for layer in layers:
        for condition in ("adapted", "shuffled"):
            features = np.concatenate([part[condition, layer] for part in parts])
            rows += [
                {"task": index, "task_class": tasks[index].name, "layer": layer}
                | {"condition": condition, "measure": "r2" if targets.ndim == 2 else "accuracy"}
                | {"value": value}
                for index, value in enumerate(held_out_scores(features, targets))
            ]
    return {"probe": analysed.table([rows])}


def _targets(analysed: AnalysedRun[ProbeSettings], tasks: list[Task]) -> np.ndarray:
    """Class names [task], or the parameters that vary [task, :]."""
    names = np.array([task.name for task in tasks])
    several = len(set(names)) > 1
    if (analysed.settings.target or ("class" if several else "params")) == "class":
        if not several or np.unique(names, return_counts=True)[1].min() < 2:
            raise InputError("predicting the class needs two classes, and two tasks of each")
        return names
    vectors = [analysed.family.numbers_to_predict(task) for task in tasks]
    if len({len(vector) for vector in vectors}) > 1:
        raise InputError("these tasks' parameters differ in length: name one class with --classes")
    params = np.stack(vectors)
    if not np.ptp(params, axis=0).any():
        raise InputError("these tasks have no numeric parameter that varies")
    return params[:, np.ptp(params, axis=0) > 0]


def _shared_states(analysed: AnalysedRun[ProbeSettings], tasks: list[Task]) -> ProbeStates:
    """States of the unadapted policy, in one task of each class."""
    states = []
    for group in analysed.groups(list({task.name: task for task in tasks}.values()), "probe"):
        states += analysed.probe_inputs(group, group.start(analysed.params))
    rng = generator(analysed.settings.seed, "states")
    return instruments.ProbeStates.draw(
        np.concatenate(states), analysed.settings.n_states, rng, analysed.policy
    )


def _features(
    analysed: AnalysedRun[ProbeSettings], group: TaskGroup, states: ProbeStates
) -> dict[tuple[str, str], np.ndarray]:
    start = group.start(analysed.params)
    steps = list(analysed.adapting(group, start))
    path = [start, *(step.params for step in steps)]
    shuffled = instruments.shuffled_total(
        group, path, instruments.shuffled_path(analysed, group, start, steps), len(steps)
    )
    features = {}
    for condition, params in (("adapted", path[-1]), ("shuffled", shuffled)):
        each = [states.layers(analysed.policy, params, task) for task in range(len(group.tasks))]
        for layer in instruments.chosen_layers(analysed):
            features[condition, layer] = np.stack([one[layer].values.ravel() for one in each])
    return features


def held_out_scores(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each adaptation's share of the cross-validated accuracy or R^2: their mean is that score."""
    from sklearn.linear_model import RidgeClassifierCV, RidgeCV
    from sklearn.model_selection import KFold, StratifiedKFold, cross_val_predict

    # One scale for all features, so that the penalties suit any layer. It uses no target.
    features = features - features[0]
    features /= np.sqrt(features.var(axis=0).sum()) or 1.0
    if targets.ndim == 1:
        folds = StratifiedKFold(
            min(statistics.FOLDS, np.unique(targets, return_counts=True)[1].min())
        )
        guesses = cross_val_predict(RidgeClassifierCV(_PENALTIES), features, targets, cv=folds)
        return np.asarray(guesses == targets, dtype=float)
    guesses = cross_val_predict(RidgeCV(_PENALTIES), features, targets, cv=KFold(statistics.FOLDS))
    errors = (guesses.reshape(targets.shape) - targets) ** 2 / targets.var(axis=0)
    return np.asarray(1 - errors.mean(axis=1))


def _draw(table: pd.DataFrame, canvas: Canvas) -> Figure:
    (panel,) = canvas.panels(1)
    summary = figures.dots(panel, canvas, table, "layer", "value", table["condition"] != "adapted")
    figures.key(panel, "a shuffled step", marker="o", markerfacecolor="white")
    score = "R² of the task" if table["measure"].iloc[0] == "r2" else "class accuracy"
    panel.set_ylabel(f"held-out {score}")
    return canvas.finish(summary, seeds_shown=True)


def _lines(evidence: Evidence) -> Iterator[str]:
    for (measure, condition), rows in evidence.tables["probe"].groupby(
        ["measure", "condition"], sort=False
    ):
        yield f"  held-out {measure}, {condition}: {report.listed(evidence, rows, 'layer')}"


def _summarise(table: pd.DataFrame, evidence: Evidence) -> Summary:
    keys = ["method", "measure", "condition", "layer"]
    return report.mean_table("Held-out score of a linear probe.", evidence, table, keys, "value")


ANALYSIS = Analysis(
    settings=ProbeSettings,
    tables=("probe",),
    plan=plan,
    compute=compute,
    lines=_lines,
    figures={"probe": Drawing("probe", _draw, "Reading the task from adapted layers.")},
    summaries={"probe": Tabulation("probe", _summarise)},
    procedure=adapted_and_read,
)
