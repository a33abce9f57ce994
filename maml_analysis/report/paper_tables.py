"""The summary tables of a paper: numbers with intervals, and the same laid out for reading."""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import pandas as pd

from maml_analysis.measures import intervals
from maml_analysis.report.estimates import (
    basis_of,
    comparison,
    estimates,
    last_step,
    with_gains,
)
from maml_analysis.report.markup import spelled


class Summary(NamedTuple):
    caption: str
    numbers: pd.DataFrame
    cells: pd.DataFrame
    """Text, with one column for each value of the table's last key."""


_Summaries = Iterator[tuple[str, Summary]]


def paper_tables(name: str, table: pd.DataFrame) -> dict[str, Summary]:
    found = _BY_TABLE[name](table) if name in _BY_TABLE else iter(())
    return {key: summary for key, summary in found if len(summary.numbers)}


def _laid_out(caption: str, numbers: pd.DataFrame, keys: Sequence[str]) -> Summary:
    if numbers.empty:
        return Summary(caption, numbers, numbers)
    *index, across = keys
    rows = []
    for key, group in numbers.groupby(index, sort=False):
        cells = {str(row[across]): spelled(row) for _, row in group.iterrows()}
        seeds, kinds = basis_of(group)
        basis = {"seeds": seeds, "interval over": ", or ".join(kinds)}
        rows.append(dict(zip(index, key, strict=True)) | cells | basis)
    columns = [*index, *map(str, numbers[across].unique()), "seeds", "interval over"]
    return Summary(caption, numbers, pd.DataFrame(rows, columns=columns).fillna("").astype(str))


def _mean(caption: str, table: pd.DataFrame, keys: Sequence[str], value: str) -> Summary:
    return _laid_out(caption, estimates(table, keys, value), keys)


def _training(metrics: pd.DataFrame) -> _Summaries:
    """What to tune by: it never saw a test task."""
    runs = metrics.groupby(["method", "seed"])
    late = metrics[metrics["iteration"] > 0.75 * runs["iteration"].transform("max")]
    late = late.assign(minutes=runs["seconds"].transform("max") / 60)
    scores = ["pre_return", "post_return", "pre_success", "post_success", "minutes"]
    long = late.melt(["method", "seed"], scores, "score")
    caption = "Scores on training tasks over the last quarter of the iterations, and a run's time."
    yield "training", _mean(caption, long, ["method", "score"], "value")


def _adaptation(table: pd.DataFrame) -> _Summaries:
    table = with_gains(table).assign(after="step " + table["step"].astype(str))
    keys, adapted = ["method", "after"], table[table["step"] > 0]
    for score, gain in (("return", "gain"), ("success", "success_gain")):
        yield score, _mean(f"Mean {score}.", table, keys, score)
        yield gain, _mean(f"Gain in {score} over step 0, task by task.", adapted, keys, gain)
        yield f"{score}_comparison", _comparison(table.dropna(subset=score), score)
    middle = estimates(table, keys, "return", intervals.interquartile_mean)
    yield "return_iqm", _laid_out("Interquartile mean of the return.", middle, keys)
    if table["task_class"].nunique() > 1:
        by_class = ["method", "task_class", "after"]
        for score in ("return", "success"):
            yield f"{score}_by_class", _mean(f"Mean {score} of each class.", table, by_class, score)


def _comparison(table: pd.DataFrame, score: str) -> Summary:
    methods = dict(list(table[table["step"] == 1].groupby("method", sort=False)))
    rows = [
        {"method": first, "other": second, "statistic": name} | found
        for first, second in combinations(methods, 2)
        for name, found in comparison(methods[first], methods[second], score).items()
    ]
    caption = f"One method against another in {score} after one step, on the same tasks."
    return _laid_out(caption, pd.DataFrame(rows), ["method", "other", "statistic"])


def _rep_change(table: pd.DataFrame) -> _Summaries:
    rows = last_step(table[table["against"] == "initial"])
    caption = "Each layer after the last step against the initial policy, and the controls."
    yield "rep_change", _mean(caption, rows, ["method", "measure", "layer", "condition"], "value")


def _attribution(table: pd.DataFrame) -> _Summaries:
    for name, value, unit in (
        ("attribution", "gain", "return"),
        ("success_attribution", "success_gain", "success"),
    ):
        yield (
            name,
            _mean(f"Shapley shares of the gain in {unit}.", table, ["method", "layer"], value),
        )


def _probe(table: pd.DataFrame) -> _Summaries:
    keys = ["method", "measure", "condition", "layer"]
    yield "probe", _mean("Held-out score of a linear probe.", table, keys, "value")


def _continual_metrics(table: pd.DataFrame) -> _Summaries:
    keys = ["protocol", "score", "metric", "method"]
    yield "continual_metrics", _mean("Continual-learning metrics.", table, keys, "value")


def _recovery(table: pd.DataFrame) -> _Summaries:
    changes = table.assign(
        lost=table["learned"] - table["final"], regained=table["recovered"] - table["final"]
    )
    long = changes.melt(list(table.columns), ["lost", "regained"], "change")
    caption = "Score lost on earlier tasks by the end, and regained by one more step."
    yield (
        "continual_recovery",
        _mean(caption, long, ["method", "protocol", "score", "change"], "value"),
    )


_BY_TABLE: dict[str, Callable[[pd.DataFrame], _Summaries]] = {
    "metrics": _training,
    "adaptation": _adaptation,
    "rep_change": _rep_change,
    "attribution": _attribution,
    "probe": _probe,
    "continual_metrics": _continual_metrics,
    "continual_recovery": _recovery,
}
