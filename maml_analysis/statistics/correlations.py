"""Correlations within each seed and task, so that their interval is one over seeds."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

_FEWEST = 3


def rank_correlations(
    table: pd.DataFrame, within: Sequence[str], columns: Sequence[str], other: str
) -> pd.DataFrame:
    """Spearman's, of each of `columns` with `other`, in each group of `within`.

    It is NaN where fewer than three rows have both, or where one of them does not vary.
    """
    grouped = table.groupby(list(within), sort=False)
    groups, ours = grouped.ngroup().to_numpy(), table[list(columns)].to_numpy(dtype=float)
    theirs = np.broadcast_to(table[[other]].to_numpy(dtype=float), ours.shape)
    known = np.tile(~np.isnan(ours + theirs), 2)
    ranks = pd.DataFrame(np.where(known, np.hstack([ours, theirs]), np.nan)).groupby(groups).rank()

    def sums(values: np.ndarray) -> np.ndarray:
        return np.stack([np.bincount(groups, column) for column in values.T], axis=1)

    counts = sums(known)
    x, y = np.hsplit(np.nan_to_num(ranks.to_numpy() - (counts[groups] + 1) / 2), 2)
    scale = np.sqrt(sums(x * x) * sums(y * y))
    is_defined = (scale > 0) & (counts[:, : len(columns)] >= _FEWEST)
    found = sums(x * y) / np.where(is_defined, scale, np.nan)
    return pd.DataFrame(found, grouped.size().index, list(columns))
