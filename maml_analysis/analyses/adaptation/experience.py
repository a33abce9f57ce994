"""Episodes of experience: the one axis for gradient steps, searches and memory."""

from __future__ import annotations

from typing import TYPE_CHECKING

from maml_analysis.analyses.analysis import is_search

if TYPE_CHECKING:
    import pandas as pd

    from maml_analysis.instruments.analysed_run import Tables
    from maml_analysis.report import Evidence

BY_EPISODES = "adaptation_by_episodes"
"""A table that is only shown: every row, where the methods' steps are not of one size."""


def prepare(evidence: Evidence) -> Tables:
    """A policy with memory is given the steps of the others, so that methods meet on equal terms.

    Its step k is after as many episodes as their k steps. A state drifts beyond what it was trained
    for, so it adapts on no more than a trial; and on all of one only to match a step exactly.
    """
    table, sources = evidence.tables.get("adaptation"), evidence.sources("adaptation")
    records = {method: own[0].record for method, own in sources.items()}
    if table is None or not records or any(record.get("shots") for record in records.values()):
        return {}
    with_memory = {method for method, record in records.items() if record.get("trial_episodes")}
    sizes = {method: record["adapt_batch_size"] for method, record in records.items()}
    theirs = {sizes[k] for k in records.keys() - with_memory if records[k]["adapt_steps"]}
    is_counted = any(record.get("episodes") or is_search(record) for record in records.values())
    if not (with_memory or is_counted) and len(theirs) < 2:
        return {}
    every = table.assign(episodes=table["step"] * table["method"].map(sizes))
    if not with_memory:
        return {BY_EPISODES: every} | ({"adaptation": every} if is_counted else {})
    step, methods = table["step"], table["method"]
    trials = methods.map({k: records[k]["trial_episodes"] for k in with_memory})
    limits = trials - (trials % min(theirs) > 0 if theirs else 1)
    most = step.groupby(methods).transform("max").clip(upper=limits.clip(lower=1))
    size = most.clip(1, min(theirs, default=None)).where(trials.notna(), 1).astype(int)
    every["step"] = -(-step // size)
    on_steps = every[(step % size == 0) & (step <= most)]
    return {"adaptation": on_steps, BY_EPISODES: every}


def counts_episodes(table: pd.DataFrame) -> bool:
    """Of the prepared table: whether it has a policy with memory, a search or a budget."""
    return "episodes" in table


def after(table: pd.DataFrame, step: int) -> str:
    """`after one step`; or where episodes are counted, `after 10 episodes`."""
    counts = table.loc[table["step"] == step, "episodes"].dropna() if counts_episodes(table) else ()
    if not len(counts):
        return "after one step" if step == 1 else f"after {step} steps"
    most = int(max(counts))
    return f"after {'at most ' * (min(counts) < most)}{most} episode{'s' * (most != 1)}"


def adapting(table: pd.DataFrame) -> str:
    """The first step, as the subject of a sentence."""
    return after(table, 1).replace("after", "Adapting on") if counts_episodes(table) else "One step"


def some_counts(table: pd.DataFrame) -> pd.DataFrame:
    """Of many counts of episodes, a dozen or so, with each method's last and all of its steps."""
    by_method = table.groupby("method")["episodes"]
    few = table.loc[by_method.transform("nunique") <= 12, "episodes"]
    usual = [factor * 10**power for power in range(5) for factor in (1, 2, 5)]
    return table[table["episodes"].isin({0, *usual, *few, *by_method.max()})]
