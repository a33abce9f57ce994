"""What each column of a table holds: its range, at which an interval is cut, and its kind."""

from collections.abc import Mapping
from functools import cache
from math import inf
from typing import Any, NamedTuple

from maml_analysis.measures.catalogue import MEASURES
from maml_analysis.scores import Score, Scores


class Quantity(NamedTuple):
    low: float = -inf
    high: float = inf
    is_rate: bool = False
    """Whether it is made of trials that score 0 or 1. If all come out alike, room is left."""
    dependence: float = 1.0
    """How many times a mean's variance is that of independent tasks."""

    @property
    def change(self) -> "Quantity":
        """That of a difference between two."""
        return self._replace(low=self.low - self.high, high=self.high - self.low)


SHARE, RATE, _SIZE = Quantity(0, 1), Quantity(0, 1, True), Quantity(0, inf)
_OURS = {
    **{name: Quantity(*measure.range) for name, measure in MEASURES.items()},
    **dict.fromkeys(("dr_rem", "gradient_share", "untrained_gradient_share", "cka_drift"), SHARE),
    **dict.fromkeys(("share", "accuracy"), SHARE),
    **dict.fromkeys(("kl", "minutes"), _SIZE),
    **dict.fromkeys(("r2", "transfer_auc"), Quantity(-inf, 1)),
    "rank_correlation": Quantity(-1, 1),
}
_TOTALS = ("lost", "gained")
"""The columns that layers have shares of."""
FOLDS = 5
"""Of a probe's cross-validation."""
_CROSS_VALIDATED = 1 + FOLDS / (FOLDS - 1)
"""Folds are fitted on each other's tasks (Nadeau and Bengio 2003)."""
_MEANS_OF_THE_SCORE = ("learned", "auc", "auc_alone", "acc", "dr_accuracy", "dr_fwt")
_CHANGES_OF_THE_SCORE = ("bwt", "fwt", "dr_bwt", "forgetting", "forgetting_all_rows")


def of_score(score: Score) -> Quantity:
    return Quantity(*score.range, score.is_rate)


@cache
def _by_name(scores: Scores) -> dict[str, Quantity]:
    found = dict(_OURS)
    for score in scores:
        own, gain = of_score(score), scores.gain(score)
        found |= dict.fromkeys((when + score.name for when in ("", "pre_", "post_")), own)
        found |= dict.fromkeys((gain, f"untrained_{gain}"), own.change)
    return found


def quantity_of(row: Mapping[Any, Any], column: str, scores: Scores) -> Quantity:
    """In a long table, a row's labels say what its `value` holds."""
    if column not in ("value", *_TOTALS):
        return _by_name(scores).get(column, Quantity())
    # A user's measure may have the name of one of ours.
    if row.get("kind") == "custom":
        return Quantity()
    if "measure" in row:
        own = _OURS.get(row["measure"], Quantity())
        is_probe = row["measure"] in ("r2", "accuracy") and "condition" in row
        return own._replace(dependence=_CROSS_VALIDATED) if is_probe else own
    own, metric = _by_name(scores).get(row.get("score", ""), Quantity()), row.get("metric", "acc")
    # A layer that did not move has no share, for certain.
    if column == "value" and any(total in row for total in _TOTALS):
        return own.change._replace(is_rate=False)
    if metric in _CHANGES_OF_THE_SCORE or "change" in row or column in _TOTALS:
        return own.change
    if metric == "dr_bwt_plus":
        return own.change._replace(low=0)
    return own if metric in _MEANS_OF_THE_SCORE else _OURS.get(metric, Quantity())
