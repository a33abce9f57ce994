"""Figures and summaries of continual learning. A figure that names tasks shows the first order."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import cycle, product
from typing import TYPE_CHECKING

from maml_analysis import report
from maml_analysis.analyses.analysis import (
    Drawing,
    Tabulation,
)

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from maml_analysis.instruments.subject import Tables
    from maml_analysis.report import Colours, Summary


HEADLINE_METRICS = ("learned", "acc", "forgetting", "bwt", "fwt", "transfer_auc")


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
    scores = report.filled(rows, ("return", "success"))
    parts = list(product(rows.groupby(["method", "protocol"], sort=False), scores))
    columns = 1 if len(parts) % 2 else 2
    figure, axes = report.panels(len(parts) // columns, columns, height)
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
        report.heat_map(panel, values, limits)
        panel.set(xlabel="scored on", ylabel="after adapting to")
    return report.finish(figure)


def sequence(table: pd.DataFrame, colours: Colours) -> Figure:
    rows = _first_order(table)
    figure, parts = _panel_for_each(rows, height=2.0)
    task_colours = dict(zip(rows["name"].unique(), cycle(report.PALETTE)))
    for panel, score, own in parts:
        summary = report.estimates(own, ["name", "eval_task", "stage"], score)
        report.curves(panel, summary, "stage", "name", task_colours)
        learned = summary[summary["stage"] == summary["eval_task"] + 1]
        points = learned["stage"], learned["value"]
        panel.plot(*points, "ko", markersize=8, fillstyle="none", gid="just learned")
        panel.set(xlabel="tasks adapted to", ylabel=score)
    return report.finish(figure, summary)


def _titled(figure: Figure, title: str) -> Figure:
    for panel in figure.axes:
        panel.set_title(title)
    return figure


def progress(table: pd.DataFrame, colours: Colours) -> Figure:
    protocol = table["protocol"].iloc[0]
    rows = table[table["protocol"] == protocol]
    return _titled(
        report.by_method(rows, colours, "step", "inner steps on the current task"), protocol
    )


def metrics(table: pd.DataFrame, colours: Colours) -> Figure:
    rows = table[table["metric"].isin(HEADLINE_METRICS)].dropna(subset="value")
    protocols, scores = list(rows["protocol"].unique()), list(rows["score"].unique())
    figure, axes = report.panels(len(protocols), len(scores))
    for (protocol, score), own in rows.groupby(["protocol", "score"], sort=False):
        panel = axes[protocols.index(protocol), scores.index(score)]
        summary = report.estimates(own, ["method", "metric"], "value")
        report.bars(panel, summary, "metric", "method", colours)
        panel.set(title=protocol, xlabel="metric", ylabel=str(score).replace("_", " "))
    return report.finish(figure, summary)


def recovery(table: pd.DataFrame, colours: Colours) -> Figure:
    moments = {"learned": "just learned", "final": "at the end", "recovered": "one step later"}
    long = table.melt(list(table.columns.difference(moments)), list(moments), "moment")
    scores = {name: long["value"].where(long["score"] == name) for name in ("return", "success")}
    rows = long.assign(moment=long["moment"].map(moments), **scores)
    return _titled(
        report.by_method(rows, colours, "moment", "an earlier task", draw=report.bars), "sequential"
    )


def plasticity(table: pd.DataFrame, colours: Colours) -> Figure:
    values = {
        "gain": "gain on a fresh task",
        "return": "its return after adapting",
        "effective_rank": "effective rank",
        "dormant_units": "share of dormant units",
    }
    return _titled(report.by_method(table, colours, "stage", "earlier tasks", values), "sequential")


def drift(table: pd.DataFrame, colours: Colours) -> Figure:
    methods, measures = list(table["method"].unique()), list(table["measure"].unique())
    figure, axes = report.panels(len(methods), len(measures))
    for (method, measure, layer), own in table.groupby(["method", "measure", "layer"], sort=False):
        panel = axes[methods.index(method), measures.index(measure)]
        colour = report.layer_colours(table)[str(layer)]
        panel.scatter(
            own["value"], own["forgetting"], 9, colour, alpha=0.6, linewidths=0, gid=layer
        )
        panel.set(title=f"{method}, sequential", ylabel="return lost on that task")
        panel.set(xlabel=f"{measure} since the task was learned")
    return report.finish(figure)


def nothing_to_forget(matrix: pd.DataFrame) -> str | None:
    """A caution, if the tasks were no better when just learned than before the sequence."""
    rows = matrix[matrix["protocol"] == "sequential"]
    before, learned = rows[rows["stage"] == 0], rows[rows["stage"] == rows["eval_task"] + 1]
    if rows["eval_task"].nunique() < 2:
        return None
    score = report.filled(rows, ("return", "success"))[-1]
    start, end = before[score].mean(), learned[score].mean()
    if score == "success":
        is_learned = end - start > 0.1 or end > 0.9
    else:
        errors = [each.reindex(columns=["return_error"]) for each in (before, learned)]
        is_learned = end - start > 2 * sum((e**2).sum().item() for e in errors) ** 0.5 / len(before)
    if is_learned:
        return None
    evidence = f"their {score} was {start:.3g} before the sequence, and {end:.3g} when just learned"
    return f"the tasks were not learned, so there was nothing to forget: {evidence}"


def lines(tables: Tables) -> Iterator[str]:
    metrics = tables["continual_metrics"].dropna(subset="value")
    if (remedy := metrics["remedy"].iloc[0]) != "none":
        yield f"With the remedy {remedy}:"
    headline = metrics[metrics["metric"].isin(HEADLINE_METRICS)]
    for (protocol, score), rows in headline.groupby(["protocol", "score"], sort=False):
        yield f"  {protocol}, {score}: {report.listed(rows, 'metric')}"
    if "continual_recovery" in tables:
        rows = tables["continual_recovery"].query("score == 'return'")
        lost, regained = ((rows[name] - rows["final"]).mean() for name in ("learned", "recovered"))
        yield f"An earlier task lost {lost:.3g} in return, and one step regained {regained:.3g}."
    if "continual_plasticity" in tables:
        gains = list(report.spelled_by(tables["continual_plasticity"], "stage", "gain").values())
        yield f"A fresh task gains {gains[0]} before the sequence, and {gains[-1]} after it."


def _summarise_metrics(table: pd.DataFrame) -> Summary:
    keys = ["protocol", "score", "metric", "method"]
    return report.mean_table("Continual-learning metrics.", table, keys, "value")


def _summarise_recovery(table: pd.DataFrame) -> Summary:
    changes = table.assign(
        lost=table["learned"] - table["final"], regained=table["recovered"] - table["final"]
    )
    long = changes.melt(list(table.columns), ["lost", "regained"], "change")
    caption = "Score lost on earlier tasks by the end, and regained by one more step."
    return report.mean_table(caption, long, ["method", "protocol", "score", "change"], "value")


FIGURES = {
    f"continual_{name}": Drawing(f"continual_{table}", draw, caption)
    for name, table, draw, caption in (
        ("matrix", "matrix", matrix, "Every task after each task, in each seed's first order."),
        ("sequence", "matrix", sequence, "Each task's score along each seed's first order."),
        ("progress", "progress", progress, "Within a task."),
        ("metrics", "metrics", metrics, "Continual metrics."),
        ("recovery", "recovery", recovery, "Earlier tasks: learned, forgotten and recovered."),
        ("plasticity", "plasticity", plasticity, "Adapting to a fresh task after earlier ones."),
        ("drift", "drift", drift, "Drift on an earlier task's states against forgetting."),
    )
}
SUMMARIES = {
    "continual_metrics": Tabulation("continual_metrics", _summarise_metrics),
    "continual_recovery": Tabulation("continual_recovery", _summarise_recovery),
}
