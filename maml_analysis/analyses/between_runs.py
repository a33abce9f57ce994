"""Every layer of one meta-policy against every layer of another, on states that both visit."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from pydantic import model_validator

from maml_analysis import figures, instruments, report, statistics
from maml_analysis.analyses.analysis import Analysis, Drawing, Work, episodes
from maml_analysis.config.analyses import OF_ADAPTING, LayerSettings, Measures, OwnCode
from maml_analysis.config.base import Index, Location
from maml_analysis.measures.catalogue import chosen_measures
from maml_analysis.seeding import generator

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from maml_analysis.figures import Canvas
    from maml_analysis.instruments.analysed_run import AnalysedRun, Row, Snapshot, Tables
    from maml_analysis.learning.parameters import Params
    from maml_analysis.learning.policy import Policy
    from maml_analysis.learning.sampling import TaskGroup
    from maml_analysis.report import Evidence
    from maml_analysis.store.run import RunFolder
    from maml_analysis.workers.pool import Workers


class BetweenRunsSettings(LayerSettings):
    """The similarity of every layer of one run or checkpoint to every layer of another."""

    other: Location | None = None
    """The second run; by default the same run."""
    other_checkpoint: Index | None = None
    """The second run's iteration; by default its last saved."""
    measures: Measures = ("cka_linear",)
    """Any of docs/measures.md."""

    other_network: OwnCode | None = None
    """The second run's own network, if it is another, to allow importing it."""

    @model_validator(mode="before")
    @classmethod
    def _with_its_network(cls, values: dict[str, Any]) -> dict[str, Any]:
        """An open run brings the network that the user named for it."""
        named = getattr(values.get("other"), "named", {}).get("network")
        return {"other_network": named} | values if named else values

    @model_validator(mode="after")
    def _names_the_other(self) -> Self:
        if self.other is None and self.other_checkpoint is None:
            raise ValueError("name what to compare with: --other RUN, or --other-checkpoint N")
        return self


def plan(analysed: AnalysedRun[BetweenRunsSettings]) -> Work:
    settings, other = analysed.settings, _other(analysed)
    instruments.chosen_layers(analysed)
    chosen_measures(settings.measures, settings.n_states)
    settings.warn_if_given(OF_ADAPTING, "between_runs, which does not adapt")
    analysed.other_policy(other, settings.other_network)
    tasks = len(analysed.draw_tasks())
    inputs: dict[str, Any] = {
        "other_checkpoint": other.iteration,
        "other": settings.other and other.run.path.resolve().name,
    }
    inputs["other_run"] = settings.other and other.key
    return Work(tasks, tasks * 2 * settings.eval_episodes, inputs)


def _other(analysed: AnalysedRun[BetweenRunsSettings]) -> Snapshot:
    return analysed.snapshots(
        analysed.settings.other or analysed.run, analysed.settings.other_checkpoint
    )


def compute(analysed: AnalysedRun[BetweenRunsSettings], workers: Workers) -> Tables:
    other = _other(analysed)
    policy = analysed.other_policy(other, analysed.settings.other_network)
    job = partial(_job, policy=policy, params=other.params)
    table = analysed.table(analysed.for_each_group(job, analysed.draw_tasks(), workers))
    name = other.run.path.resolve().name
    table = table.assign(other=name, other_checkpoint=other.iteration)
    shared = _shared_start(analysed, other, policy)
    return {"between_runs": table.assign(shared_start=shared) if shared else table}


def _shared_start(
    analysed: AnalysedRun[BetweenRunsSettings], other: Snapshot, policy: Policy
) -> str | None:
    """What makes two runs alike before either has found anything. Of one run, that is plain."""
    from maml_analysis.store.lineage import shared_start

    runs = analysed.run, other.run
    if runs[0].path.resolve() == runs[1].path.resolve():
        return None
    if trained := shared_start(runs[0].record, runs[1].record, *map(_history, runs)):
        return trained
    ours, theirs = (
        own.initial_params(generator(run.config.seed, "init"))
        for own, run in zip((analysed.policy, policy), runs, strict=True)
    )
    is_same = all(name in theirs and value.equal(theirs[name]) for name, value in ours.items())
    return "their first weights" if is_same and not any(run.record.start for run in runs) else None


def _history(run: RunFolder) -> pd.DataFrame:
    """A study's copy of a run from elsewhere has none."""
    import pandas as pd

    return run.metrics if (run.path / "metrics.csv").exists() else pd.DataFrame()


def _job(
    analysed: AnalysedRun[BetweenRunsSettings], group: TaskGroup, policy: Policy, params: Params
) -> list[Row]:
    measures = chosen_measures(analysed.settings.measures)
    other_group = replace(group, method=replace(group.method, policy=policy))
    ours, theirs = group.start(analysed.params), other_group.start(params)
    sources = analysed.probe_inputs(group, ours), analysed.probe_inputs(other_group, theirs)
    networks = {"other": theirs, "random_network": instruments.unrelated_network(other_group)}
    rows = []
    for task, states in enumerate(instruments.probe_states(analysed, group, *sources)):
        own = states.layers(analysed.policy, ours, task)
        for condition, network in networks.items():
            labels = instruments.task_rows(group, {}, condition=condition)[task]
            rows += [
                labels | {"layer": name, "other_layer": other_name} | row
                for other_name, other in states.layers(policy, network, task).items()
                for name in instruments.chosen_layers(analysed)
                for row in instruments.measured(measures, own[name], other, name == other_name)
            ]
    return rows


def _draw(table: pd.DataFrame, canvas: Canvas) -> Figure:
    pairs = table.groupby(["method", "measure"], sort=False)
    panels = iter(
        canvas.panels(2 * pairs.ngroups, 2 if pairs.ngroups < 4 else 4, 2.0, sharey="row")
    )
    for (method, measure), own in pairs:
        summary = statistics.estimates(own, ["condition", "layer", "other_layer"], "value")
        limits = (min(0.0, summary["value"].min()), max(1.0, summary["value"].max()))
        run = f"{own['other'].iloc[0]}, " if own["other"].nunique() == 1 else ""
        other = f"{run}iteration {own['other_checkpoint'].iloc[0]}"
        other += "".join(f"\n{textwrap.fill(f'They share {text}.', 34)}" for text in _shared(own))
        for condition, name in (("other", other), ("random_network", "a random network")):
            panel, rows = next(panels), summary[summary["condition"] == condition]
            figures.layer_against_layer(panel, canvas, own[own["condition"] == condition], limits)
            # The longer arm, since the other may be cut at the measure's range.
            arms = np.maximum(rows["high"] - rows["value"], rows["value"] - rows["low"])
            spread = f"\n(each within ± {arms.max():.2f})" if arms.notna().any() else ""
            panel.set(title=canvas.name(measure) + spread, xlabel=name)
            panel.set_ylabel(canvas.name(method, 24) if condition == "other" else "")
    return canvas.finish(summary)


def _shared(table: pd.DataFrame) -> list[str]:
    return list(table["shared_start"].dropna().unique()[:1]) if "shared_start" in table else []


def _lines(evidence: Evidence) -> Iterator[str]:
    table = evidence.tables["between_runs"].query("layer == other_layer")
    for condition, title in (
        ("other", "same layer of the other"),
        ("random_network", "of a random network"),
    ):
        yield from report.by_measure(evidence, table[table["condition"] == condition], title)
    for text in _shared(table):
        yield f"The two runs share {text}, and may be alike for that reason alone."


ANALYSIS = Analysis(
    settings=BetweenRunsSettings,
    tables=("between_runs",),
    plan=plan,
    compute=compute,
    lines=_lines,
    figures={"between_runs": Drawing("between_runs", _draw, "Layer against layer.")},
    procedure=lambda record: f"without adapting, and took its inputs from {episodes(record)}",
    positional=("other",),
)
