"""A few plain lines about one run's tables, computed from the numbers."""

from collections.abc import Callable, Iterator, Mapping

import pandas as pd

from maml_analysis.report.estimates import (
    HEADLINE_METRICS,
    estimates,
    last_step,
    unit_of,
    with_gains,
)
from maml_analysis.report.markup import spelled

Tables = Mapping[str, pd.DataFrame]
Lines = Iterator[str]


def summary_lines(analysis: str, tables: Tables) -> list[str]:
    tables = {name: table.assign(method="", seed=0) for name, table in tables.items()}
    main = next(iter(tables.values()))
    classes = main["task_class" if "task_class" in main else "eval_class"].unique()
    count = main["task" if "task" in main else "eval_task"].nunique()
    of_classes = f" of {', '.join(classes)}" if len(classes) > 1 else ""
    split, iteration = main["split"].iloc[0], main["checkpoint"].max()
    header = f"{count} {split} tasks{of_classes}, at iteration {iteration}."
    unit = unit_of(main)
    footer = f"Brackets are 95% intervals over {unit}s, for this one seed."
    if unit == "task" and len(classes) > 1 and _fewest_in_a_class(main) == 1:
        footer += " A class has only one task, so they also count the spread between classes."
    if main[unit].nunique() == 1:
        footer = f"There are no intervals: they need two or more {unit}s."
    return [header, *_LINES[analysis](tables), footer]


def _fewest_in_a_class(table: pd.DataFrame) -> int:
    return int(table.groupby("task_class")["task"].nunique().min())


def _spelled_by(table: pd.DataFrame, key: str, value: str) -> dict[object, str]:
    return {row[key]: spelled(row) for _, row in estimates(table, [key], value).iterrows()}


def _listed(table: pd.DataFrame, key: str, value: str = "value") -> str:
    return "; ".join(f"{name} {text}" for name, text in _spelled_by(table, key, value).items())


def _adaptation(tables: Tables) -> Lines:
    table = with_gains(tables["adaptation"])
    if "step_scale" in tables:
        yield f"Step scale {table['step_scale'].iloc[0]:g} was best on training tasks."
    returns, successes = (_spelled_by(table, "step", score) for score in ("return", "success"))
    for step, text in returns.items():
        yield f"  step {step}: return {text}" + (
            f", success {successes[step]}" if successes else ""
        )
    if table["task_class"].nunique() > 1:
        score = "success" if successes else "return"
        means = table.groupby(["task_class", "step"], sort=False)[score].mean()
        for name in table["task_class"].unique():
            yield f"  {name}: {score} {means[name].iloc[0]:.3g} -> {means[name].iloc[-1]:.3g}"
    for _, gain in estimates(table[table["step"] == 1], ["step"], "gain").iterrows():
        verdict = "" if gain["low"] > 0 else " This is no clear gain from adapting."
        yield f"One step changes the return by {spelled(gain)}.{verdict}"


def _rep_change(tables: Tables) -> Lines:
    table = last_step(tables["rep_change"].query("against == 'initial'"))
    yield f"After {table['step'].iloc[0]} inner steps, against the initial policy:"
    for (measure, layer), rows in table.groupby(["measure", "layer"], sort=False):
        values = _spelled_by(rows, "condition", "value")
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


def _attribution(tables: Tables) -> Lines:
    table = tables["attribution"]
    totals = table.groupby(["method", "seed", "task", "task_class"], as_index=False)["gain"].sum()
    total = estimates(totals, ["method"], "gain").iloc[0]
    yield f"Adapting changes the return by {spelled(total)}. Each layer's share:"
    shares, successes = (
        estimates(table, ["layer"], "gain"),
        _spelled_by(table, "layer", "success_gain"),
    )
    for _, share in shares.iterrows():
        success = f", success {successes[share['layer']]}" if successes else ""
        yield f"  {share['layer']}: {spelled(share)}{success}"
    if total["low"] > 0:
        best = shares.loc[shares["value"].idxmax()]
        yield f"{best['layer']} earns the most: {best['value'] / total['value']:.0%} of the gain."
    else:
        yield "There is no clear gain to share out."
    yield "The gain when adapting again with the first layers frozen:"
    for frozen, gain in _spelled_by(tables["freezing"], "frozen_layers", "gain").items():
        yield f"  {frozen} frozen: {gain}"


def _continual(tables: Tables) -> Lines:
    metrics = tables["continual_metrics"].dropna(subset="value")
    if (remedy := metrics["remedy"].iloc[0]) != "none":
        yield f"With the remedy {remedy}:"
    headline = metrics[metrics["metric"].isin(HEADLINE_METRICS)]
    for (protocol, score), rows in headline.groupby(["protocol", "score"], sort=False):
        yield f"  {protocol}, {score}: {_listed(rows, 'metric')}"
    if "continual_recovery" in tables:
        rows = tables["continual_recovery"].query("score == 'return'")
        lost, regained = ((rows[name] - rows["final"]).mean() for name in ("learned", "recovered"))
        yield f"An earlier task lost {lost:.3g} in return, and one step regained {regained:.3g}."
    if "continual_plasticity" in tables:
        gains = list(_spelled_by(tables["continual_plasticity"], "stage", "gain").values())
        yield f"A fresh task gains {gains[0]} before the sequence, and {gains[-1]} after it."


def _by_measure(table: pd.DataFrame, title: str) -> Lines:
    for measure, rows in table.groupby("measure", sort=False):
        values = _listed(rows, "layer") or f"undefined: {rows['reason'].iloc[0]}"
        yield f"  {measure}, {title}: {values}"


def _through_training(tables: Tables) -> Lines:
    table = tables["through_training"].query("against == 'initial'")
    yield from _by_measure(
        table[table["iteration"] == table["iteration"].max()], "last against first"
    )
    gains = list(_spelled_by(tables["training_gain"], "iteration", "gain").values())
    yield f"The gain of adapting went from {gains[0]} to {gains[-1]}."


def _between_runs(tables: Tables) -> Lines:
    table = tables["between_runs"].query("layer == other_layer")
    for condition, title in (
        ("other", "same layer of the other"),
        ("random_network", "of a random network"),
    ):
        yield from _by_measure(table[table["condition"] == condition], title)


def _probe(tables: Tables) -> Lines:
    for (measure, condition), rows in tables["probe"].groupby(["measure", "condition"], sort=False):
        yield f"  held-out {measure}, {condition}: {_listed(rows, 'layer')}"


_LINES: dict[str, Callable[[Tables], Lines]] = {
    "adaptation": _adaptation,
    "rep_change": _rep_change,
    "attribution": _attribution,
    "continual": _continual,
    "through_training": _through_training,
    "between_runs": _between_runs,
    "probe": _probe,
}
