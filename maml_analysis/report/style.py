"""One look for every figure: column width, embedded fonts, colour-blind safe colours."""

import io
import textwrap
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import matplotlib.style
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from maml_analysis.report.estimation import basis_of

Colours = Mapping[str, str]

RC: dict[Any, Any] = {
    "font.size": 7.5,
    "axes.titlesize": 7.5,
    "figure.titlesize": 8,
    "legend.fontsize": 7,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.5,
    "pdf.fonttype": 42,
    "text.parse_math": False,
    "text.usetex": False,
}
_COLUMN, _PAGE, _ROW_HEIGHT = 3.3, 6.8, 2.0

# Okabe and Ito's colours, then Paul Tol's muted ones.
PALETTE = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#332288", "#882255"),
    *("#999933", "#44AA99", "#AA4499", "#000000", "#999999", "#117733", "#CC6677", "#DDCC77"),
)
_METHODS = (
    *("maml-trpo", "anil-trpo", "boil-trpo", "cavia-trpo", "anil-ppo", "maml-ppo", "maml-vpg"),
    *("anil-vpg", "multitask-trpo", "metasgd-trpo", "promp", "oracle-trpo", "untrained"),
)
_MARKERS = "osD^vP*X"
_DRAWING = threading.RLock()


@contextmanager
def own_style() -> Iterator[None]:
    """Matplotlib's defaults and `RC`, whatever the caller set. All threads share those settings."""
    with _DRAWING, matplotlib.style.context(["default", RC]):
        yield


class _Figure(Figure):
    """It keeps its embedded fonts wherever it is saved, and shows itself without pyplot."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with _DRAWING, matplotlib.rc_context(RC):
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        self.savefig(png := io.BytesIO(), format="png", dpi=130)
        return png.getvalue()


def colours_for(labels: Iterable[str]) -> dict[str, str]:
    """A usual method has the same colour everywhere; other labels share out the free ones."""
    names, usual = list(dict.fromkeys(labels)), dict(zip(_METHODS, PALETTE, strict=False))
    taken = {usual[name] for name in names if name in usual}
    free = cycle([colour for colour in PALETTE if colour not in taken])
    return {name: usual.get(name) or next(free) for name in names}


def panels(rows: int, columns: int, height: float = _ROW_HEIGHT) -> tuple[Figure, np.ndarray]:
    """A figure one column wide for one panel, and a page wide for more; axes [row, column]."""
    width = _COLUMN if columns == 1 else max(_PAGE, 1.5 * columns)
    figure = _Figure(figsize=(width, 0.4 + height * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def finish(figure: Figure, intervals: pd.DataFrame | None = None) -> Figure:
    """Add one legend for all panels, and say what the intervals are over."""
    entries = {
        str(artist.get_gid()): artist
        for axes in figure.axes
        for artist in (*axes.lines, *axes.patches, *axes.collections)
        if artist.get_gid()
    }
    if entries:
        longest = max(map(len, entries))
        columns = max(1, min(len(entries), int(figure.get_figwidth() / (0.5 + 0.06 * longest))))
        figure.legend([*entries.values()], [*entries], loc="outside upper center", ncols=columns)
        figure.set_figheight(figure.get_figheight() + 0.15 * -(-len(entries) // columns))
    if intervals is not None and len(intervals):
        figure.supxlabel(interval_note(intervals), fontsize=6.5, color="0.35")
    return figure


def interval_note(estimates: pd.DataFrame) -> str:
    count, bases = basis_of(estimates)
    seeds = "1 seed" if count == "1" else f"{count} seeds"
    kinds = [kind for kind in bases if kind != "none"]
    return (
        f"{seeds}; 95% intervals over {', or '.join(kinds)}" if kinds else f"{seeds}; no interval"
    )


def curves(
    axes: Axes, estimates: pd.DataFrame, x: str, series: str, colours: Colours, **style: Any
) -> None:
    """A line with its band for each series."""
    for label, rows in estimates.groupby(series, sort=False):
        rows, colour = rows.sort_values(x), colours[str(label)]
        marker = (
            _MARKERS[list(colours).index(str(label)) % len(_MARKERS)] if len(rows) <= 12 else ""
        )
        look: dict[str, Any] = {"color": colour, "marker": marker, "gid": str(label)}
        axes.plot(rows[x], rows["value"], **look | style)
        axes.fill_between(rows[x], rows["low"], rows["high"], color=colour, alpha=0.18, linewidth=0)
    if pd.api.types.is_integer_dtype(estimates[x]):
        axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))


def bars(axes: Axes, estimates: pd.DataFrame, x: str, series: str, colours: Colours) -> None:
    """Grouped bars with whiskers."""
    names, labels = list(estimates[x].unique()), list(estimates[series].unique())
    width = 0.8 / max(len(labels), 1)
    for number, label in enumerate(labels):
        rows = estimates[estimates[series] == label]
        centres = rows[x].map(names.index).to_numpy() + width * (number + 0.5) - 0.4
        axes.bar(centres, rows["value"], width * 0.92, color=colours[label], gid=label)
        axes.vlines(centres, rows["low"], rows["high"], color="0.15", linewidth=0.8)
    axes.axhline(0, color="0.15", linewidth=0.6)
    name_ticks(axes, names)


def name_ticks(axes: Axes, names: Sequence[object]) -> None:
    labels = [str(name).removesuffix("-v3") for name in names]
    slanted: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(range(len(labels)), labels, **slanted if len("".join(labels)) > 34 else {})


def heat_map(axes: Axes, values: pd.DataFrame, limits: tuple[float, float]) -> None:
    """Cells coloured within `limits` and annotated. Row and column labels become the ticks."""
    low, high = limits
    axes.imshow(values.to_numpy(dtype=float), cmap="cividis", vmin=low, vmax=high, aspect="auto")
    digits = 2 if max(abs(low), abs(high)) < 10 else 1 if high - low < 20 else 0
    for (row, column), value in np.ndenumerate(values.to_numpy(dtype=float)):
        colour = "white" if value < (low + high) / 2 or value == low else "black"
        text = "n/a" if np.isnan(value) else f"{value:z.{digits}f}"
        size = min(6.5, 50 / values.shape[1])
        axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=size)
    name_ticks(axes, list(values.columns))
    axes.set_yticks(range(len(values)), [str(name).removesuffix("-v3") for name in values.index])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def say_undefined(axes: Axes, reasons: pd.Series) -> None:
    reason = textwrap.fill(str(next(iter(reasons.dropna()), "no value")), 24)
    axes.text(0.5, 0.5, f"undefined:\n{reason}", ha="center", va="center", transform=axes.transAxes)
    axes.set(xticks=[], yticks=[])


def encoded(figure: Figure) -> dict[str, bytes]:
    """PNG and PDF. The PDF carries no date, so that redrawing gives the same bytes."""
    png, pdf = io.BytesIO(), io.BytesIO()
    with own_style():
        # With a layout engine, each save would first draw the whole figure for nothing.
        figure.set_dpi(200)
        if engine := figure.get_layout_engine():
            engine.execute(figure)
        figure.set_layout_engine(None)
        figure.savefig(png, format="png", dpi=200)
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return {"png": png.getvalue(), "pdf": pdf.getvalue()}
