"""A few plain lines about one run's tables, computed from the numbers."""

from collections.abc import Callable, Iterator

import pandas as pd

from maml_analysis.report.markup import spelled
from maml_analysis.statistics.estimation import estimates, unit_of

Tables = dict[str, pd.DataFrame]
Lines = Iterator[str]


def summary_lines(lines: Callable[[Tables], Lines], tables: Tables) -> list[str]:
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
    return [header, *lines(tables), footer]


def _fewest_in_a_class(table: pd.DataFrame) -> int:
    return int(table.groupby("task_class")["task"].nunique().min())


def spelled_by(table: pd.DataFrame, key: str, value: str) -> dict[object, str]:
    return {row[key]: spelled(row) for _, row in estimates(table, [key], value).iterrows()}


def listed(table: pd.DataFrame, key: str, value: str = "value") -> str:
    return "; ".join(f"{name} {text}" for name, text in spelled_by(table, key, value).items())


def by_measure(table: pd.DataFrame, title: str) -> Lines:
    for measure, rows in table.groupby("measure", sort=False):
        values = listed(rows, "layer") or f"undefined: {rows['reason'].iloc[0]}"
        yield f"  {measure}, {title}: {values}"
