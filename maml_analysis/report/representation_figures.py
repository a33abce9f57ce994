"""Figures of layers and their similarity."""

from itertools import cycle, product

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from maml_analysis.report.estimates import estimates
from maml_analysis.report.style import (
    PALETTE,
    Colours,
    bars,
    curves,
    finish,
    heat_map,
    name_ticks,
    panels,
    say_undefined,
)

_CONTROLS = {
    "shuffled": ("shuffled advantages", "0.1", "s"),
    "random_network": ("random network", "0.5", "^"),
    "input": ("the input", "0.72", "D"),
}


def layer_colours(table: pd.DataFrame) -> dict[str, str]:
    return dict(zip(table["layer"].unique(), cycle(PALETTE[6:])))


def rep_change(table: pd.DataFrame, colours: Colours) -> Figure:
    """Against the initial policy. Within each layer, the inner steps run from left to right."""
    table = table[table["against"] == "initial"]
    methods, measures = table["method"].unique(), table["measure"].unique()
    figure, axes = panels(len(methods), len(measures))
    layers, steps = list(table["layer"].unique()), table["step"].max()
    summary = estimates(table, ["method", "measure", "condition", "layer", "step"], "value")
    summary["x"] = summary["layer"].map(layers.index) + 0.7 * (
        (summary["step"] - 0.5) / steps - 0.5
    )
    x_label = f"layer; steps 1 to {steps}" if steps > 1 else "layer"
    for (row, method), (column, measure) in product(enumerate(methods), enumerate(measures)):
        panel, own = axes[row, column], table[table["measure"] == measure]
        rows = summary[(summary["method"] == method) & (summary["measure"] == measure)]
        panel.set(ylabel=f"{measure} ({own['kind'].iloc[0]})", xlabel=x_label)
        if rows.empty:
            say_undefined(panel, own["reason"])
            continue
        styles = _CONTROLS | {"adapted": (f"{method}, adapted", colours[method], "o")}
        for condition, style in styles.items():
            _points(panel, rows[rows["condition"] == condition], *style)
        name_ticks(panel, [layer.replace("hidden", "h") for layer in layers])
        panel.set_xlim(-0.5, len(layers) - 0.5)
        _show_flat_as_flat(panel)
    return finish(figure, summary)


def _points(panel: Axes, rows: pd.DataFrame, label: str, colour: str, marker: str) -> None:
    for _, steps in rows.groupby("layer"):
        panel.plot(steps["x"], steps["value"], color=colour, marker=marker, markersize=3, gid=label)
        panel.vlines(steps["x"], steps["low"], steps["high"], color=colour, linewidth=0.7)


def _show_flat_as_flat(panel: Axes) -> None:
    """Keep autoscaling from blowing rounding error up into a curve."""
    low, high = panel.get_ylim()
    if high - low < 1e-4:
        panel.set_ylim(low - 0.05, high + 0.05)


def through_training(table: pd.DataFrame, colours: Colours) -> Figure:
    methods = table["method"].unique()
    kinds = list(product(table["measure"].unique(), table["against"].unique()))
    figure, axes = panels(len(methods), len(kinds))
    summary = estimates(table, ["method", "measure", "against", "layer", "iteration"], "value")
    for (row, method), (column, (measure, against)) in product(
        enumerate(methods), enumerate(kinds)
    ):
        panel = axes[row, column]
        rows = summary[
            (summary[["method", "measure", "against"]] == [method, measure, against]).all(axis=1)
        ]
        panel.set(title=f"{method}\nagainst the {against}", xlabel="iteration", ylabel=measure)
        if rows.empty:
            say_undefined(panel, table.loc[table["measure"] == measure, "reason"])
        else:
            curves(panel, rows, "iteration", "layer", layer_colours(table))
    return finish(figure, summary)


def between_runs(table: pd.DataFrame, colours: Colours) -> Figure:
    pairs = table.groupby(["method", "measure"], sort=False)
    figure, axes = panels(pairs.ngroups, 2, height=2.3)
    for row, ((method, measure), own) in zip(axes, pairs, strict=True):
        summary = estimates(own, ["condition", "layer", "other_layer"], "value")
        limits = (min(0.0, summary["value"].min()), max(1.0, summary["value"].max()))
        run = f"{own['other'].iloc[0]}, " if own["other"].nunique() == 1 else ""
        other = f"{run}iteration {own['other_checkpoint'].iloc[0]}"
        for panel, condition, name in zip(
            row, ("other", "random_network"), (other, "a random network"), strict=True
        ):
            rows = summary[summary["condition"] == condition]
            grid = {"index": own["layer"].unique(), "columns": own["other_layer"].unique()}
            value, low, high = (
                rows.pivot(index="layer", columns="other_layer", values=key).reindex(**grid)
                for key in ("value", "low", "high")
            )
            heat_map(panel, value, limits)
            # The longer arm, since the other may be cut at the measure's range.
            halves = np.maximum((high - value).to_numpy(), (value - low).to_numpy())
            for text, half in zip(panel.texts, halves.flat, strict=True):
                text.set_text(text.get_text() + ("" if np.isnan(half) else f"\n± {half:.2f}"))
            ours = f"{method}, iteration {own['checkpoint'].iloc[0]}"
            panel.set(title=measure, xlabel=name, ylabel=ours)
    return finish(figure, summary)


def probe(table: pd.DataFrame, colours: Colours) -> Figure:
    figure, axes = panels(1, 1)
    real = table["condition"] == "adapted"
    table = table.assign(series=table["method"].where(real, table["method"] + ", shuffled"))
    faded = {f"{method}, shuffled": f"{colour}55" for method, colour in colours.items()}
    summary = estimates(table, ["series", "layer"], "value")
    bars(axes[0, 0], summary, "layer", "series", {**colours, **faded})
    score = "R² of the task" if table["measure"].iloc[0] == "r2" else "class accuracy"
    axes[0, 0].set(xlabel="layer", ylabel=f"held-out {score}")
    return finish(figure, summary)
