"""The values that each reported quantity can take, at which its interval is cut."""

from math import inf

import pandas as pd

from maml_analysis.measures.catalogue import MEASURES

Range = tuple[float, float]

SHARE: Range = (0, 1)
_ANY: Range = (-inf, inf)
_SIZE: Range = (0, inf)

_RANGES: dict[str, Range] = {
    **{name: measure.range for name, measure in MEASURES.items()},
    **dict.fromkeys(
        ("success", "pre_success", "post_success", "accuracy", "dr_rem", "share"), SHARE
    ),
    **dict.fromkeys(("kl", "minutes"), _SIZE),
    **dict.fromkeys(("gradient_share", "untrained_gradient_share", "cka_drift"), SHARE),
    **dict.fromkeys(("r2", "transfer_auc"), (-inf, 1)),
    **dict.fromkeys(("rank_correlation", "success_gain"), (-1, 1)),
}
_MEANS_OF_THE_SCORE = ("learned", "auc", "auc_alone", "acc", "dr_accuracy", "dr_fwt")
_CHANGES_OF_THE_SCORE = ("bwt", "fwt", "dr_bwt", "forgetting", "forgetting_all_rows")


def range_of(row: pd.Series, column: str) -> Range:
    """The range of `column`. In a long table, the row's labels say what its `value` holds."""
    if column not in ("value", "lost"):
        return _RANGES.get(column, _ANY)
    # A user's measure may have the name of one of ours.
    if row.get("kind") == "custom":
        return _ANY
    own = _RANGES.get(row.get("measure", row.get("score", "")), _ANY)
    metric = row.get("metric", "acc")
    if metric in _CHANGES_OF_THE_SCORE or "change" in row or "lost" in row:
        return range_of_difference(own)
    if metric == "dr_bwt_plus":
        return 0, own[1]
    return own if metric in _MEANS_OF_THE_SCORE else _RANGES.get(metric, _ANY)


def range_of_difference(own: Range) -> Range:
    """Of two values that each lie in `own`."""
    low, high = own
    return low - high, high - low
