"""A few plain lines about one run's tables, computed from the numbers."""

from collections.abc import Callable, Iterator

import pandas as pd

from maml_analysis.config.methods import WITH_MEMORY
from maml_analysis.report.evidence import Evidence
from maml_analysis.report.findings import said
from maml_analysis.statistics.estimation import unit_of

Lines = Iterator[str]


def summary_lines(lines: Callable[[Evidence], Lines], evidence: Evidence) -> list[str]:
    main = next(iter(evidence.tables.values()))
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
    return [header, *lines(evidence), footer, *(f"Caution: {text}." for text in evidence.doubts)]


def _fewest_in_a_class(table: pd.DataFrame) -> int:
    return int(table.groupby("task_class")["task"].nunique().min())


def spelled_by(evidence: Evidence, table: pd.DataFrame, key: str, value: str) -> dict[object, str]:
    return {label: said(each) for label, each in evidence.means(table, key, value).items()}


def listed(evidence: Evidence, table: pd.DataFrame, key: str) -> str:
    spelt = spelled_by(evidence, table, key, "value")
    return "; ".join(f"{name} {text}" for name, text in spelt.items())


def by_measure(evidence: Evidence, table: pd.DataFrame, title: str) -> Lines:
    for measure, rows in table.groupby("measure", sort=False):
        values = listed(evidence, rows, "layer") or f"undefined: {rows['reason'].iloc[0]}"
        yield f"  {measure}, {title}: {values}"


CONTROLS = {"shuffled": "a shuffled step", "other_task": "another task's state"}
"""Each kind of learner's main control, by its `condition`."""


def control_words(table: pd.DataFrame) -> str:
    return ", or ".join(words for k, words in CONTROLS.items() if (table["condition"] == k).any())


def step_words(table: pd.DataFrame) -> str:
    """What its `step` counts."""
    kinds = set(table["algo"].isin(WITH_MEMORY))
    return ", or ".join("episodes" if has_memory else "inner steps" for has_memory in sorted(kinds))
