"""What two runs have in common. Two that share a start are alike for that reason alone."""

import numpy as np
import pandas as pd

from maml_analysis.store.keys import run_key
from maml_analysis.store.record import RunRecord


def shared_start(
    ours: RunRecord, theirs: RunRecord, our_metrics: pd.DataFrame, their_metrics: pd.DataFrame
) -> str | None:
    """The training that they share, in words that follow "they share". None if there is none."""
    if shared := _alike_iterations(our_metrics, their_metrics, ours.scores.names):
        lengths = sorted({run.config.num_iterations for run in (ours, theirs)})
        first = f"first {shared} iterations" if shared > 1 else "first iteration"
        return f"their {first} of {' and '.join(map(str, lengths))}"
    for one, other in ((ours, theirs), (theirs, ours)):
        key, _, iteration = (one.start or "").partition("@")
        if key == run_key(other):
            return f"one's first {iteration} iterations, from which the other started"
    is_same = (
        ours.start and str(ours.start).partition("@")[0] == str(theirs.start).partition("@")[0]
    )
    return "the run that both started from" if is_same else None


def _alike_iterations(ours: pd.DataFrame, theirs: pd.DataFrame, scores: list[str]) -> int:
    """Training repeats bit for bit, so the histories themselves show where two runs part."""
    columns = ["iteration", "loss", "kl", *(f"post_{name}" for name in scores)]
    length = min(len(ours), len(theirs))
    first, second = (
        each.reindex(columns=columns).to_numpy(float)[:length] for each in (ours, theirs)
    )
    is_alike = np.isclose(first, second, rtol=1e-9, atol=0, equal_nan=True).all(axis=1)
    # An update that moved nothing, as when no reward was found, shows nothing either.
    moved = np.nan_to_num(first[:, 2], nan=1) != 0
    alike = int(np.argmin([*is_alike, False]))
    return alike if moved[:alike].any() else 0
