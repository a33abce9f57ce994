"""The figure, summary, lines and finding of any table with a `task` and a `value`."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

from maml_analysis import figures, report, statistics

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from maml_analysis.figures import Canvas
    from maml_analysis.report import Answer, Evidence, Summary

_RESULT = ["method", "seed", "checkpoint"]
_NO_LABELS = {*_RESULT, "family", "algo", "split", "task", "task_class", "value"}
_VALUE = "own value"
"""Under this name, no range is assumed for it."""
_MOST_PANELS, _MOST_LINES, _MOST_DETAILS = 12, 30, 200


def labels_of(table: pd.DataFrame) -> list[str]:
    """The columns that say what a value is of: those that it takes to tell a task's rows apart.

    Text is tried first, and then numbers, those with the fewest distinct values first. A column
    that is the same text throughout, as the name of a lone layer, is a label too.
    """
    others = [name for name in table if name not in _NO_LABELS and table[name].notna().any()]
    counts = table[others].nunique(dropna=False)
    labels = [name for name in others if counts[name] == 1 and _is_text(table[name])]
    repeats = table.duplicated([*_RESULT, "task"]).sum()
    for name in sorted(others, key=lambda name: (not _is_text(table[name]), counts[name])):
        # A value that no other task has is a result of this one.
        is_shared = table["task"].nunique() == 1 or table.groupby(name)["task"].nunique().max() > 1
        if (
            is_shared
            and (left := table.duplicated([*_RESULT, "task", *labels, name]).sum()) < repeats
        ):
            labels, repeats = [*labels, name], left
    return sorted(labels, key=others.index)


def _is_text(column: pd.Series) -> bool:
    return column.dtype.kind not in "iuf"


def _tidy(table: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Just its labels and values. A series has the checkpoint as one more label."""
    labels = labels_of(table)
    labels += ["checkpoint"] * bool(table.groupby("method")["checkpoint"].nunique().max() > 1)
    rows = table[["method", "seed", "task", "task_class", *labels]].assign(
        **{_VALUE: table["value"]}
    )
    texts = {k: rows[k].map(str, na_action="ignore") for k in labels if _is_text(rows[k])}
    gapped = (k for k in labels if k not in texts and rows[k].isna().any())
    texts |= {k: rows[k].map(f"{k} {{:g}}".format, na_action="ignore") for k in gapped}
    return rows.assign(**{k: own.fillna(f"no {k}") for k, own in texts.items()}), labels


def _words(name: Any, rows: pd.DataFrame, labels: list[str]) -> pd.Series:
    """Each row's labels as one text."""
    parts = [
        rows[key].map(name if rows[key].dtype.kind not in "iuf" else f"{key} {{:g}}".format)
        for key in labels
    ]
    return parts[0].str.cat(parts[1:], sep=", ") if parts else rows["method"].str[:0]


def draw(table: pd.DataFrame, canvas: Canvas, name: str) -> Figure | None:
    """Along its last label of numbers, or else its first of text. Any others make the panels."""
    rows, labels = _tidy(table)
    numbers = [key for key in labels if rows[key].dtype.kind in "iuf"]
    x, title = next(iter(numbers[::-1] + labels), "method"), canvas.name(name).replace("_", " ")
    rows = rows[["method", "seed", "task", "task_class", _VALUE]].assign(
        place=rows[x], panel=_words(canvas.name, rows, [key for key in labels if key != x])
    )
    parts = dict(islice(statistics.by(rows.dropna(subset=_VALUE), "panel").items(), _MOST_PANELS))
    if not parts:
        return None
    height = 1.8 if labels else 0.6 + 0.24 * rows["method"].nunique()
    panels = canvas.panels(len(parts), 3, height, sharex=bool(numbers))
    for panel, (words, own) in zip(panels, parts.items(), strict=True):
        mark: Any = figures.curves if numbers else figures.dots
        summary = mark(panel, canvas, own, "place" if labels else "method", _VALUE)
        panel.set_title(words)
        if x == "checkpoint":
            figures.mark_starts(panel, canvas, own.rename(columns={"place": x}), x)
    along = "training iteration" if x == "checkpoint" else canvas.name(x) if numbers else None
    canvas.label_edges(*(along, title) if labels else [title])
    if (left := rows["panel"].nunique() - len(parts)) > 0:
        panels[-1].set_title(f"{words}\n({left} more are in the summary)")
    return canvas.finish(summary, summary["is_marked"].any() if numbers else True)


def summarise(table: pd.DataFrame, evidence: Evidence, name: str) -> Summary:
    rows, labels = _tidy(table)
    keys = ["method", *(labels or ["of"])]
    return report.mean_table(
        f"The mean of {name}.", evidence, rows.assign(of=rows.get("of", name)), keys, _VALUE
    )


def _cells(evidence: Evidence, table: pd.DataFrame, name: str) -> pd.DataFrame:
    rows, labels = _tidy(table)
    return rows.assign(what=_words(evidence.name, rows, labels) if labels else name)


def lines(evidence: Evidence, name: str, question: str) -> Iterator[str]:
    rows = _cells(evidence, evidence.series.get(name, evidence.tables[name]), name)
    spelt = report.spelled_by(evidence, rows, "what", _VALUE)
    yield question
    yield from (f"  {what}: {text}" for what, text in islice(spelt.items(), _MOST_LINES))
    if len(spelt) > _MOST_LINES:
        yield f"  and {len(spelt) - _MOST_LINES} more in the table"


def answer(evidence: Evidence, name: str) -> Answer | None:
    """Nothing says whether more is better, so all that is claimed is that methods differ."""
    cells = evidence.samples(
        _cells(evidence, evidence.tables[name], name), ["method", "what"], _VALUE
    )
    if not cells:
        return None
    means = {key: statistics.mean(sample) for key, sample in cells.items()}
    by_label: dict[str, dict[str, Any]] = {}
    for (method, what), sample in cells.items():
        by_label.setdefault(what, {})[method] = sample
    leads = {
        (what, *pair): lead
        for what, field in by_label.items()
        for pair, lead in statistics.pairwise_leads(statistics.ranked(field)).items()
    }
    signs, details = statistics.differs_from_zero(leads), dict(islice(means.items(), _MOST_DETAILS))
    what = next(iter([key[0] for key in signs] or by_label))
    where = "" if what == name else f" at {what}"
    numbers = report.for_each(evidence, {k: means[k, what] for k in by_label[what]})
    sentences = [f"The mean{where} is {numbers}."]
    sentences += [f"The table has all {len(by_label)} values."] if len(by_label) > 1 else []
    if not leads:
        return report.Answer(sentences[0], sentences[1:], [], details, {})
    if not signs:
        verdict = report.sentence(f"{report.cannot_tell(details)} whether the methods differ")
        return report.Answer(verdict, sentences, [], details, {})
    key = max((key for key in signs if key[0] == what), key=lambda key: abs(leads[key].value))
    higher, lower = map(evidence.name, key[1:][:: signs[key]])
    gap = report.said(leads[key] if signs[key] > 0 else -leads[key])
    sentences += [f"{len(signs)} of {len(leads)} differences are shown."] if len(leads) > 1 else []
    verdict = f"It is higher for {higher} than for {lower}{where}, by {gap}."
    return report.Answer(verdict, sentences, ["not zero"], details, {})
