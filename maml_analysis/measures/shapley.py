"""Exact Shapley values."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from math import comb

import numpy as np


def coalitions(players: Sequence[str]) -> Iterator[frozenset[str]]:
    for size in range(len(players) + 1):
        yield from map(frozenset, combinations(players, size))


def shapley_values(
    players: Sequence[str], worth: Mapping[frozenset[str], np.ndarray]
) -> dict[str, np.ndarray]:
    """phi_i = sum over S without i of (v(S + i) - v(S)) / (n C(n - 1, |S|)) (Shapley 1953).

    `worth` holds v for every coalition, as arrays of any one shape.
    """
    n = len(players)
    return {
        player: np.sum(
            [
                (worth[others | {player}] - worth[others]) / (n * comb(n - 1, len(others)))
                for others in coalitions([other for other in players if other != player])
            ],
            axis=0,
        )
        for player in players
    }
