"""Plots that several analyses share."""

from collections.abc import Callable, Mapping
from itertools import cycle

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from maml_analysis.report.estimation import estimates, filled
from maml_analysis.report.style import PALETTE, Colours, curves, finish, panels

SCORES = {"return": "return", "success": "success rate"}


GAINS = {"gain": "gain in return", "success_gain": "gain in success rate"}


def by_method(
    table: pd.DataFrame,
    colours: Colours,
    x: str,
    x_label: str,
    values: Mapping[str, str] = SCORES,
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


def layer_colours(table: pd.DataFrame) -> dict[str, str]:
    return dict(zip(table["layer"].unique(), cycle(PALETTE[6:])))
