"""One look for every figure: column width, embedded fonts, colour-blind safe colours."""

import io
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure

from maml_analysis.figures.fonts import without_glyph_warnings
from maml_analysis.figures.names import Methods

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

# Okabe and Ito's colours, then Paul Tol's muted ones.
PALETTE = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#332288", "#882255"),
    *("#999933", "#44AA99", "#AA4499", "#000000", "#999999", "#117733", "#CC6677", "#DDCC77"),
)
_METHODS = (
    *("maml-trpo", "anil-trpo", "boil-trpo", "cavia-trpo", "anil-ppo", "maml-ppo", "maml-vpg"),
    *("anil-vpg", "multitask-trpo", "metasgd-trpo", "promp", "oracle-trpo", "untrained"),
    *("multitask-ppo", "oracle-ppo"),
)
_AS_FOR_POLICIES = {name: f"{name}-trpo" for name in ("maml", "anil", "boil", "cavia", "metasgd")}
_AS_FOR_POLICIES |= {"reptile": "maml-ppo", "pretrained": "multitask-trpo"}
_REMEDIES: tuple[str, ...] = ("rehearsal", "packnet", "l2", "ewc", "mas", "shrink-perturb", "redo")
_REMEDIES += ("continual-backprop", "si")
_DRAWING = threading.RLock()


@contextmanager
def own_style(is_guest: bool = False) -> Iterator[None]:
    """Matplotlib's defaults and `RC`, whatever the caller set. All threads share those settings.

    A guest in the caller's own axes takes their style, except that text stays text.
    """
    styles: list[Any] = [{"text.parse_math": False}] if is_guest else ["default", RC]
    with _DRAWING, matplotlib.style.context(styles):
        yield


class _Figure(Figure):
    """It keeps its embedded fonts wherever it is saved, and shows itself without pyplot."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with _DRAWING, matplotlib.rc_context(RC), without_glyph_warnings():
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        self.savefig(png := io.BytesIO(), format="png", dpi=130)
        return png.getvalue()


def colours_for(methods: Methods) -> dict[str, str]:
    """A usual method has the same colour everywhere; other labels share out the free ones.

    Among the variants of one method, the plain one has its colour, or else the first. A remedy has
    its own, where that is free.
    """
    names, usual = list(methods), dict(zip(_METHODS, PALETTE, strict=False))
    usual |= {name: usual[like] for name, like in _AS_FOR_POLICIES.items()}
    fixed: dict[str, str] = {}
    for name in sorted(names, key=lambda name: name not in usual):
        is_plain = methods[name]["remedy"] not in _REMEDIES
        if is_plain and (colour := usual.pop(methods[name]["algo"], None)):
            fixed[name] = colour
    of_remedies = dict(zip(_REMEDIES, PALETTE[2:], strict=False))
    for name in names:
        if (colour := of_remedies.get(methods[name]["remedy"])) and colour not in fixed.values():
            fixed[name] = colour
    free = cycle([colour for colour in PALETTE if colour not in fixed.values()] or PALETTE)
    return {name: fixed.get(name) or next(free) for name in names}


def new_figure(size: tuple[float, float]) -> Figure:
    return _Figure(figsize=size, layout="constrained")


def encoded(figure: Figure) -> dict[str, bytes]:
    """PNG and PDF. The PDF carries no date, so that redrawing gives the same bytes."""
    png, pdf = io.BytesIO(), io.BytesIO()
    with own_style(), without_glyph_warnings():
        # With a layout engine, each save would first draw the whole figure for nothing.
        figure.set_dpi(200)
        if engine := figure.get_layout_engine():
            engine.execute(figure)
        figure.set_layout_engine(None)
        figure.savefig(png, format="png", dpi=200)
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return {"png": png.getvalue(), "pdf": pdf.getvalue()}
