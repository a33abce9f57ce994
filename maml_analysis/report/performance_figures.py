"""Figures of return and success."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from maml_analysis.report.estimates import estimates, filled, last_step
from maml_analysis.report.style import PALETTE, Colours, bars, curves, finish, panels

_SCORES = {"return": "return", "success": "success rate"}
_GAINS = {"gain": "gain in return", "success_gain": "gain in success rate"}
_CURVE_POINTS = 60


def by_method(
    table: pd.DataFrame,
    colours: Colours,
    x: str,
    x_label: str,
    values: Mapping[str, str] = _SCORES,
    draw: Callable[[Axes, pd.DataFrame, str, str, Colours], None] = curves,
) -> Figure:
    """One panel for each of `values` that the family has, with every method in it."""
    present = filled(table, values)
    figure, axes = panels(1, len(present))
    for panel, name in zip(axes[0], present, strict=True):
        summary = estimates(table, ["method", x], name)
        draw(panel, summary, x, "method", colours)
        panel.set(xlabel=x_label, ylabel=values[name])
    return finish(figure, summary)


def learning_curve(metrics: pd.DataFrame, colours: Colours) -> Figure | None:
    """Long runs are averaged in windows of iterations, so that the bands stay readable."""
    if metrics.empty:
        return None
    last = metrics.groupby("method")["iteration"].transform("max")
    # Counted from the end: a short last window would turn noise into a final rise or fall.
    table = metrics.assign(window=(last - metrics["iteration"]) // np.ceil(last / _CURVE_POINTS))
    table["steps"] = table.groupby(["method", "window"])["env_steps"].transform("mean") / 1e6
    present = [name for name in _SCORES if table[f"post_{name}"].notna().any()]
    figure, axes = panels(1, len(present))
    for panel, name in zip(axes[0], present, strict=True):
        before, after = (
            estimates(table, ["method", "steps"], f"{w}_{name}") for w in ("pre", "post")
        )
        curves(panel, after, "steps", "method", colours)
        curves(
            panel, before.assign(low=np.nan), "steps", "method", colours, linestyle=":", gid=None
        )
        panel.plot([], [], color="0.3", linestyle=":", gid="before adapting")
        panel.set(xlabel="environment steps (millions)", ylabel=f"{_SCORES[name]}, training tasks")
    return finish(figure, after)


def adaptation(table: pd.DataFrame, colours: Colours) -> Figure:
    return by_method(table, colours, "step", "inner steps")


def methods(table: pd.DataFrame, colours: Colours) -> Figure | None:
    """One row for each method, where there are too many for their curves to be told apart."""
    names = list(table["method"].unique())
    if len(names) < 4 or table["step"].max() < 1:
        return None
    present = filled(table, _SCORES)
    figure, axes = panels(1, len(present), height=0.4 + 0.17 * len(names))
    for panel, name in zip(axes[0], present, strict=True):
        summary = estimates(table[table["step"] <= 1], ["method", "step"], name)
        for step, label, fill in ((0, "before adapting", "none"), (1, "after one step", "full")):
            panel.plot([], [], "o", color="0.3", fillstyle=fill, gid=label)
            for _, row in summary[summary["step"] == step].iterrows():
                place, colour = names.index(row["method"]), colours[row["method"]]
                panel.plot(row["value"], place, "o", color=colour, fillstyle=fill)
                panel.hlines(place, row["low"], row["high"], color=colour, linewidth=0.8)
        panel.set_yticks(range(len(names)), names)
        panel.set(xlabel=_SCORES[name], ylim=(len(names) - 0.5, -0.5))
    return finish(figure, summary)


def success_by_class(table: pd.DataFrame, colours: Colours) -> Figure | None:
    if table["success"].isna().all() or table["task_class"].nunique() < 2:
        return None
    figure, axes = panels(1, 2, height=2.4)
    stages = {"before adapting": table[table["step"] == 0], "after the last step": last_step(table)}
    for panel, (title, rows) in zip(axes[0], stages.items(), strict=True):
        summary = estimates(rows, ["method", "task_class"], "success")
        bars(panel, summary, "task_class", "method", colours)
        panel.set(title=title, xlabel="task class", ylabel="success rate", ylim=(0, 1.02))
    return finish(figure, summary)


def step_scale(table: pd.DataFrame, colours: Colours) -> Figure:
    figure = by_method(table, colours, "step_scale", "step scale (one step, training tasks)")
    scales = np.sort(table["step_scale"].unique())
    for panel in figure.axes:
        # Logarithmic, but with a place for 0.
        panel.set_xscale("symlog", linthresh=min(scales[scales > 0], default=1), linscale=0.5)
        panel.set_xticks(scales, [f"{scale:g}" for scale in scales])
        panel.minorticks_off()
    return figure


def attribution(table: pd.DataFrame, colours: Colours) -> Figure:
    shares = {name: f"{label} (Shapley)" for name, label in _GAINS.items()}
    return by_method(table, colours, "layer", "layer", shares, bars)


def freezing(table: pd.DataFrame, colours: Colours) -> Figure:
    return by_method(table, colours, "frozen_layers", "layers frozen, from the input up", _GAINS)


def training_gain(table: pd.DataFrame, colours: Colours) -> Figure:
    return by_method(table, colours, "iteration", "training iteration", _GAINS)


def trajectories(paths: pd.DataFrame, colours: Colours) -> Figure:
    figure, axes = panels(1, 2, height=3.0)
    for panel, when in zip(axes[0], ("before", "after"), strict=True):
        for number, (_, task) in enumerate(paths[paths["when"] == when].groupby("task")):
            colour = PALETTE[number % len(PALETTE)]
            for _, episode in task.groupby("episode"):
                panel.plot(episode["x"], episode["y"], color=colour, alpha=0.35, linewidth=0.6)
            goal = task[["goal_x", "goal_y"]].iloc[0]
            panel.plot(*goal, "*", color=colour, markersize=12, markeredgecolor="black", zorder=3)
        reach = 1.5 * paths[["goal_x", "goal_y"]].abs().to_numpy().max() + 0.1
        limits = (-reach, reach)
        panel.set(
            title=f"{when} adapting", xlabel="x", ylabel="y", xlim=limits, ylim=limits, aspect=1
        )
    axes[0, 0].plot([], [], "*", color="white", markersize=9, markeredgecolor="black", gid="goal")
    return finish(figure)
