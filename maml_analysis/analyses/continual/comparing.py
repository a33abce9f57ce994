"""One start or remedy against another, on the same orders of the same sequence."""

from __future__ import annotations

from itertools import combinations
from typing import TYPE_CHECKING

from maml_analysis import figures, report, statistics

if TYPE_CHECKING:
    import pandas as pd

    from maml_analysis.instruments.analysed_run import Tables
    from maml_analysis.report import Answer, Namer, Summary

_COMPARED = ("auc", "learned", "acc", "forgetting")


def _sequential(metrics: pd.DataFrame) -> pd.DataFrame:
    return metrics[metrics["protocol"] == "sequential"].dropna(subset="value")


def _on_shared_seeds(first: pd.DataFrame, second: pd.DataFrame) -> list[pd.DataFrame]:
    """The passes that both made. A seed draws its own orders, and the same for every method.

    Their ids depend on how many were drawn, so the second takes the first's.
    """
    passes = ["seed", "order"]
    ids = first[[*passes, "order_id"]].drop_duplicates(passes)
    second = second.drop(columns="order_id").merge(ids, on=passes)
    return [first.merge(second[passes].drop_duplicates()), second] if len(second) else []


def differences(metrics: pd.DataFrame) -> Summary:
    rows, found = _sequential(metrics), []
    for score, scored in statistics.by(rows, "score").items():
        for metric in _COMPARED:
            methods = statistics.by(scored[scored["metric"] == metric], "method")
            for first, second in combinations(methods, 2):
                if pair := _on_shared_seeds(methods[first], methods[second]):
                    keys = {"score": score, "method": first, "other": second, "metric": metric}
                    found.append(keys | statistics.difference(pair[0], pair[1], "value"))
    caption = "One method less another, on the same orders of the sequence."
    return report.laid_out(caption, found, ["score", "method", "other", "metric"])


def which_learns_fastest(tables: Tables, name: Namer) -> Answer | None:
    score, rows = figures.main_score(tables["continual_progress"]), tables["continual_metrics"]
    areas = _sequential(rows[(rows["score"] == score) & (rows["metric"] == "auc")])
    ranked = statistics.ranked(areas, "method", "value")
    if len(ranked) < 2:
        return None
    (best, own), *others = ranked.items()
    leads = {
        method: report.lead(pair[0], pair[1], "value")
        for method, theirs in others
        if (pair := _on_shared_seeds(own, theirs))
    }
    if not leads:
        return None
    when = "on average while a task is being learned"
    return report.best_of(best, leads, name, when, figures.SCORES[score])
