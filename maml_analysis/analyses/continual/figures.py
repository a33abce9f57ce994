"""The figures of continual learning. Where orders differ, a task is a place in the sequence."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from maml_analysis import figures, report, statistics
from maml_analysis.analyses.analysis import Drawing
from maml_analysis.analyses.continual.learned import just_learned

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from maml_analysis.figures import Canvas
    from maml_analysis.report import Evidence
    from maml_analysis.scores import Score

_METRICS = {
    "learned": "when just learned",
    "acc": "at the end",
    "forgetting": "forgetting",
    "transfer_auc": "forward transfer",
}
_MOST_NAMED = 10
_FEWEST_FOR_BANDS = 5
"""With fewer passes through a sequence, the intervals of its curves fill their panels."""


def _main_protocol(table: pd.DataFrame) -> pd.DataFrame:
    is_sequential = table["protocol"] == "sequential"
    return table[is_sequential] if is_sequential.any() else table


def _main_rows(table: pd.DataFrame, canvas: Canvas) -> tuple[pd.DataFrame, Score]:
    """Of a table with a `score` column."""
    return table[table["score"] == canvas.scores.main.name], canvas.scores.main


def _task_names(table: pd.DataFrame, canvas: Canvas) -> list[str]:
    """Its class, where every order and seed met that class there."""
    classes = table.groupby("eval_task")["eval_class"]
    is_mixed, is_named = (classes.nunique() > 1).any(), table["eval_class"].nunique() > 1
    return [
        f"task {n + 1} of each order"
        if is_mixed
        else f"{n + 1} {canvas.name(name)}"
        if is_named
        else f"task {n + 1}"
        for n, name in classes.first().items()
    ]


def _by_class(rows: pd.DataFrame) -> pd.DataFrame:
    """For orders that differ: each class's score after each class, where it had been learned."""
    import pandas as pd

    passes = ["method", "seed", "order"]
    learned = just_learned(rows)[[*passes, "stage", "eval_class"]].rename(
        columns={"eval_class": "row"}
    )
    rows = rows.merge(learned, "left", [*passes, "stage"]).fillna({"row": "none"})
    is_new, is_reset = rows["stage"] == rows["eval_task"] + 1, rows["protocol"] == "reset"
    is_other = (rows["row"] != rows["eval_class"]) & (
        is_reset | (rows["eval_task"] < rows["stage"])
    )
    at_the_end = rows[(rows["stage"] == rows["stage"].max()) & ~is_reset].assign(row="all")
    rows = pd.concat([rows[(rows["stage"] == 0) | is_new | is_other], at_the_end])
    return rows.assign(column=rows["eval_class"])


def _whole_matrices(evidence: Evidence) -> pd.DataFrame | None:
    """Those of the methods for which every task was scored at every stage."""
    rows = _main_protocol(evidence.tables["continual_matrix"])
    counts = rows.groupby(["method", "stage"])["eval_task"].nunique().groupby("method").nunique()
    return whole if len(whole := rows[rows["method"].map(counts) == 1]) else None


def _matrix(rows: pd.DataFrame, canvas: Canvas) -> Figure:
    score = canvas.scores.main
    classes = list(rows["eval_class"].unique())
    if is_mixed := (rows.groupby("eval_task")["eval_class"].nunique() > 1).any():
        rows, names = _by_class(rows), list(map(canvas.name, classes))
        order, columns = ["none", *classes, *{"all"} & set(rows["row"])], classes
        headings = names
    else:
        rows, names = (
            rows.assign(row=rows["stage"], column=rows["eval_task"]),
            _task_names(rows, canvas),
        )
        order, columns = list(range(len(names) + 1)), list(range(len(names)))
        is_named = len(classes) > 1 and len(names) <= _MOST_NAMED
        headings = [
            name.partition(" ")[2] if is_named else str(n + 1) for n, name in enumerate(names)
        ]
    methods = list(rows["method"].unique())
    is_short = len(names) <= 5 and len(methods) > 4
    height = 1.9 if is_short else min(1.5 + 0.14 * len(names), 3.4)
    panels = canvas.panels(len(methods), 4 if is_short else 2, height, sharex=True, sharey=True)
    means = rows.groupby(["column", "method", "row"], sort=False)[score.name].mean()
    # Tasks differ in their scale, so unless it is a rate, each is coloured within its own range.
    worst, best = (
        means.groupby("column").agg(end)[columns] for end in ("min", "max")[:: score.sign]
    )
    for panel, method in zip(panels, methods, strict=True):
        values = (
            means.xs(method, level="method").unstack("column").reindex(index=order, columns=columns)
        )
        scaled = ((values - worst) / (best - worst)).fillna(0.5).where(values.notna())
        named = values.set_axis(["none", *names, "all"][: len(order)]).set_axis(headings, axis=1)
        image = figures.heat_map(panel, canvas, named, values if score.is_rate else scaled)
        for task in range(len(columns)):
            corners = task + np.array([[-1, 1, 1, -1, -1], [1, 1, 3, 3, 1]]) / 2
            panel.plot(*corners, color="#D55E00", linewidth=1, clip_on=False, gid="just learned")
        panel.set(
            title=canvas.name(method, 16 if is_short else 30),
            xlim=(-0.5, len(columns) - 0.5),
            ylim=(len(order) - 0.5, -0.5),
        )
    is_masked = is_mixed and "all" in order
    scored = "class that is scored, if learned by then" if is_masked else "task that is scored"
    canvas.label_edges(scored, "after learning")
    figure = canvas.shown[0].figure
    bar = figure.colorbar(image, ax=canvas.shown, label=str(score), aspect=30, shrink=0.9)
    if not score.is_rate:
        bar.set_ticks([0, 1], labels=["task's\nworst", "task's\nbest"])
    return canvas.finish()


def _sequence(rows: pd.DataFrame, canvas: Canvas) -> Figure:
    score = canvas.scores.main
    values = {score.name: f"{score} over all tasks"}
    return figures.by_method(rows, canvas, "stage", "tasks learned", values, score.name)


def _curve(table: pd.DataFrame, canvas: Canvas) -> Figure:
    """Continual World's plot: a strip for each task, shaded while it is being learned."""
    rows = _main_protocol(table)
    score, names = canvas.scores.main, _task_names(rows, canvas)
    unit, divisor = ("millions", 1e6) if rows["env_steps"].max() >= 1e6 else ("thousands", 1e3)
    rows = rows.assign(steps=rows["env_steps"] / divisor)
    panels = canvas.panels(
        len(names), 2, 0.8 if len(names) > 6 else 1.05, sharex=True, sharey=score.is_rate
    )
    ends = rows[rows["method"] == rows["method"].iloc[0]].groupby("stage")["steps"].max()
    passes = rows.groupby("method")["order_id"].nunique().max()
    is_traced = 1 < passes < _FEWEST_FOR_BANDS
    for task, (panel, name) in enumerate(zip(panels, names, strict=True)):
        own = rows[rows["eval_task"] == task]
        if is_traced:
            figures.traces(panel, canvas, own, "steps", score.name, "order_id")
        else:
            summary = figures.curves(panel, canvas, own, "steps", score.name)
        panel.axvspan(
            *ends.reindex([task, task + 1]), color="0.9", zorder=0, linewidth=0, gid="being learned"
        )
        panel.set_title(name, loc="left", pad=2)
        if score.is_rate:
            panel.set(ylim=(-0.08, 1.08), yticks=[0, 1])
    canvas.label_edges(f"environment steps ({unit})", score.name.replace("_", " "))
    if is_traced:
        figures.key(panel, "one seed and order", linestyle="-", linewidth=0.5)
        return canvas.finish()
    return canvas.finish(summary, summary["is_marked"].any())


def _progress(table: pd.DataFrame, canvas: Canvas) -> Figure:
    rows = _main_protocol(table)
    score = canvas.scores.main
    (panel,) = canvas.panels(1)
    summary = figures.curves(panel, canvas, rows, "step", score.name)
    if f"{score.name}_alone" in rows and rows[f"{score.name}_alone"].notna().any():
        figures.dotted_means(panel, canvas, rows, "step", f"{score.name}_alone")
        figures.key(panel, "each task alone", linestyle=":")
    unit = report.step_words(rows).replace("inner steps", "updates")
    panel.set(xlabel=f"{unit} on the current task", ylabel=str(score))
    return canvas.finish(summary, summary["is_marked"].any())


def _metrics(table: pd.DataFrame, canvas: Canvas) -> Figure:
    rows, score = _main_rows(_main_protocol(table).dropna(subset="value"), canvas)
    parts = {
        name: rows[rows["metric"] == name] for name in _METRICS if (rows["metric"] == name).any()
    }
    methods = list(rows["method"].unique())
    panels = canvas.panels(len(parts), 4, 0.6 + 0.22 * len(methods), sharey=True)
    if "learned" in parts:
        panels[1].sharex(panels[0])
    for panel, (metric, own) in zip(panels, parts.items(), strict=True):
        summary = figures.dots(panel, canvas, own, "method", "value", places=methods)
        is_a_score = metric in ("learned", "acc")
        label = str(score) if is_a_score else score.loss
        panel.set(
            title=_METRICS[metric], xlabel="relative gain" if metric == "transfer_auc" else label
        )
        if not is_a_score:
            figures.zero_line(panel, is_across=True)
        if score.is_rate and metric != "transfer_auc":
            panel.set_xlim(min(own["value"].min(), 0) - 0.05, 1.05)
    return canvas.finish(summary, seeds_shown=True)


def _recovery(table: pd.DataFrame, canvas: Canvas) -> Figure:
    moments = {"learned": "just learned", "final": "at the end", "recovered": "refreshed"}
    rows, score = _main_rows(table, canvas)
    long = rows.melt(list(rows.columns.difference(moments)), list(moments), "moment")
    (panel,) = canvas.panels(1)
    summary = figures.dots(
        panel, canvas, long.assign(moment=long["moment"].map(moments)), "moment", "value"
    )
    panel.set_ylabel(f"{score} on an earlier task")
    return canvas.finish(summary, seeds_shown=True)


def _plasticity(table: pd.DataFrame, canvas: Canvas) -> Figure:
    values = {
        "gain": f"{canvas.scores.first.gain} on a fresh task",
        canvas.scores.first.name: f"{canvas.scores.first} that it reaches",
        **{
            k: canvas.name(k)
            for k in ("stable_rank", "dormant_units", "weight_norm", "gradient_norm")
        },
    }
    if "stable_rank" not in table:
        values["effective_rank"] = canvas.name("effective_rank")
    values = {name: label for name, label in values.items() if name in table}
    return figures.by_method(table, canvas, "stage", "tasks learned", values)


def _drift(table: pd.DataFrame, canvas: Canvas) -> Figure:
    """CKA is undefined on a bandit's one state, and the relative change then stands in."""
    measure = next(iter(table.dropna(subset="value")["measure"]), "cka_linear")
    rows = table[table["measure"] == measure]
    layers = statistics.by(rows, "layer")
    panels = canvas.panels(len(layers), 4, sharex=True, sharey=True)
    for panel, (layer, own) in zip(panels, layers.items(), strict=True):
        for method, points in statistics.by(own, "method").items():
            look: dict[str, Any] = {
                "color": canvas.colours[method],
                "marker": canvas.marker(method),
            }
            panel.scatter(
                points["value"],
                points["forgetting"],
                8,
                alpha=0.6,
                linewidths=0,
                gid=method,
                **look,
            )
        panel.set_title(canvas.name(layer))
    canvas.label_edges(
        f"{canvas.name(measure)} with its earlier self",
        f"{canvas.scores.first.loss} on the task",
    )
    return canvas.finish()


def _attribution(table: pd.DataFrame, canvas: Canvas) -> Figure:
    rows, score = _main_rows(table, canvas)
    rows = rows.assign(cka_drift=1 - rows["cka_linear"])
    values = {
        "value": f"{score.loss} (Shapley)",
        "cka_drift": "drift: 1 - linear CKA",
    }
    summary = figures.by_layer(
        rows, canvas, {k: values[k] for k in statistics.filled(rows, values)}
    )[1]
    return canvas.finish(summary, seeds_shown=True)


FIGURES = {
    f"continual_{name}": Drawing(
        f"continual_{table}", draw, caption, _whole_matrices if table == "matrix" else None
    )
    for name, table, draw, caption in (
        (
            "matrix",
            "matrix",
            _matrix,
            "Every task after each task, averaged over seeds and orders.",
        ),
        ("sequence", "matrix", _sequence, "The mean over all tasks, along the sequence."),
        ("curve", "curve", _curve, "Each task's score throughout the sequence."),
        ("progress", "progress", _progress, "How fast a task is learned."),
        ("metrics", "metrics", _metrics, "What was learned, what is left, and what was forgotten."),
        ("recovery", "recovery", _recovery, "Earlier tasks: learned, forgotten and refreshed."),
        ("plasticity", "plasticity", _plasticity, "Learning a fresh task after earlier ones."),
        ("drift", "drift", _drift, "Drift on an earlier task's states, against what it lost."),
        (
            "attribution",
            "attribution",
            _attribution,
            "Which layers forget, beside how far they drift.",
        ),
    )
}
