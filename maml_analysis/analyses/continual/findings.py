"""What is learned and forgotten: printed lines, a paper's tables, and findings."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from maml_analysis import figures, report, statistics
from maml_analysis.analyses.analysis import Question, Tabulation
from maml_analysis.analyses.continual import comparing

if TYPE_CHECKING:
    import pandas as pd

    from maml_analysis.instruments.analysed_run import Tables
    from maml_analysis.report import Answer, Namer, Summary

_HEADLINE_METRICS = ("learned", "acc", "forgetting", "bwt", "fwt", "transfer_auc")


def _just_learned(matrix: pd.DataFrame) -> pd.DataFrame:
    return matrix[matrix["stage"] == matrix["eval_task"] + 1]


def nothing_to_forget(matrix: pd.DataFrame) -> str | None:
    """A caution, if the tasks were no better when just learned than before the sequence.

    Success must rise by 0.1 or end above 0.9. A return must rise by two standard errors.
    """
    rows = matrix[matrix["protocol"] == "sequential"]
    before, learned = rows[rows["stage"] == 0], _just_learned(rows)
    if rows["eval_task"].nunique() < 2:
        return None
    score = statistics.filled(rows, figures.SCORES)[-1]
    start, end = before[score].mean(), learned[score].mean()
    if score == "success":
        is_learned = end - start > 0.1 or end > 0.9
    else:
        errors = (each.reindex(columns=["return_error"]) for each in (before, learned))
        is_learned = end - start > 2 * sum((e**2).sum().item() for e in errors) ** 0.5 / len(before)
    if is_learned:
        return None
    evidence = f"their {score} was {start:.3g} before the sequence, and {end:.3g} when just learned"
    return f"the tasks were not clearly learned, so there was nothing to forget: {evidence}"


def lines(tables: Tables) -> Iterator[str]:
    metrics, matrix = tables["continual_metrics"].dropna(subset="value"), tables["continual_matrix"]
    if (remedy := metrics["remedy"].iloc[0]) != "none":
        yield f"With the remedy {remedy}:"
    headline = metrics[metrics["metric"].isin(_HEADLINE_METRICS)]
    for (protocol, score), rows in headline.groupby(["protocol", "score"], sort=False):
        yield f"  {protocol}, {score}: {report.listed(rows, 'metric')}"
    score = figures.main_score(matrix)
    if score == "success" and "auc_alone" not in set(metrics["metric"]):
        yield "transfer_auc needs each task learned alone as well: add --transfer."
    yield from _task_lines(matrix[matrix["protocol"] == "sequential"], score)
    if "continual_attribution" in tables:
        rows = tables["continual_attribution"].query("score == @score")
        yield f"Each layer's share of the {score} that an earlier task lost, and its linear CKA:"
        similarity = report.spelled_by(rows, "layer", "cka_linear")
        for layer, share in report.spelled_by(rows, "layer", "value").items():
            yield f"  {layer}: {share}" + (
                f"  (CKA {similarity[layer]})" if layer in similarity else ""
            )
    if "continual_recovery" in tables:
        rows = tables["continual_recovery"].query("score == 'return'")
        lost, regained = ((rows[name] - rows["final"]).mean() for name in ("learned", "recovered"))
        yield f"An earlier task lost {lost:.3g} in return, and a refresher regained {regained:.3g}."
    if "continual_plasticity" in tables:
        gains = list(report.spelled_by(tables["continual_plasticity"], "stage", "gain").values())
        yield f"A fresh task gains {gains[0]} before the sequence, and {gains[-1]} after it."


def _task_lines(matrix: pd.DataFrame, score: str) -> Iterator[str]:
    if matrix["eval_class"].nunique() < 2:
        return
    yield f"Each class's {score} before the sequence, when just learned, and at the end:"
    ends = (
        matrix[matrix["stage"] == 0],
        _just_learned(matrix),
        matrix[matrix["stage"] == matrix["stage"].max()],
    )
    means = [rows.groupby("eval_class", sort=False)[score].mean() for rows in ends]
    for name in means[0].index:
        yield f"  {name}: {' -> '.join(f'{each[name]:.3g}' for each in means)}"


def _summarise_metrics(table: pd.DataFrame) -> Summary:
    keys = ["protocol", "score", "metric", "method"]
    return report.mean_table("Continual-learning metrics.", table, keys, "value")


def _summarise_recovery(table: pd.DataFrame) -> Summary:
    changes = table.assign(
        lost=table["learned"] - table["final"], regained=table["recovered"] - table["final"]
    )
    long = changes.melt(list(table.columns), ["lost", "regained"], "change")
    caption = "Score lost on earlier tasks by the end, and regained by a refresher."
    return report.mean_table(caption, long, ["method", "protocol", "score", "change"], "value")


def _summarise_attribution(table: pd.DataFrame) -> Summary:
    caption = "Each layer's Shapley share of what an earlier task lost."
    return report.mean_table(caption, table, ["method", "score", "layer"], "value")


def _learned_and_forgotten(tables: Tables, name: Namer) -> Answer | None:
    matrix = tables["continual_matrix"].query("protocol == 'sequential'")
    score, metrics = figures.main_score(matrix), tables["continual_metrics"]
    forgetting = metrics[
        (metrics[["protocol", "score", "metric"]] == ["sequential", score, "forgetting"]).all(
            axis=1
        )
    ]
    if not (parts := statistics.ranked(forgetting, "method", "value")):
        return None
    matrices, texts = statistics.by(matrix, "method"), []
    shown = [method for method in matrices if method in parts]
    if len(shown) > 2:
        shown = [next(iter(parts)), next(reversed(parts))]
        texts.append(f"Of {len(parts)} methods, these have the highest and the lowest forgetting.")
    for method in shown:
        own, lost = matrices[method], report.effect(parts[method], "value")
        start = own.loc[own["stage"] == 0, score].mean()
        learned = report.effect(_just_learned(own), score)
        if lost.is_zero:
            fate = "forgets nothing"
        elif lost.is_positive or np.isnan(lost.low):
            fate = f"then forgets {lost}"
        elif lost.is_negative:
            fate = f"goes on improving (forgetting {lost})"
        else:
            fate = f"may or may not forget ({lost}: {lost.would_tell})"
        rise = f"takes a task's {figures.SCORES[score]} from {start:.3g} to {learned}"
        texts.append(f"{name(method)} {rise}, and {fate}.")
    cautions = {
        name(k): list(filter(None, [nothing_to_forget(own)])) for k, own in matrices.items()
    }
    return report.Answer(" ".join(texts), report.attributed(cautions))


def _which_forget(tables: Tables, name: Namer) -> Answer:
    score, table = figures.main_score(tables["continual_matrix"]), tables["continual_attribution"]
    table = table[table["score"] == score]

    def answer(rows: pd.DataFrame) -> Answer:
        total = report.effect(rows, "lost")
        # One order of one seed has no interval. Shares that mostly cancel are then taken for noise.
        sizes = rows.groupby("layer")["value"].mean().abs()
        if total.low <= 0 or total.value <= sizes.sum() / 2:
            return report.Answer(f"there is no clear loss to share out, at {total}.")
        layer, verdict = report.top_layer(
            rows[rows["layer"].map(sizes) > 0], "value", name, "forgets"
        )
        share = report.effect(rows[rows["layer"] == layer], "value")
        similarity = rows.groupby("layer")["cka_linear"].mean()
        part = f"{share.value / total.value:.0%} of the {figures.SCORES[score]} lost"
        text = f"{verdict}, with {share}, or {part}."
        drifter = similarity.idxmin() if similarity.notna().any() else layer
        return report.Answer(
            text + ("" if drifter == layer else f" By CKA, {name(drifter)} drifts most.")
        )

    # Those that change the most have the most to share out.
    order = list(statistics.ranked(table.assign(lost=table["lost"].abs()), "method", "lost"))
    return report.each_method(
        table.sort_values("method", key=lambda x: x.map(order.index), kind="stable"), name, answer
    )


SUMMARIES = {
    "continual_metrics": Tabulation("continual_metrics", _summarise_metrics),
    "continual_comparison": Tabulation("continual_metrics", comparing.differences),
    "continual_recovery": Tabulation("continual_recovery", _summarise_recovery),
    "continual_attribution": Tabulation("continual_attribution", _summarise_attribution),
}
QUESTIONS = (
    Question(
        "What is learned, and what is forgotten?", "continual_metrics", _learned_and_forgotten
    ),
    Question("Which layers forget?", "continual_attribution", _which_forget),
    Question(
        "Which learns a sequence fastest?", "continual_progress", comparing.which_learns_fastest
    ),
)
