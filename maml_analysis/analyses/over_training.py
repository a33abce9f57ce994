"""An analysis that was made at several checkpoints: which rows go where, and how they are shown."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

    from maml_analysis.report import Evidence


def set_apart(evidence: Evidence, analysis: str, names: Sequence[str]) -> Evidence:
    """Its rows become a `series`. Only a run's end stays in the tables that findings are about."""
    from maml_analysis.store.keys import run_key

    tables, series = dict(evidence.tables), dict(evidence.series)
    if (main := tables.get(names[0])) is None or "checkpoint" not in main:
        return evidence
    counts = main.groupby("method")["checkpoint"].nunique()
    if not (several := list(counts.index[counts > 1])):
        return evidence
    sources, ends = evidence.sources(analysis), main.groupby("method")["checkpoint"].max()
    # A run that was also analysed at its end alone must not be its own rival.
    has_its_own = {run_key(own[0].run) for k, own in sources.items() if k not in several}
    for method in () if evidence.is_one_run else several:
        run = sources[method][0].run
        if run_key(run) in has_its_own or ends[method] != run.config.num_iterations:
            ends[method] = -1
    for name in [name for name in names if name in tables]:  # The main one stays first.
        table = tables.pop(name)
        series[name] = table[table["method"].isin(several)]
        if len(rows := table[table["checkpoint"] == table["method"].map(ends)]):
            tables[name] = rows
    return replace(evidence, tables=tables, series=series)


def series_of(table: str) -> Callable[[Evidence], pd.DataFrame | None]:
    return lambda evidence: evidence.series.get(table)


def course(evidence: Evidence, rows: pd.DataFrame, value: str, title: str) -> Iterator[str]:
    """A line with the mean at each checkpoint; of many, at some."""
    means = evidence.means(rows, "checkpoint", value)
    every = sorted(means)
    shown = sorted({*every[:: (len(every) + 5) // 6 or 1], *every[-1:]})
    if shown:
        yield f"  {title}: " + ", ".join(f"{means[k].value:z.4g} at {k}" for k in shown)
