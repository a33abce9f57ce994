"""Choosing a step scale. A baseline that is tuned badly flatters whatever it is compared with."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd


def best_scale(sweep: pd.DataFrame, tried: Iterable[float], score: str) -> tuple[float, list[str]]:
    """The scale with the best mean `score`, and the reasons to doubt it.

    `sweep` has a row for each task and scale, but none for a scale that blew the policy up.
    """
    means = sweep.astype({"success": float}).groupby("step_scale")[["success", "return"]].mean()
    best = float(means.sort_values([score, "return"], ascending=False).index[0])
    scores = {scale: means[score].get(scale, -math.inf) for scale in tried}
    doubts = [doubt] if (doubt := _grid_doubt(scores, best)) else []
    if means["success"].max() > means["success"][best]:
        other = means["success"].idxmax()
        doubts.append(f"has less success than {other:g}; to compare success, set tune_on to it")
    return best, doubts


def _grid_doubt(scores: Mapping[float, float], best: float) -> str | None:
    """Why a better scale may lie off this grid.

    Where the gain is a parabola in the scale, a grid of doublings misses at most 11% of it, and
    one of triplings 25%.
    """
    scales = sorted(scores)
    if len(scales) == 1 or best == 0:
        return None
    if best == scales[-1]:
        return "is the largest tried; try larger ones too"
    below, above = max((s for s in scales if s < best), default=0), scales[scales.index(best) + 1]
    if below == 0:
        return "is the smallest step tried; try smaller ones too"
    # Where long steps do no harm, as on bandits, there is a plateau and no peak to miss.
    has_peak = scores[scales[-1]] < scores[scales[0]]
    if has_peak and max(best / below, above / best) > 2.1:
        return f"is far from its neighbours; try more between {below:g} and {above:g}"
    return None
