"""The change of representations as a figure, lines, a table and a finding."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from maml_analysis import figures, report, statistics
from maml_analysis.analyses.analysis import Drawing, Question, Tabulation

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from maml_analysis.figures import Canvas
    from maml_analysis.report import Answer, Evidence, Summary

_FLOORS = {"random_network": ("a random network", "-"), "input": ("the input", ":")}
_CKA_MISSES = "CKA misses some of this: it stays above 0.99 in a layer that moves"


def _after_adapting(table: pd.DataFrame) -> pd.DataFrame:
    return statistics.last_step(table[table["against"] == "initial"])


def _draw(table: pd.DataFrame, canvas: Canvas) -> Figure:
    """Similarities run from 0 to 1, so that a tiny change looks as small as it is."""
    table = _after_adapting(table)
    measures, layers = statistics.by(table, "measure"), list(table["layer"].unique())
    is_crowded = table["method"].nunique() * len(layers) > 3
    panels, summaries = canvas.panels(len(measures), 2 if is_crowded else 4, 1.6), []
    for panel, (measure, rows) in zip(panels, measures.items(), strict=True):
        panel.set_ylabel(canvas.name(measure))
        steps = rows[rows["condition"].isin(["adapted", "shuffled"])].dropna(subset="value")
        if steps.empty:
            figures.say_undefined(panel, rows["reason"])
            continue
        is_control = steps["condition"] == "shuffled"
        summaries.append(figures.dots(panel, canvas, steps, "layer", "value", is_control, layers))
        figures.key(panel, "a shuffled step", marker="o", markerfacecolor="white")
        if rows["kind"].iloc[0] == "similarity":
            _draw_floors(panel, rows, layers)
            panel.set_ylim(min(0, steps["value"].min()) - 0.02, 1.06)
        else:
            figures.zero_line(panel)
    return canvas.finish(summaries[0] if summaries else None, seeds_shown=True)


def _draw_floors(panel: Axes, rows: pd.DataFrame, layers: list[str]) -> None:
    """Each method's own, as a rule across its place."""
    methods = list(rows["method"].unique())
    width = min(0.75 / len(methods), 0.6)
    for condition, (label, style) in _FLOORS.items():
        means = rows[rows["condition"] == condition].groupby(["layer", "method"])["value"].mean()
        for (layer, method), value in means.dropna().items():
            left = layers.index(layer) + width * (methods.index(method) - len(methods) / 2)
            panel.plot(
                [left, left + width], [value] * 2, style, color="0.55", linewidth=0.9, gid=label
            )


def _means(table: pd.DataFrame, measure: str) -> pd.Series:
    rows = statistics.rows_where(table, condition="adapted", measure=measure)
    return rows.groupby("layer", sort=False)["value"].mean()


def _hidden_from_cka(table: pd.DataFrame) -> list[str]:
    """The layers of one method that move by over a tenth, at a CKA of over 0.99."""
    moved, similarity = _means(table, "relative_change"), _means(table, "cka_linear")
    return [name for name in moved.index if moved[name] > 0.1 and similarity.get(name, 0) > 0.99]


def lines(evidence: Evidence) -> Iterator[str]:
    table = _after_adapting(evidence.tables["rep_change"])
    yield f"After {table['step'].iloc[0]} inner steps, against the initial policy:"
    for (measure, layer), rows in table.groupby(["measure", "layer"], sort=False):
        values = report.spelled_by(evidence, rows, "condition", "value")
        means = rows.groupby("condition", sort=False)["value"].mean().drop("adapted").dropna()
        controls = ", ".join(f"{name} {mean:.4g}" for name, mean in means.items())
        own = values.get("adapted") or f"undefined: {rows['reason'].iloc[0]}"
        yield f"  {measure} of {layer}: {own}" + (f"  ({controls})" if controls else "")
    moved = _means(table, "relative_change")
    if len(moved):
        sizes = ", ".join(f"{layer} by {size:.1%}" for layer, size in moved[moved > 0].items())
        yield f"Moved, as a share of the layer's norm: {sizes or 'nothing'}."
        if (moved == 0).any():
            yield f"Unchanged: {', '.join(moved.index[moved == 0])}."
        if hidden := _hidden_from_cka(table):
            yield f"CKA stays above 0.99 in {', '.join(hidden)}, and so misses this movement."
    yield "Movement is not cause: `attribution` tells which layers earn the gain."


def _summarise(table: pd.DataFrame, evidence: Evidence) -> Summary:
    rows = _after_adapting(table)
    caption = "Each layer after the last step against the initial policy, and the controls."
    return report.mean_table(
        caption, evidence, rows, ["method", "measure", "layer", "condition"], "value"
    )


def _which_move(evidence: Evidence) -> Answer | None:
    """By the relative change, which also sees a shift of the mean; or else by the first measure."""
    table, name = _after_adapting(evidence.tables["rep_change"]), evidence.name
    usable = table[table["kind"].isin(["similarity", "distance"]) & (table["measure"] != "kl")]
    if (usable := usable.dropna(subset="value")).empty:
        return None
    measure = min(usable["measure"].unique(), key=lambda each: each != "relative_change")
    rows = statistics.rows_where(usable, measure=measure)
    unmoved, sign = (1, -1) if rows["kind"].iloc[0] == "similarity" else (0, 1)
    real, control = (
        evidence.by_method(statistics.rows_where(rows, condition=condition), "layer", "value")
        for condition in ("adapted", "shuffled")
    )
    details = {
        (method, f"{name(measure)} of {name(layer)}{words}"): statistics.mean(own[method][layer])
        for method, layers in real.items()
        for layer in layers
        for own, words in ((real, ""), (control, ", shuffled"))
        if layer in own.get(method, ())
    }
    moving = {
        m: {k: v.times(sign) for k, v in own.items() if v.varies_from(unmoved)}
        for m, own in real.items()
    }
    if not any(moving.values()):
        return report.Answer("No layer was seen to move.", [], [], details, {})
    top = report.top_layer(evidence, moving, details, "moves")
    what, layer = (
        f"{name(measure)} of {name(top.layer)}",
        report.layer_words(evidence, str(top.layer)),
    )
    numbers = f"the {name(measure)} of {layer} is {report.said(details[top.method, what])}"
    if shuffled := details.get((top.method, f"{what}, shuffled")):
        numbers += f", and {report.said(shuffled)} after a shuffled step"
    cautions = (
        [_CKA_MISSES] if any(map(_hidden_from_cka, statistics.by(table, "method").values())) else []
    )
    cautions.append("a layer can move without earning anything")
    return top.answer._replace(sentences=[f"For {name(top.method)}, {numbers}."], cautions=cautions)


_CAPTION = "Each layer after the last step, against the same layer before, beside its controls."
FIGURES = {"rep_change": Drawing("rep_change", _draw, _CAPTION)}
SUMMARIES = {"rep_change": Tabulation("rep_change", _summarise)}
QUESTIONS = (Question("Which layers move?", "rep_change", _which_move),)
