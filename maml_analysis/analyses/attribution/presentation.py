"""Attribution and sufficiency as figures, lines, tables and findings."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from maml_analysis import figures, report, statistics
from maml_analysis.analyses.analysis import Drawing, Question, Tabulation

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from maml_analysis.figures import Canvas
    from maml_analysis.instruments.analysed_run import Tables
    from maml_analysis.report import Answer, Namer, Summary

_ENOUGH = 0.8
"""A layer suffices if it gains this share of what all layers gain."""
_SCALING = "these shares depend on how the layers are scaled, and say nothing of which could adapt"


def _draw_shares(table: pd.DataFrame, canvas: Canvas) -> Figure:
    gain = figures.main_score(table, figures.GAINS)
    has_control = "gradient_share" in table and table["gradient_share"].notna().any()
    panels = canvas.panels(2 if has_control else 1, 2)
    labels = {gain: f"{figures.GAINS[gain]} (Shapley)"}
    labels |= {"gradient_share": "share of the squared gradient"} if has_control else {}
    for panel, (name, label) in zip(panels, labels.items(), strict=True):
        columns = table.columns.intersection([name, f"untrained_{name}"], sort=False)
        rows = table.melt(
            list(table.columns.difference(columns)), list(columns), "network", "_value"
        )
        rows = rows.rename(columns={"_value": name})
        summary = figures.dots(panel, canvas, rows, "layer", name, rows["network"] != name)
        figures.zero_line(panel)
        panel.set_ylabel(label)
    if len(columns) > 1:
        figures.key(panel, "before training", marker="o", markerfacecolor="white")
    return canvas.finish(summary, seeds_shown=True)


def _draw_sufficiency(table: pd.DataFrame, canvas: Canvas) -> Figure:
    gain = figures.main_score(table, figures.GAINS)
    (panel,) = canvas.panels(1)
    summary = figures.dots(panel, canvas, table, "layer", gain)
    figures.zero_line(panel)
    panel.axvline(table["layer"].nunique() - 1.5, color="0.75", linewidth=0.6, linestyle=":")
    panel.set(xlabel="what adapts, by a step tuned for it", ylabel=figures.GAINS[gain])
    return canvas.finish(summary, seeds_shown=True)


def _draw_freezing(table: pd.DataFrame, canvas: Canvas) -> Figure:
    label = "layers frozen, from the input up"
    return figures.by_method(table, canvas, "frozen_layers", label, figures.GAINS)


def _totals(table: pd.DataFrame, gain: str) -> pd.DataFrame:
    """Each task's whole gain."""
    return table.groupby(["method", "seed", "task", "task_class"], as_index=False)[gain].sum()


def _gain_lines(table: pd.DataFrame) -> dict[object, str]:
    successes = report.spelled_by(table, "layer", "success_gain")
    return {
        layer: f"  {layer}: {gain}" + (f", success {successes[layer]}" if successes else "")
        for layer, gain in report.spelled_by(table, "layer", "gain").items()
    }


def lines(tables: Tables) -> Iterator[str]:
    table = tables["attribution"]
    total = report.effect(_totals(table, "gain"), "gain")
    means = table.groupby("layer").mean(numeric_only=True)
    yield f"Where did this step's gain go? It changes the return by {total}. Each layer's share:"
    for layer, line in _gain_lines(table).items():
        own = means.loc[layer].dropna()
        controls = [f"{own[key]:{form}} {words}" for key, form, words in _CONTROLS if key in own]
        yield line + (f"  ({'; '.join(controls)})" if controls else "")
    if table["gain_error"].any():
        yield "The shares are sampled. The column gain_error has each task's standard error."
    if total.is_positive:
        best = means["gain"].idxmax()
        yield f"{best} earns the most: {means['gain'][best] / total.value:.0%} of the gain."
        yield f"But {_SCALING}."
    else:
        yield "There is no clear gain to share out."
    if "sufficiency" in tables:
        yield "Which layers could earn it alone? The gain from a step that is tuned for each:"
        yield from _gain_lines(tables["sufficiency"]).values()
    yield "The gain when adapting again with the first layers frozen:"
    for frozen, gain in report.spelled_by(tables["freezing"], "frozen_layers", "gain").items():
        yield f"  {frozen} frozen: {gain}"


_CONTROLS = (
    ("gradient_share", ".0%", "of the squared gradient"),
    ("untrained_gain", ".3g", "before training"),
    ("untrained_gradient_share", ".0%", "of the gradient then"),
)


def _by_layer(table: pd.DataFrame, caption: str, column: str) -> Summary | None:
    return (
        report.mean_table(caption, table, ["method", "layer"], column) if column in table else None
    )


def _which_earn(tables: Tables, name: Namer) -> Answer:
    gain = figures.main_score(tables["attribution"], figures.GAINS)

    def answer(rows: pd.DataFrame) -> Answer:
        total, words = report.effect(_totals(rows, gain), gain), figures.GAINS[gain]
        if not total.is_positive:
            return report.Answer(f"there is no clear {words} to share out, at {total}.")
        adapting = rows.loc[rows["adapts"], "layer"].unique()
        if len(adapting) == 1:
            return report.Answer(f"only {name(adapting[0])} adapts, for a {words} of {total}.")
        layer, verdict = report.top_layer(rows, gain, name, "earns")
        share = report.effect(rows[rows["layer"] == layer], gain)
        text = f"{verdict}, with {share}, or {share.value / total.value:.0%} of the {words}."
        return report.Answer(text, [_SCALING])

    return report.each_method(tables["attribution"], name, answer)


def _which_suffice(tables: Tables, name: Namer) -> Answer:
    gain = figures.main_score(tables["sufficiency"], figures.GAINS)

    def answer(rows: pd.DataFrame) -> Answer:
        layers, words = statistics.by(rows, "layer"), figures.GAINS[gain]
        together = layers.pop("all")
        if not (total := report.effect(together, gain)).is_positive:
            return report.Answer(f"even all layers together have no clear {words}, at {total}.")
        bar = together.assign(**{gain: _ENOUGH * together[gain]})
        margins = {layer: report.lead(own, bar, gain) for layer, own in layers.items()}
        shares = {
            k: f"{name(k)} ({own[gain].mean() / total.value:.0%})" for k, own in layers.items()
        }
        enough = [shares[layer] for layer, margin in margins.items() if margin.is_positive]
        short = [shares[layer] for layer, margin in margins.items() if margin.is_negative]
        parts = [f"yes for {figures.in_words(enough)}"] if enough else []
        parts += [f"no for {figures.in_words(short)}"] if short else []
        if unclear := [k for k in margins if shares[k] not in (*enough, *short)]:
            hardest = min(unclear, key=lambda layer: abs(margins[layer].value))
            listed = figures.in_words(shares[layer] for layer in unclear)
            parts.append(f"cannot tell for {listed}, where {margins[hardest].would_tell}")
        return report.Answer(f"{'; '.join(parts)}. Together they have a {words} of {total}.")

    found = report.each_method(tables["sufficiency"], name, answer)
    return found._replace(
        text=f"A layer suffices if alone it gains {_ENOUGH:.0%} of what all do. {found.text}"
    )


FIGURES = {
    "attribution": Drawing(
        "attribution", _draw_shares, "Where the step's gain went, beside where its gradient is."
    ),
    "sufficiency": Drawing("sufficiency", _draw_sufficiency, "What each layer gains alone."),
    "freezing": Drawing("freezing", _draw_freezing, "Adapting with the first layers frozen."),
}
SUMMARIES = {
    name: Tabulation(table, partial(_by_layer, caption=caption, column=column))
    for name, table, column, caption in (
        ("attribution", "attribution", "gain", "Shapley shares of the gain in return."),
        (
            "success_attribution",
            "attribution",
            "success_gain",
            "Shapley shares of the gain in success.",
        ),
        ("gradient_share", "attribution", "gradient_share", "Shares of the squared gradient norm."),
        (
            "untrained_attribution",
            "attribution",
            "untrained_gain",
            "Shapley shares before training.",
        ),
        ("sufficiency", "sufficiency", "gain", "The gain in return of each layer alone."),
        (
            "success_sufficiency",
            "sufficiency",
            "success_gain",
            "The gain in success of each layer alone.",
        ),
    )
}
QUESTIONS = (
    Question("Which layers earn the gain?", "attribution", _which_earn),
    Question("Which layers suffice?", "sufficiency", _which_suffice),
)
