"""Return and success after 0..k inner steps."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import model_validator

from maml_analysis import instruments, report
from maml_analysis.analyses.analysis import (
    Analysis,
    Drawing,
    Record,
    Tabulation,
    Work,
    adapted_and_scored,
)
from maml_analysis.config.analyses import AnalysisSettings
from maml_analysis.config.base import Count, Index, NonNegative, Several
from maml_analysis.errors import InputError, NumericalError, RunWarning
from maml_analysis.seeding import derive_seed

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from maml_analysis.instruments.subject import Row, Subject, Tables
    from maml_analysis.learning.parameters import Params
    from maml_analysis.learning.sampling import TaskGroup
    from maml_analysis.report import Colours, Summary
    from maml_analysis.workers import Workers


class AdaptationSettings(AnalysisSettings):
    """Return and success after 0..k inner steps on held-out tasks."""

    n_tasks: Count | None = None
    """Tasks to draw, spread evenly over the classes; by default 40 (20 in Meta-World)."""
    adapt_steps: Index | None = 3
    """Inner steps on each task."""
    step_scales: Several[NonNegative] | None = None
    """Try these step scales on training tasks, and use the best after one step."""
    metaworld_protocol: bool = False
    """As Meta-World scores: 40 goals a class, one step on 10 episodes, 3 with mean actions."""

    @model_validator(mode="before")
    @classmethod
    def _protocol_defaults(cls, values: dict[str, Any]) -> dict[str, Any]:
        if not values.get("metaworld_protocol"):
            return values
        goals = {} if values.get("n_tasks") else {"goals_per_class": 40}
        sizes = {"adapt_steps": 1, "adapt_batch_size": 10, "eval_episodes": 3}
        return goals | sizes | {"max_path_length": 500, "actions": "mean"} | values


def plan(subject: Subject[AdaptationSettings]) -> Work:
    settings, tasks = subject.settings, len(subject.draw_tasks(40))
    if settings.metaworld_protocol and not subject.family.is_metaworld:
        raise InputError(f"metaworld_protocol does not apply to {subject.family.name}")
    episodes = tasks * (subject.episodes_to_adapt + (subject.steps + 1) * settings.eval_episodes)
    if settings.step_scales:
        settings.warn_if_given(["step_scale"], "a sweep over step_scales")
        each = subject.episodes_per_step + len(set(settings.step_scales)) * settings.eval_episodes
        episodes += len(_tuning(subject).draw_tasks(40)) * each
    return Work(tasks, episodes)


def compute(subject: Subject[AdaptationSettings], workers: Workers) -> Tables:
    if not subject.settings.step_scales:
        return {"adaptation": _curves(subject, workers)}
    sweep = _sweep(subject, subject.settings.step_scales, workers)
    best = float(sweep.groupby("step_scale")["return"].mean().idxmax())
    if best == max(subject.settings.step_scales) and len(set(subject.settings.step_scales)) > 1:
        message = f"the best step scale, {best:g}, is the largest tried; try larger ones too"
        warnings.warn(message, RunWarning, stacklevel=1)
    sweep["chosen"] = sweep["step_scale"] == best
    return {"adaptation": _curves(_with(subject, step_scale=best), workers), "step_scale": sweep}


def _curves(subject: Subject[AdaptationSettings], workers: Workers) -> pd.DataFrame:
    table = subject.table(subject.for_each_group(_score_steps, subject.draw_tasks(40), workers))
    table["step_scale"] = subject.settings.step_scale
    return table.sort_values(["task", "step"], ignore_index=True)


def _score_steps(subject: Subject[AdaptationSettings], group: TaskGroup) -> list[Row]:
    start = group.start(subject.params)
    path = [start, *(step.params for step in subject.adapting(group, start))]
    return [
        row
        for step, params in enumerate(path)
        for row in _scored(subject, group, params, step=step)
    ]


def _tuning(subject: Subject[AdaptationSettings]) -> Subject[AdaptationSettings]:
    """On training tasks, drawn independently of those that are reported."""
    seed = derive_seed(subject.settings.seed, "tuning")
    classes = subject.settings.classes if subject.split == "train" else None
    return _with(subject, split="train", classes=classes, seed=seed)


def _sweep(
    subject: Subject[AdaptationSettings], scales: tuple[float, ...], workers: Workers
) -> pd.DataFrame:
    """One step at each scale."""
    tuning = _tuning(subject)
    job = partial(_score_scales, scales=list(dict.fromkeys(scales)))
    tasks = tuning.draw_tasks(40)
    rows = [row for part in tuning.for_each_group(job, tasks, workers) for row in part]
    scored = Counter(row["step_scale"] for row in rows)
    if not (whole := [row for row in rows if scored[row["step_scale"]] == len(tasks)]):
        raise NumericalError("every one of step_scales made the policy non-finite")
    return tuning.table([whole]).sort_values(["step_scale", "task"], ignore_index=True)


def _score_scales(
    subject: Subject[AdaptationSettings], group: TaskGroup, scales: list[float]
) -> list[Row]:
    start = group.start(subject.params)
    batch, rows = subject.explore(group, start, 0), []
    for scale in scales:
        with suppress(NumericalError):  # A scale that blows the policy up is not the best.
            params = subject.method.adapt(start, batch, step_scale=scale)
            rows += _scored(subject, group, params, step=1, step_scale=scale)
    return rows


def _scored(
    subject: Subject[AdaptationSettings], group: TaskGroup, params: Params, **labels: float
) -> list[Row]:
    episodes = subject.score(group, params)
    values = instruments.scores_of(episodes) | {"episode_length": episodes.mean_length()}
    return instruments.task_rows(group, values, **labels)


def _with(subject: Subject[AdaptationSettings], **changes: object) -> Subject[AdaptationSettings]:
    return replace(subject, settings=subject.settings.model_copy(update=changes))


def _with_gains(adaptation: pd.DataFrame) -> pd.DataFrame:
    """Add each task's `gain` and `success_gain` over its own step 0."""
    first = adaptation.sort_values("step").groupby(["method", "seed", "task"])
    before = first[["return", "success"]].transform("first")
    return adaptation.assign(
        gain=adaptation["return"] - before["return"],
        success_gain=adaptation["success"] - before["success"],
    )


def _draw_curves(table: pd.DataFrame, colours: Colours) -> Figure:
    return report.by_method(table, colours, "step", "inner steps")


def _draw_methods(table: pd.DataFrame, colours: Colours) -> Figure | None:
    """One row for each method, where there are too many for their curves to be told apart."""
    names = list(table["method"].unique())
    if len(names) < 4 or table["step"].max() < 1:
        return None
    present = report.filled(table, report.SCORES)
    figure, axes = report.panels(1, len(present), height=0.4 + 0.17 * len(names))
    for panel, name in zip(axes[0], present, strict=True):
        summary = report.estimates(table[table["step"] <= 1], ["method", "step"], name)
        for step, label, fill in ((0, "before adapting", "none"), (1, "after one step", "full")):
            panel.plot([], [], "o", color="0.3", fillstyle=fill, gid=label)
            for _, row in summary[summary["step"] == step].iterrows():
                place, colour = names.index(row["method"]), colours[row["method"]]
                panel.plot(row["value"], place, "o", color=colour, fillstyle=fill)
                panel.hlines(place, row["low"], row["high"], color=colour, linewidth=0.8)
        panel.set_yticks(range(len(names)), names)
        panel.set(xlabel=report.SCORES[name], ylim=(len(names) - 0.5, -0.5))
    return report.finish(figure, summary)


def _draw_classes(table: pd.DataFrame, colours: Colours) -> Figure | None:
    if table["success"].isna().all() or table["task_class"].nunique() < 2:
        return None
    figure, axes = report.panels(1, 2, height=2.4)
    stages = {
        "before adapting": table[table["step"] == 0],
        "after the last step": report.last_step(table),
    }
    for panel, (title, rows) in zip(axes[0], stages.items(), strict=True):
        summary = report.estimates(rows, ["method", "task_class"], "success")
        report.bars(panel, summary, "task_class", "method", colours)
        panel.set(title=title, xlabel="task class", ylabel="success rate", ylim=(0, 1.02))
    return report.finish(figure, summary)


def _draw_sweep(table: pd.DataFrame, colours: Colours) -> Figure:
    figure = report.by_method(table, colours, "step_scale", "step scale (one step, training tasks)")
    scales = np.sort(table["step_scale"].unique())
    for panel in figure.axes:
        # Logarithmic, but with a place for 0.
        panel.set_xscale("symlog", linthresh=min(scales[scales > 0], default=1), linscale=0.5)
        panel.set_xticks(scales, [f"{scale:g}" for scale in scales])
        panel.minorticks_off()
    return figure


def _lines(tables: Tables) -> Iterator[str]:
    table = _with_gains(tables["adaptation"])
    if "step_scale" in tables:
        yield f"Step scale {table['step_scale'].iloc[0]:g} was best on training tasks."
    returns, successes = (
        report.spelled_by(table, "step", score) for score in ("return", "success")
    )
    for step, text in returns.items():
        yield f"  step {step}: return {text}" + (
            f", success {successes[step]}" if successes else ""
        )
    if table["task_class"].nunique() > 1:
        score = "success" if successes else "return"
        means = table.groupby(["task_class", "step"], sort=False)[score].mean()
        for name in table["task_class"].unique():
            yield f"  {name}: {score} {means[name].iloc[0]:.3g} -> {means[name].iloc[-1]:.3g}"
    for _, gain in report.estimates(table[table["step"] == 1], ["step"], "gain").iterrows():
        verdict = "" if gain["low"] > 0 else " This is no clear gain from adapting."
        yield f"One step changes the return by {report.spelled(gain)}.{verdict}"


def _by_step(table: pd.DataFrame) -> pd.DataFrame:
    return _with_gains(table).assign(after="step " + table["step"].astype(str))


def _means(table: pd.DataFrame, score: str) -> Summary:
    return report.mean_table(f"Mean {score}.", _by_step(table), ["method", "after"], score)


def _gains(table: pd.DataFrame, score: str, column: str) -> Summary:
    caption = f"Gain in {score} over step 0, task by task."
    return report.mean_table(
        caption, _by_step(table).query("step > 0"), ["method", "after"], column
    )


def _interquartile_means(table: pd.DataFrame) -> Summary:
    keys = ["method", "after"]
    middle = report.estimates(_by_step(table), keys, "return", robust=True)
    return report.laid_out("Interquartile mean of the return.", middle, keys)


def _class_means(table: pd.DataFrame, score: str) -> Summary | None:
    if table["task_class"].nunique() < 2:
        return None
    keys = ["method", "task_class", "after"]
    return report.mean_table(f"Mean {score} of each class.", _by_step(table), keys, score)


def _comparisons(table: pd.DataFrame, score: str) -> Summary:
    methods = dict(
        list(table.dropna(subset=score).query("step == 1").groupby("method", sort=False))
    )
    rows = [
        {"method": first, "other": second, "statistic": name} | found
        for first, second in combinations(methods, 2)
        for name, found in report.comparison(methods[first], methods[second], score).items()
    ]
    caption = f"One method against another in {score} after one step, on the same tasks."
    return report.laid_out(caption, rows, ["method", "other", "statistic"])


def _procedure(record: Record) -> str:
    tried = ", ".join(f"{scale:g}" for scale in record.get("step_scales") or ())
    tuning = f" Each run's steps were scaled by the best of {tried} on training tasks."
    return adapted_and_scored(record) + (tuning if tried else "")


_SUMMARIES: dict[str, Any] = {
    "return": partial(_means, score="return"),
    "gain": partial(_gains, score="return", column="gain"),
    "return_comparison": partial(_comparisons, score="return"),
    "success": partial(_means, score="success"),
    "success_gain": partial(_gains, score="success", column="success_gain"),
    "success_comparison": partial(_comparisons, score="success"),
    "return_iqm": _interquartile_means,
    "return_by_class": partial(_class_means, score="return"),
    "success_by_class": partial(_class_means, score="success"),
}
ANALYSIS = Analysis(
    settings=AdaptationSettings,
    tables=("adaptation", "step_scale"),
    plan=plan,
    compute=compute,
    lines=_lines,
    figures={
        "adaptation": Drawing("adaptation", _draw_curves, "Adaptation, on fresh episodes."),
        "methods": Drawing("adaptation", _draw_methods, "Each method, before and after a step."),
        "success_by_class": Drawing("adaptation", _draw_classes, "Success by class."),
        "step_scale": Drawing("step_scale", _draw_sweep, "Tuning the test-time step."),
    },
    summaries={name: Tabulation("adaptation", each) for name, each in _SUMMARIES.items()},
    procedure=_procedure,
)
