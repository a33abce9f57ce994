"""Adaptation as printed lines and as a paper's tables."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import combinations
from typing import TYPE_CHECKING, Any

from maml_analysis import report, statistics
from maml_analysis.analyses.analysis import Tabulation

if TYPE_CHECKING:
    import pandas as pd

    from maml_analysis.instruments.analysed_run import Tables
    from maml_analysis.report import Summary


def with_gains(adaptation: pd.DataFrame) -> pd.DataFrame:
    """Add each task's `gain` and `success_gain` over its own step 0."""
    first = adaptation.sort_values("step").groupby(["method", "seed", "task"])
    before = first[["return", "success"]].transform("first")
    return adaptation.assign(
        gain=adaptation["return"] - before["return"],
        success_gain=adaptation["success"] - before["success"],
    )


def lines(tables: Tables) -> Iterator[str]:
    table = with_gains(tables["adaptation"])
    if "step_scale" in tables:
        yield f"Step scale {table['step_scale'].iloc[0]:g} was best on training tasks."
    returns, successes = (
        report.spelled_by(table, "step", score) for score in ("return", "success")
    )
    for step, text in returns.items():
        yield f"  step {step}: return {text}" + (
            f", success {successes[step]}" if successes else ""
        )
    if table["task_class"].nunique() > 1:
        score = "success" if successes else "return"
        means = table.groupby(["task_class", "step"], sort=False)[score].mean()
        for name in table["task_class"].unique():
            yield f"  {name}: {score} {means[name].iloc[0]:.3g} -> {means[name].iloc[-1]:.3g}"
    for _, gain in statistics.estimates(table[table["step"] == 1], ["step"], "gain").iterrows():
        verdict = "" if gain["low"] > 0 else " This is no clear gain from adapting."
        yield f"One step changes the return by {report.spelled(gain)}.{verdict}"


def _by_step(table: pd.DataFrame) -> pd.DataFrame:
    return with_gains(table).assign(after="step " + table["step"].astype(str))


def _means(table: pd.DataFrame, score: str) -> Summary:
    return report.mean_table(f"Mean {score}.", _by_step(table), ["method", "after"], score)


def _gains(table: pd.DataFrame, score: str, column: str) -> Summary:
    caption = f"Gain in {score} over step 0, task by task."
    return report.mean_table(
        caption, _by_step(table).query("step > 0"), ["method", "after"], column
    )


def _interquartile_means(table: pd.DataFrame) -> Summary:
    keys = ["method", "after"]
    middle = statistics.estimates(_by_step(table), keys, "return", robust=True)
    return report.laid_out("Interquartile mean of the return.", middle, keys)


def _class_means(table: pd.DataFrame, score: str) -> Summary | None:
    if table["task_class"].nunique() < 2:
        return None
    keys = ["method", "task_class", "after"]
    return report.mean_table(f"Mean {score} of each class.", _by_step(table), keys, score)


def _comparisons(table: pd.DataFrame, score: str) -> Summary:
    methods = dict(
        list(table.dropna(subset=score).query("step == 1").groupby("method", sort=False))
    )
    rows = [
        {"method": first, "other": second, "statistic": name} | found
        for first, second in combinations(methods, 2)
        for name, found in statistics.comparison(methods[first], methods[second], score).items()
    ]
    caption = f"One method against another in {score} after one step, on the same tasks."
    return report.laid_out(caption, rows, ["method", "other", "statistic"])


_SUMMARIES: dict[str, Any] = {
    "return": partial(_means, score="return"),
    "gain": partial(_gains, score="return", column="gain"),
    "return_comparison": partial(_comparisons, score="return"),
    "success": partial(_means, score="success"),
    "success_gain": partial(_gains, score="success", column="success_gain"),
    "success_comparison": partial(_comparisons, score="success"),
    "return_iqm": _interquartile_means,
    "return_by_class": partial(_class_means, score="return"),
    "success_by_class": partial(_class_means, score="success"),
}
SUMMARIES = {name: Tabulation("adaptation", each) for name, each in _SUMMARIES.items()}
