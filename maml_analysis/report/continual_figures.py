"""Figures of continual learning. Those that name tasks show the mean of each seed's first order."""

from itertools import cycle, product

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from maml_analysis.report.estimates import HEADLINE_METRICS, estimates, filled
from maml_analysis.report.performance_figures import by_method
from maml_analysis.report.representation_figures import layer_colours
from maml_analysis.report.style import PALETTE, Colours, bars, curves, finish, heat_map, panels


def _first_order(table: pd.DataFrame) -> pd.DataFrame:
    """With each task's `name`: its place, and its class where every seed met that class there."""
    rows = table[table["order"] == 0].drop(columns="order")
    classes = rows["eval_class"]
    is_named = classes.nunique() > 1 and (classes.groupby(rows["eval_task"]).nunique() == 1).all()
    label = classes.str.removesuffix("-v3") if is_named else "task"
    return rows.assign(name=label + " " + rows["eval_task"].astype(str))


def _panel_for_each(
    rows: pd.DataFrame, height: float
) -> tuple[Figure, list[tuple[Axes, str, pd.DataFrame]]]:
    """A titled panel for each method, protocol and score, two abreast, with its score and rows."""
    scores = filled(rows, ("return", "success"))
    parts = list(product(rows.groupby(["method", "protocol"], sort=False), scores))
    columns = 1 if len(parts) % 2 else 2
    figure, axes = panels(len(parts) // columns, columns, height)
    found = []
    for panel, (((method, protocol), own), score) in zip(axes.flat, parts, strict=True):
        panel.set_title(f"{method}, {protocol}: {score}")
        found.append((panel, score, own))
    return figure, found


def matrix(table: pd.DataFrame, colours: Colours) -> Figure:
    rows = _first_order(table)
    names = list(rows["name"].unique())
    figure, parts = _panel_for_each(rows, height=max(2.4, 1 + 0.2 * len(names)))
    for panel, score, own in parts:
        values = own.groupby(["stage", "eval_task"])[score].mean().unstack()
        values = values.set_axis(["none", *names]).set_axis(names, axis=1)
        limits = (0, 1) if score == "success" else (rows[score].min(), rows[score].max())
        heat_map(panel, values, limits)
        panel.set(xlabel="scored on", ylabel="after adapting to")
    return finish(figure)


def sequence(table: pd.DataFrame, colours: Colours) -> Figure:
    rows = _first_order(table)
    figure, parts = _panel_for_each(rows, height=2.0)
    task_colours = dict(zip(rows["name"].unique(), cycle(PALETTE)))
    for panel, score, own in parts:
        summary = estimates(own, ["name", "eval_task", "stage"], score)
        curves(panel, summary, "stage", "name", task_colours)
        learned = summary[summary["stage"] == summary["eval_task"] + 1]
        points = learned["stage"], learned["value"]
        panel.plot(*points, "ko", markersize=8, fillstyle="none", gid="just learned")
        panel.set(xlabel="tasks adapted to", ylabel=score)
    return finish(figure, summary)


def _titled(figure: Figure, title: str) -> Figure:
    for panel in figure.axes:
        panel.set_title(title)
    return figure


def progress(table: pd.DataFrame, colours: Colours) -> Figure:
    protocol = table["protocol"].iloc[0]
    rows = table[table["protocol"] == protocol]
    return _titled(by_method(rows, colours, "step", "inner steps on the current task"), protocol)


def metrics(table: pd.DataFrame, colours: Colours) -> Figure:
    rows = table[table["metric"].isin(HEADLINE_METRICS)].dropna(subset="value")
    protocols, scores = list(rows["protocol"].unique()), list(rows["score"].unique())
    figure, axes = panels(len(protocols), len(scores))
    for (protocol, score), own in rows.groupby(["protocol", "score"], sort=False):
        panel = axes[protocols.index(protocol), scores.index(score)]
        summary = estimates(own, ["method", "metric"], "value")
        bars(panel, summary, "metric", "method", colours)
        panel.set(title=protocol, xlabel="metric", ylabel=str(score).replace("_", " "))
    return finish(figure, summary)


def recovery(table: pd.DataFrame, colours: Colours) -> Figure:
    moments = {"learned": "just learned", "final": "at the end", "recovered": "one step later"}
    long = table.melt(list(table.columns.difference(moments)), list(moments), "moment")
    scores = {name: long["value"].where(long["score"] == name) for name in ("return", "success")}
    rows = long.assign(moment=long["moment"].map(moments), **scores)
    return _titled(by_method(rows, colours, "moment", "an earlier task", draw=bars), "sequential")


def plasticity(table: pd.DataFrame, colours: Colours) -> Figure:
    values = {
        "gain": "gain on a fresh task",
        "return": "its return after adapting",
        "effective_rank": "effective rank",
        "dormant_units": "share of dormant units",
    }
    return _titled(by_method(table, colours, "stage", "earlier tasks", values), "sequential")


def drift(table: pd.DataFrame, colours: Colours) -> Figure:
    methods, measures = list(table["method"].unique()), list(table["measure"].unique())
    figure, axes = panels(len(methods), len(measures))
    for (method, measure, layer), own in table.groupby(["method", "measure", "layer"], sort=False):
        panel = axes[methods.index(method), measures.index(measure)]
        colour = layer_colours(table)[str(layer)]
        panel.scatter(
            own["value"], own["forgetting"], 9, colour, alpha=0.6, linewidths=0, gid=layer
        )
        panel.set(title=f"{method}, sequential", ylabel="return lost on that task")
        panel.set(xlabel=f"{measure} since the task was learned")
    return finish(figure)
