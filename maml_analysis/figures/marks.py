"""What goes into one panel: curves, dots and heat maps, each with its seeds and intervals."""

import math
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullLocator

from maml_analysis.figures.canvas import Canvas
from maml_analysis.statistics.estimation import estimates

_MOST_MARKED, _MOST_DECADES = 12, 7
_SEED: dict[str, Any] = {"marker": ".", "markersize": 4.5, "markeredgewidth": 0, "linestyle": ""}
_INTERVAL: dict[str, Any] = {"linewidth": 2.0, "alpha": 0.25}


def seed_means(table: pd.DataFrame, by: Sequence[str], value: str) -> pd.DataFrame:
    """Each seed's own mean, as `value`. A lone seed's is the estimate, and is left out."""
    means = table.dropna(subset=value).groupby([*by, "seed"], sort=False)[value].mean()
    rows = means.rename("value").reset_index()
    return rows[rows.groupby(list(by))["seed"].transform("size") > 1]


@contextmanager
def _intervals_within_reach(panel: Axes, axis: str = "y") -> Iterator[None]:
    """What is drawn inside may widen the axis by only half of what it spans already.

    With few seeds an interval can be far wider than the seeds' spread, and would flatten them.
    """
    low, high = getattr(panel.dataLim, f"interval{axis}").copy()
    yield
    if high > low:
        reach = np.clip(
            getattr(panel.dataLim, f"interval{axis}"), 1.5 * low - high / 2, 1.5 * high - low / 2
        )
        setattr(panel.dataLim, f"interval{axis}", reach)


def curves(
    panel: Axes, canvas: Canvas, table: pd.DataFrame, x: str, value: str, is_titled: bool = False
) -> pd.DataFrame:
    """Each method's line with a band; or where it has few points, with intervals and seeds.

    A panel that `is_titled` with its one method adds nothing to the legend.
    """
    summary, seeds = (
        estimates(table, ["method", x], value, canvas.scores),
        seed_means(table, ["method", x], value),
    )
    is_marked = summary.groupby("method")[x].size().max() <= _MOST_MARKED
    if summary.empty:
        return summary.assign(is_marked=False)
    lines = {str(name): rows.sort_values(x) for name, rows in summary.groupby("method", sort=False)}
    # Methods stand a little apart, by a share of each place's distance to the next.
    places = np.sort(summary[x].unique()).astype(float)
    gaps = np.minimum(np.diff(places, prepend=-np.inf), np.diff(places, append=np.inf))
    gaps = np.nan_to_num(gaps, posinf=0) * is_marked * min(0.3 / len(lines), 0.08)

    def along(rows: pd.DataFrame, method: str, shift: float = 0.0) -> np.ndarray:
        lane = list(lines).index(method) - (len(lines) - 1) / 2 + shift
        return np.asarray(rows[x] + lane * np.interp(rows[x], places, gaps))

    for method, rows in lines.items():
        colour, own = canvas.colours[method], seeds[seeds["method"] == method]
        look: dict[str, Any] = {"color": colour, "gid": None if is_titled else method}
        look["marker"] = "" if not is_marked else "o" if is_titled else canvas.marker(method)
        panel.plot(along(rows, method), rows["value"], zorder=3, **look)
        if is_marked and len(own):
            panel.plot(along(own, method), own["value"], color=colour, **_SEED)
    with _intervals_within_reach(panel):
        for method, rows in lines.items():
            ends, colour = (along(rows, method), rows["low"], rows["high"]), canvas.colours[method]
            if is_marked:
                panel.vlines(*ends, color=colour, **_INTERVAL)
            else:
                panel.fill_between(*ends, color=colour, alpha=0.15, linewidth=0)
    whole_ticks(panel, summary[x])
    return summary.assign(is_marked=is_marked)


def whole_ticks(panel: Axes, places: pd.Series) -> None:
    """An axis of counts is marked at whole numbers only."""
    if pd.api.types.is_integer_dtype(places) and places.nunique() <= 6:
        panel.set_xticks(np.sort(places.unique()))
    elif pd.api.types.is_integer_dtype(places):
        panel.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))


def traces(
    panel: Axes, canvas: Canvas, table: pd.DataFrame, x: str, value: str, repeat: str
) -> None:
    """Each method's mean line, over a thin line for each of its values of `repeat`."""
    for method, rows in table.groupby("method", sort=False):
        colour, lines = canvas.colours[str(method)], rows.pivot_table(value, x, repeat)
        panel.plot(lines.index, lines, color=colour, linewidth=0.5, alpha=0.45)
        panel.plot(lines.index, lines.mean(axis=1), color=colour, zorder=3, gid=method)


def dots(
    panel: Axes,
    canvas: Canvas,
    table: pd.DataFrame,
    x: str,
    value: str,
    hollow: pd.Series | None = None,
    places: Sequence[object] | None = None,
    is_titled: bool = False,
    is_alone: bool = False,
) -> pd.DataFrame:
    """Each method's mean, interval and seeds at each of `x`. `hollow` marks a control's rows.

    If `x` is the method, each gets a row and the values run along it. A panel that `is_titled` with
    its one method adds nothing to the legend. If each mark `is_alone` at its place, it is centred.
    """
    table = table.assign(hollow=False if hollow is None else hollow)
    names, is_across = list(places or table[x].unique()), x == "method"
    keys = list(dict.fromkeys(["method", "hollow", x]))
    summary, seeds = estimates(table, keys, value, canvas.scores), seed_means(table, keys, value)
    lanes = sorted(table["hollow"].unique(), reverse=True)
    methods = ["any"] if is_across else list(table["method"].unique())
    width = min(0.75 / (len(methods) * len(lanes)), 0.3)

    def points(rows: pd.DataFrame, column: str, shift: float = 0.0) -> list[np.ndarray]:
        method = 0 if is_across else rows["method"].map(methods.index)
        lane = method * len(lanes) + (
            0.5 * (len(lanes) - 1) if is_alone else rows["hollow"].map(lanes.index)
        )
        place = rows[x].map(names.index) + width * (
            lane + shift - (len(methods) * len(lanes) - 1) / 2
        )
        return [place.to_numpy(float), rows[column].to_numpy(float)][:: -1 if is_across else 1]

    for (method, is_hollow), rows in summary.groupby(["method", "hollow"], sort=False):
        look: dict[str, Any] = {"color": canvas.colours[str(method)], "linestyle": ""}
        is_named = is_across or is_titled
        look |= {"marker": "o" if is_named else canvas.marker(str(method)), "zorder": 3}
        look["gid"] = None if is_named or is_hollow else method
        look["markerfacecolor"] = "white" if is_hollow else look["color"]
        panel.plot(*points(rows, "value"), **look)
    for method, rows in seeds.groupby("method", sort=False):
        panel.plot(*points(rows, "value", 0.35), color=canvas.colours[str(method)], **_SEED)
    with _intervals_within_reach(panel, "x" if is_across else "y"):
        for method, rows in summary.groupby("method", sort=False):
            ends = np.stack([points(rows, "low"), points(rows, "high")], axis=1)
            panel.plot(*ends, color=canvas.colours[str(method)], solid_capstyle="butt", **_INTERVAL)
    if is_across:
        panel.set_yticks(range(len(names)), [canvas.name(name, 30) for name in names])
        panel.set_ylim(len(names) - 0.5, -0.5)
    else:
        name_ticks(panel, canvas, names)
        panel.set_xlim(-0.5, len(names) - 0.5)
    return summary


def key(panel: Axes, text: str, **look: Any) -> None:
    """An entry of the legend for a kind of mark that all methods share."""
    look = {"color": "0.3", "linestyle": ""} | look
    panel.plot([], [], gid=text, **look)


def zero_line(panel: Axes, is_across: bool = False) -> None:
    (panel.axvline if is_across else panel.axhline)(0, color="0.75", linewidth=0.6, zorder=0)


def dotted_means(panel: Axes, canvas: Canvas, table: pd.DataFrame, x: str, value: str) -> None:
    """Each method's control, beside its curve."""
    for method, rows in table.groupby("method", sort=False):
        means = rows.groupby(x)[value].mean()
        panel.plot(means.index, means, ":", color=canvas.colours[str(method)], linewidth=0.9)


def mark_pretraining(panel: Axes, ends: Iterable[float]) -> None:
    look: dict[str, Any] = {"color": "0.6", "linewidth": 0.7, "linestyle": "--", "zorder": 0}
    for end in sorted(set(ends)):
        panel.axvline(end, gid="end of the multi-task start", **look)


def log_axis(panel: Axes, values: pd.Series) -> None:
    """For sizes that differ by orders of magnitude. It has a place for 0, if one of them is."""
    if not len(sizes := values[values > 0]):
        panel.set(ylim=(-0.05, 1), yticks=[0, 1])
        return
    least, most = math.floor(math.log10(sizes.min())), math.ceil(math.log10(sizes.max()))
    least = min(max(least, most - _MOST_DECADES), most - 1)
    stride = 1 + (most - least) // 6
    ticks, lowest = [10.0**power for power in range(most, least - 1, -stride)], 10.0**least
    has_zero = bool((values < lowest).any())
    panel.set_yscale("symlog", linthresh=lowest, linscale=0.6 * stride)
    panel.set_yticks(ticks + [0] * has_zero, [*map(_power_of_ten, ticks), *["0"] * has_zero])
    panel.yaxis.set_minor_locator(NullLocator())
    panel.set_ylim(-0.3 * lowest if has_zero else 0.8 * lowest, 1.25 * 10.0**most)


def _power_of_ten(value: float) -> str:
    exponent = str(round(math.log10(value))).translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"))
    return f"{value:g}" if 0.01 <= value <= 100 else f"10{exponent}"


def name_ticks(panel: Axes, canvas: Canvas, names: Sequence[object]) -> None:
    """Slanted if they would not fit side by side, and upright if even then they would touch."""
    labels = [canvas.name(name) for name in names]
    inches = panel.get_position().width * panel.get_figure(root=True).get_figwidth()  # type: ignore[union-attr]
    fits = 0.058 * max(map(len, labels), default=0) * len(labels) < inches
    turned: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    if inches < 0.13 * len(labels):
        turned = {"rotation": 90}
    panel.set_xticks(range(len(labels)), labels, **{} if fits else turned)


def heat_map(panel: Axes, canvas: Canvas, values: pd.DataFrame, shades: Any) -> Any:
    """Cells coloured by `shades`, from 0 to 1, and where there is room, with their `values`."""
    numbers, shades = values.to_numpy(dtype=float), np.asarray(shades, dtype=float)
    image = panel.imshow(shades, cmap="cividis", vmin=0, vmax=1, aspect="auto")
    inches = panel.get_position().width * panel.get_figure(root=True).get_figwidth()  # type: ignore[union-attr]
    size, largest = min(6.5, 24 * inches / numbers.shape[1]), np.abs(np.nan_to_num(numbers)).max()
    for (row, column), value in (
        np.ndenumerate(numbers) if size >= 5 and numbers.shape[1] <= 6 else ()
    ):
        text = "n/a" if np.isnan(value) else f"{value:z.{2 if largest < 10 else 0}f}"
        colour = "white" if shades[row, column] < 0.5 else "black"
        panel.text(column, row, text, ha="center", va="center", color=colour, fontsize=size)
    name_ticks(panel, canvas, list(values.columns))
    panel.set_yticks(range(len(values)), [canvas.name(name) for name in values.index])
    panel.tick_params(length=0)
    panel.spines[:].set_visible(False)
    return image


def say_undefined(panel: Axes, reasons: pd.Series) -> None:
    reason = textwrap.fill(str(next(iter(reasons.dropna()), "no value")), 24)
    text = f"undefined:\n{reason}"
    panel.text(0.5, 0.5, text, ha="center", va="center", transform=panel.transAxes)
    panel.tick_params(left=False, bottom=False, labelleft=False, labelbottom=False)
