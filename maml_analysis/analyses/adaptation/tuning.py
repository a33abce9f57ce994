"""Choosing a step scale. A baseline that is tuned badly flatters whatever it is compared with."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

    from maml_analysis.scores import Score, Scores

SEARCH = (tuple(4.0**power for power in range(-3, 6)), (0.5, 2.0), (0.5**0.5, 2**0.5))
"""The rounds of a search. Each tries these multiples of the best scale so far, from 1."""


def best_of(sweep: pd.DataFrame, keys: Sequence[str], score: Score, scores: Scores) -> Any:
    """The values of `keys` with the best mean `score`. The family's first score breaks a tie.

    `sweep` has a row for each task and candidate, but none for one that blew the policy up.
    """
    merits = _merits(sweep, scores, keys)
    return merits.sort_values([score.name, scores.first.name], ascending=False).index[0]


def best_scale(sweep: pd.DataFrame, score: Score, scores: Scores) -> float:
    return float(best_of(sweep, ["step_scale"], score, scores))


def doubts(sweep: pd.DataFrame, tried: Iterable[float], score: Score, scores: Scores) -> list[str]:
    """The reasons to doubt the best scale."""
    merits, best, main = _merits(sweep, scores), best_scale(sweep, score, scores), scores.main
    by_scale = {scale: merits[score.name].get(scale, -math.inf) for scale in tried}
    found = [doubt] if (doubt := _grid_doubt(by_scale, best)) else []
    if merits[main.name].max() > merits[main.name][best]:
        other = merits[main.name].idxmax()
        found.append(f"has a worse {main} than {other:g}; to compare that, set tune_on to it")
    return found


def _merits(
    sweep: pd.DataFrame, scores: Scores, keys: Sequence[str] = ("step_scale",)
) -> pd.DataFrame:
    """Each candidate's means, with their signs such that more is better."""
    means = sweep.groupby(list(keys))[scores.names].mean()
    return means * [score.sign for score in scores]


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
