"""How far each layer's representation moves with each inner step, beside three controls."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import TYPE_CHECKING, Literal

from maml_analysis import instruments, report
from maml_analysis.analyses.analysis import (
    Analysis,
    Drawing,
    Tabulation,
    Work,
    adapted_and_read,
)
from maml_analysis.config.analyses import LayerSettings, Measures
from maml_analysis.config.base import Count
from maml_analysis.measures.catalogue import Measure, Value

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from maml_analysis.instruments.layers import ProbeStates
    from maml_analysis.instruments.subject import Row, Subject, Tables
    from maml_analysis.learning.parameters import Params
    from maml_analysis.learning.sampling import TaskGroup
    from maml_analysis.report import Colours, Summary
    from maml_analysis.workers import Workers


class RepChangeSettings(LayerSettings):
    """How each layer's representation changes with each inner step, beside three controls."""

    adapt_steps: Count | None = 3
    """Inner steps on each task."""
    measures: Measures = ("cca", "cka_linear", "relative_change", "mean_shift_share")
    """Any of docs/measures.md, and kl for the whole policy."""
    states: Literal["initial", "adapted", "both"] = "initial"
    """Whose episodes the probe states come from: the policy before adapting, after, or both."""


_KL = "kl"


def plan(subject: Subject[RepChangeSettings]) -> Work:
    instruments.chosen_layers(subject), _layer_measures(subject)
    tasks, actors = len(subject.draw_tasks()), 2 if subject.settings.states == "both" else 1
    return Work(
        tasks, tasks * (subject.episodes_to_adapt + actors * subject.settings.eval_episodes)
    )


def compute(subject: Subject[RepChangeSettings], workers: Workers) -> Tables:
    return {
        "rep_change": subject.table(subject.for_each_group(_job, subject.draw_tasks(), workers))
    }


def _layer_measures(subject: Subject[RepChangeSettings]) -> list[Measure]:
    settings = subject.settings
    return instruments.chosen_measures(
        [each for each in settings.measures if each != _KL], settings.n_states
    )


def _job(subject: Subject[RepChangeSettings], group: TaskGroup) -> list[Row]:
    start = group.start(subject.params)
    steps = list(subject.adapting(group, start))
    path = [start, *(step.params for step in steps)]
    shuffled = instruments.shuffled_path(group, start, steps)
    networks = {"random_network": instruments.unrelated_network(group), "step0": start}
    for step in range(1, len(path)):
        networks[f"step{step}"] = path[step]
        networks[f"previous{step}"] = shuffled[step - 1]
        networks[f"initial{step}"] = instruments.shuffled_total(group, path, shuffled, step)
    actors = {"initial": [start], "adapted": [path[-1]], "both": [start, path[-1]]}
    sources = [subject.score(group, params) for params in actors[subject.settings.states]]
    rows = []
    for task, rng in enumerate(group.generators("states")):
        states = instruments.ProbeStates.draw(
            instruments.visited(task, *sources), subject.settings.n_states, rng
        )
        identity = instruments.task_rows(group, {})[task]
        rows += [identity | row for row in _task_rows(subject, states, networks, task)]
    return rows


def _comparisons(steps: int) -> Iterator[tuple[Row, str, str]]:
    """Each row's labels, with the names of its reference and of what is compared with it."""
    for step in range(1, steps + 1):
        for against, reference in (("initial", "step0"), ("previous", f"step{step - 1}")):
            conditions = {"adapted": f"step{step}", "shuffled": f"{against}{step}"}
            conditions |= {"random_network": "random_network", "input": "input"}
            for condition, other in conditions.items():
                yield {"step": step, "against": against, "condition": condition}, reference, other


def _task_rows(
    subject: Subject[RepChangeSettings],
    states: ProbeStates,
    networks: Mapping[str, Params],
    task: int,
) -> Iterator[Row]:
    policy, measures, names = (
        subject.policy,
        _layer_measures(subject),
        instruments.chosen_layers(subject),
    )
    layers = {name: states.layers(policy, params, task) for name, params in networks.items()}
    layers["input"] = dict.fromkeys(names, states.inputs(policy))
    known: dict[tuple[str, str], Sequence[Row]] = {}
    for labels, reference, other in _comparisons(subject.steps):
        if (reference, other) not in known:
            rows = [
                {"layer": name} | row
                for name in names
                for row in instruments.measured(
                    measures, layers[reference][name], layers[other][name], other != "input"
                )
            ]
            if _KL in subject.settings.measures:
                value = _kl(subject, states, networks[reference], networks.get(other), task)
                rows.append(
                    {"layer": policy.network.head, "measure": _KL}
                    | instruments.value_columns(value)
                )
            known[reference, other] = rows
        yield from (labels | row for row in known[reference, other])


def _kl(
    subject: Subject[RepChangeSettings],
    states: ProbeStates,
    reference: Params,
    other: Params | None,
    task: int,
) -> Value:
    """The mean over states of KL(reference || other)."""
    if other is None:
        return Value(math.nan, "distance", "the input is not a policy")
    old, new = (states.outputs(subject.policy, p, task).double() for p in (reference, other))
    return Value(float(subject.policy.distribution.kl(old, new).mean()), "distance")


_CONTROLS = {
    "shuffled": ("shuffled advantages", "0.1", "s"),
    "random_network": ("random network", "0.5", "^"),
    "input": ("the input", "0.72", "D"),
}


def _draw(table: pd.DataFrame, colours: Colours) -> Figure:
    """Against the initial policy. Within each layer, the inner steps run from left to right."""
    table = table[table["against"] == "initial"]
    methods, measures = table["method"].unique(), table["measure"].unique()
    figure, axes = report.panels(len(methods), len(measures))
    layers, steps = list(table["layer"].unique()), table["step"].max()
    summary = report.estimates(table, ["method", "measure", "condition", "layer", "step"], "value")
    summary["x"] = summary["layer"].map(layers.index) + 0.7 * (
        (summary["step"] - 0.5) / steps - 0.5
    )
    x_label = f"layer; steps 1 to {steps}" if steps > 1 else "layer"
    for (row, method), (column, measure) in product(enumerate(methods), enumerate(measures)):
        panel, own = axes[row, column], table[table["measure"] == measure]
        rows = summary[(summary["method"] == method) & (summary["measure"] == measure)]
        panel.set(ylabel=f"{measure} ({own['kind'].iloc[0]})", xlabel=x_label)
        if rows.empty:
            report.say_undefined(panel, own["reason"])
            continue
        styles = _CONTROLS | {"adapted": (f"{method}, adapted", colours[method], "o")}
        for condition, style in styles.items():
            _points(panel, rows[rows["condition"] == condition], *style)
        report.name_ticks(panel, [re.sub(r"^hidden(?=\d+$)", "h", layer) for layer in layers])
        panel.set_xlim(-0.5, len(layers) - 0.5)
        _show_flat_as_flat(panel)
    return report.finish(figure, summary)


def _points(panel: Axes, rows: pd.DataFrame, label: str, colour: str, marker: str) -> None:
    for _, steps in rows.groupby("layer"):
        panel.plot(steps["x"], steps["value"], color=colour, marker=marker, markersize=3, gid=label)
        panel.vlines(steps["x"], steps["low"], steps["high"], color=colour, linewidth=0.7)


def _show_flat_as_flat(panel: Axes) -> None:
    """Keep autoscaling from blowing rounding error up into a curve."""
    low, high = panel.get_ylim()
    if high - low < 1e-4:
        panel.set_ylim(low - 0.05, high + 0.05)


def _lines(tables: Tables) -> Iterator[str]:
    table = report.last_step(tables["rep_change"].query("against == 'initial'"))
    yield f"After {table['step'].iloc[0]} inner steps, against the initial policy:"
    for (measure, layer), rows in table.groupby(["measure", "layer"], sort=False):
        values = report.spelled_by(rows, "condition", "value")
        means = rows.groupby("condition", sort=False)["value"].mean().drop("adapted").dropna()
        controls = ", ".join(f"{name} {mean:.4g}" for name, mean in means.items())
        own = values.get("adapted") or f"undefined: {rows['reason'].iloc[0]}"
        yield f"  {measure} of {layer}: {own}" + (f"  ({controls})" if controls else "")
    real = (
        table[table["condition"] == "adapted"]
        .groupby(["measure", "layer"], sort=False)["value"]
        .mean()
    )
    if "relative_change" in real:
        moved = real["relative_change"]
        sizes = ", ".join(f"{layer} by {size:.1%}" for layer, size in moved[moved > 0].items())
        yield f"Moved, as a share of the layer's norm: {sizes or 'nothing'}."
        if (moved == 0).any():
            yield f"Unchanged: {', '.join(moved.index[moved == 0])}."
        hidden = [
            n for n in moved.index if moved[n] > 0.1 and real.get(("cka_linear", n), 0) > 0.99
        ]
        if hidden:
            yield f"CKA stays above 0.99 in {', '.join(hidden)}, and so misses this movement."
    yield "Movement is not cause: `attribution` tells which layers earn the gain."


def _summarise(table: pd.DataFrame) -> Summary:
    rows = report.last_step(table[table["against"] == "initial"])
    caption = "Each layer after the last step against the initial policy, and the controls."
    return report.mean_table(caption, rows, ["method", "measure", "layer", "condition"], "value")


_CAPTION = "Each layer after adapting, against the same layer before, beside three controls."
ANALYSIS = Analysis(
    settings=RepChangeSettings,
    tables=("rep_change",),
    plan=plan,
    compute=compute,
    lines=_lines,
    figures={"rep_change": Drawing("rep_change", _draw, _CAPTION)},
    summaries={"rep_change": Tabulation("rep_change", _summarise)},
    procedure=adapted_and_read,
)
