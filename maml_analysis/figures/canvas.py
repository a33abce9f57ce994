"""Where a figure is drawn, and what its reader calls things."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from maml_analysis.figures.fonts import supply_glyphs
from maml_analysis.figures.names import written
from maml_analysis.figures.panels import Panel, in_own_axes, panels_of
from maml_analysis.figures.style import Colours, new_figure
from maml_analysis.scores import BY_RETURN, Scores
from maml_analysis.statistics.estimation import basis_of

WIDTHS = {"column": 3.3, "page": 6.8}
"""In inches, as in a two-column paper."""
_MARKERS = "osD^vP*X"


@dataclass
class Canvas:
    """A figure's function asks it for `panels`, draws in them, and returns `finish()`."""

    colours: Colours = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    size: tuple[float, float] | str | None = None
    ax: Any = None
    """The user's own axes: one for each panel, or one to be divided among them."""
    scores: Scores = BY_RETURN
    step: int | None = None
    """The inner step that the reader has asked for."""
    pretraining: Mapping[str, int] = field(default_factory=dict)
    """For each method that has a multi-task start, the iteration at which it ends."""
    only: Panel | None = None
    """The one to show. The others are drawn where nobody sees them."""
    columns: int = 1
    _panels: list[Axes] = field(default_factory=list)

    @property
    def shown(self) -> list[Axes]:
        return [self._panels[self.only.number]] if self.only else self._panels

    @property
    def drawn(self) -> list[Panel]:
        return panels_of(self._panels, self.columns)

    def name(self, name: object, width: int = 0) -> str:
        """In lines of at most `width` characters, if that is given."""
        text = written(name, self.labels)
        return textwrap.fill(text, width, break_on_hyphens=False) if width else text

    def marker(self, label: str) -> str:
        """It tells methods apart in grey print."""
        return _MARKERS[[*self.colours, label].index(label) % len(_MARKERS)]

    def panels(
        self, count: int, columns: int = 4, height: float = 1.8, **shared: bool | str
    ) -> list[Axes]:
        """In rows of at most `columns`. `shared` is matplotlib's `sharex` and `sharey`."""
        if self.only:
            self._panels, self.columns = Canvas().panels(count, columns, height), 1
            (self._panels[self.only.number],) = replace(self, only=None).panels(
                1, 1, max(height, 1.8)
            )
            return self._panels
        width = self.size[0] if isinstance(self.size, tuple) else WIDTHS.get(str(self.size))
        columns = min(columns, max(1, int(width / 1.3))) if width else columns
        rows = math.ceil(count / columns)
        self.columns = columns = math.ceil(count / rows)
        if self.ax is not None:
            self._panels, self.columns = in_own_axes(self.ax, count, columns)
            return self._panels
        size = width or WIDTHS["column" if columns == 1 else "page"], 0.4 + height * rows
        figure = new_figure(self.size if isinstance(self.size, tuple) else size)
        options: dict[str, Any] = {"squeeze": False, **shared}
        every = list(figure.subplots(rows, columns, **options).flat)
        for number, spare in enumerate(every[count:], count):
            spare.remove()
            every[number - columns].tick_params(labelbottom=True)
        self._panels = every[:count]
        return self._panels

    def label_edges(self, x: str | None = None, y: str | None = None) -> None:
        """For panels with shared axes: each label once for each row or column."""
        count, columns = len(self._panels), self.columns
        figure = self._panels[0].figure
        width, height = (pixels / figure.dpi for pixels in figure.bbox.size)
        # About 15 letters go to an inch.
        x = x and textwrap.fill(x, max(int(15 * width / columns), 14))
        y = y and textwrap.fill(y, max(int(13 * height / math.ceil(count / columns)), 9))
        for number, panel in enumerate(self._panels):
            if x is not None and number // columns == (count - 1) // columns:
                panel.set_xlabel(x)
            if y is not None and number % columns == 0:
                panel.set_ylabel(y)

    def finish(self, intervals: pd.DataFrame | None = None, seeds_shown: bool = False) -> Figure:
        """Add one legend for all panels, and say what the intervals are over."""
        figure = self.shown[0].get_figure(root=True)
        assert figure
        if self.only:
            own = (" ".join(text.split()) for text in self.only[1:4])
            self.shown[0].set_title("", loc="left")
            self.shown[0].set(**dict(zip(("title", "xlabel", "ylabel"), own, strict=True)))
        entries = {
            self.name(artist.get_gid(), 44): artist
            for panel in self._panels
            for artist in (*panel.lines, *panel.patches, *panel.collections)
            if artist.get_gid() and (panel in self.shown or _is_a_key(artist))
        }
        if self.ax is None:
            self._annotate(figure, entries, intervals, seeds_shown)
        elif entries:
            is_filled = bool(self.shown[0].images)  # A legend would hide a cell.
            place: dict[str, Any] = (
                {"loc": "lower left", "bbox_to_anchor": (1, 1)} if is_filled else {}
            )
            self.shown[0].legend(
                [*entries.values()], [*entries], frameon=False, fontsize="small", **place
            )
        supply_glyphs(figure)
        return figure

    def _annotate(
        self,
        figure: Figure,
        entries: Mapping[str, Artist],
        intervals: pd.DataFrame | None,
        seeds_shown: bool,
    ) -> None:
        width, height = figure.get_size_inches()
        if entries:
            longest = max(len(line) for entry in entries for line in entry.splitlines() or [""])
            columns = max(1, min(len(entries), int(width / (0.42 + 0.056 * longest))))
            look: dict[str, Any] = {"ncols": columns, "columnspacing": 1.2, "handlelength": 1.5}
            figure.legend([*entries.values()], [*entries], loc="outside upper center", **look)
            height += 0.15 * math.ceil(len(entries) / columns)
        if intervals is not None and len(intervals):
            note = textwrap.fill(_interval_note(intervals, seeds_shown), int(width * 19))
            figure.supxlabel(note, fontsize=6.5, color="0.35")
        if not isinstance(self.size, tuple):
            figure.set_figheight(height)


def _is_a_key(artist: Artist) -> bool:
    return isinstance(artist, Line2D) and not np.size(artist.get_xdata())


def _interval_note(estimates: pd.DataFrame, seeds_shown: bool) -> str:
    count, bases = basis_of(estimates)
    seeds = (
        "1 seed" if count == "1" else f"{count} seeds" + (" (small dots)" if seeds_shown else "")
    )
    kinds: Sequence[str] = [kind for kind in bases if kind != "none"]
    return (
        f"{seeds}; 95% intervals over {', or '.join(kinds)}" if kinds else f"{seeds}; no interval"
    )
