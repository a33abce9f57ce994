"""How long a policy with memory takes to recover when its task changes without a word."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from maml_analysis import report
from maml_analysis.analyses.analysis import Tabulation

if TYPE_CHECKING:
    import pandas as pd

    from maml_analysis.report import Evidence, Summary

_SHARE = 0.8
_STATES = {"carried on": "", "empty": "_alone"}


def recovery_times(evidence: Evidence) -> pd.DataFrame | None:
    """For each pass, the episodes after a change of task in which its mean is below a level.

    The level is four fifths of the way from an empty state's first score to its last, in that seed.
    Noise would make the first crossing early and the last one late, but leaves this count fair.
    A pass that ends below the level is `late`.
    """
    import pandas as pd

    score, sources = evidence.scores.main, evidence.sources("continual")
    methods = [method for method, own in sources.items() if own[0].record.get("trial_episodes")]
    columns = {state: score.name + suffix for state, suffix in _STATES.items()}
    table = evidence.tables["continual_progress"]
    is_change = (table["protocol"] == "sequential") & (table["stage"] > 1)
    changes = table[is_change & table["method"].isin(methods)]
    rows = []
    for (method, seed), own in changes.groupby(["method", "seed"], sort=False):
        first, last = score.sign * own.groupby("step")[columns["empty"]].mean().iloc[[0, -1]]
        for order_id, one in own.groupby("order_id") if last > first else ():
            for state, column in columns.items():
                curve = score.sign * one.groupby("step")[column].mean()
                is_below = curve < first + _SHARE * (last - first)
                found = {"state": state, "episodes": is_below.sum(), "late": is_below.iloc[-1]}
                rows.append({"method": method, "seed": seed, "order_id": order_id} | found)
    return pd.DataFrame(rows) if rows else None


def lines(evidence: Evidence) -> Iterator[str]:
    if (times := recovery_times(evidence)) is not None:
        said, late = report.spelled_by(evidence, times, "state", "episodes"), _late(times)
        yield f"Episodes after a change of task until it has {_SHARE:.0%} of an empty state's gain:"
        yield from (f"  {state}: {count}" for state, count in said.items())
        yield from [late] if late else []


def _late(times: pd.DataFrame) -> str:
    late = times.loc[times["state"] == "carried on", "late"]
    words = f"With the state carried on, {late.sum()} of {len(late)} passes ended below that"
    return f"{words}, so it may take longer." if late.any() else ""


def _summarise(times: pd.DataFrame, evidence: Evidence) -> Summary:
    found = evidence.estimates(times, ["method", "state"], "episodes")
    notes = [_late(times[times["method"] == method]) for method in found["method"]]
    caption = f"Episodes after a change of task until {_SHARE:.0%} of an empty state's gain."
    return report.laid_out(caption, found.assign(note=notes), ["method", "state"])


SUMMARIES = {
    "continual_recovery_time": Tabulation("continual_progress", _summarise, recovery_times)
}
