"""Does earlier learning help, which layers carry that, and does it turn into harm in the end?"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from maml_analysis import figures, report, statistics
from maml_analysis.analyses.analysis import Drawing, Question, Tabulation
from maml_analysis.analyses.continual.findings import layer_shares
from maml_analysis.analyses.continual.pooled import areas

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from maml_analysis.figures import Canvas
    from maml_analysis.report import Answer, Claim, Evidence, Summary
    from maml_analysis.statistics import Estimate

_LONG, _LATE = 20, 0.8
"""A sequence of more tasks than that is judged by those after this share of it."""
_EARLY = "in a later task's first updates"
_VERDICTS = {1: "it helps", -1: "it harms"}
_SIGNS = ("dormant_units", "effective_rank", "stable_rank", "weight_norm", "gradient_norm")


def _later_tasks(evidence: Evidence) -> pd.DataFrame | None:
    """Each one's mean score while it is learned, in the sequence and alone, and their `lead`."""
    score = evidence.scores.main
    rows = statistics.rows_where(evidence.tables["continual_progress"], protocol="sequential")
    if (found := areas(rows[rows["stage"] > 1], score)) is None:
        return None
    lead = score.sign * (found[score.name] - found[f"{score.name}_alone"])
    return found.assign(lead=lead, length=found.groupby("method")["stage"].transform("max"))


def _of_long_sequences(evidence: Evidence) -> pd.DataFrame | None:
    if (tasks := _later_tasks(evidence)) is None:
        return None
    return long if len(long := tasks[tasks["length"] > _LONG]) else None


def _judged(evidence: Evidence) -> pd.DataFrame | None:
    """All later tasks; but of a long sequence, where plasticity may be lost, only the last ones."""
    if (tasks := _later_tasks(evidence)) is None:
        return None
    return tasks[(tasks["length"] <= _LONG) | (tasks["stage"] > _LATE * tasks["length"])]


def _leads(evidence: Evidence, tasks: pd.DataFrame) -> dict[str, Estimate]:
    name, sign = evidence.scores.main.name, evidence.scores.main.sign
    ours = evidence.samples(tasks, "method", name)
    alone = evidence.samples(tasks.assign(**{name: tasks[f"{name}_alone"]}), "method", name)
    return {k: lead for k in ours if (lead := statistics.lead(ours[k], alone[k], sign))}


def _helps(evidence: Evidence) -> Answer | None:
    if (tasks := _judged(evidence)) is None or not (leads := _leads(evidence, tasks)):
        return None
    score, signs = evidence.scores.main, statistics.differs_from_zero(leads)
    details = {(method, f"{score.gain} over learning alone"): x for method, x in leads.items()}
    each = {method: _VERDICTS.get(signs.get(method, 0)) for method in leads}
    # The best and the worst, unless the same is said of both.
    order = sorted(leads, key=lambda method: (-signs.get(method, 0), -leads[method].value))
    shown = [order[0], order[-1]] if each[order[0]] != each[order[-1]] else order[:1]
    lengths = tasks.groupby("method")["length"].max()
    sentences = [
        f"For {evidence.name(k)}, {_in_words(evidence, lengths[k], report.said(leads[k]))}."
        for k in shown
    ]
    sentences += [] if signs else [report.by_chance([leads[shown[0]]], len(leads))]
    claims: list[Claim] = ["not zero"] if signs else []
    return report.Answer(
        report.verdict_by_method(evidence, each, details), sentences, claims, details, each
    )


def _in_words(evidence: Evidence, length: int, lead: str) -> str:
    which = "a task of the last fifth" if length > _LONG else "a later task"
    gain = f"a {evidence.scores.main.gain} of {lead}"
    return f"{which} has {gain} over learning it alone, on average while it is learned"


def _which_carry(evidence: Evidence) -> Answer | None:
    gain = f"{evidence.scores.main.gain} {_EARLY}"
    return layer_shares(evidence, "continual_transfer", "gained", gain, "helps")


def _foresight(evidence: Evidence) -> pd.DataFrame | None:
    """For each pass and measure: its rank correlation, just before a task, with its lead."""
    import pandas as pd

    tasks, stages = _of_long_sequences(evidence), evidence.tables.get("continual_plasticity")
    if tasks is None or stages is None or not (signs := statistics.filled(stages, _SIGNS)):
        return None
    passes = ["method", "seed", "order_id"]
    before = stages[[*passes, *signs]].assign(stage=stages["stage"] + 1)
    both = tasks.merge(before, on=[*passes, "stage"]).assign(tasks_learned=lambda x: x["stage"])
    columns = ["lead", *signs, "tasks_learned"]
    found = both.groupby(passes, sort=False)[columns].corr("spearman")["lead"]
    rows = found.rename_axis([*passes, "measure"]).reset_index(name="rank_correlation")
    return pd.DataFrame(rows[rows["measure"] != "lead"])


def lines(evidence: Evidence) -> Iterator[str]:
    score, tables = evidence.scores.main, evidence.tables
    if (heads := tables.get("continual_heads")) is not None and heads["eval_task"].is_unique:
        if len(retried := heads[heads["retries"] > 0]):
            places = ", ".join(str(task + 1) for task in retried["eval_task"])
            yield f"Tasks that were tried again after a plateau: {places}."
        heads = heads[heads["retries"] == 0].dropna(subset="head_from")
        pairs = [f"{a + 1} from {b + 1}" for a, b in heads[["eval_task", "head_from"]].to_numpy()]
        if pairs:
            yield f"Tasks that went on from an earlier one's head: {', '.join(pairs)}."
    if (tasks := _judged(evidence)) is not None:
        # All orders share a task's one curve alone, so they say nothing about its noise.
        yield report.sentence(
            _in_words(evidence, tasks["length"].max(), f"{tasks['lead'].mean():.3g}")
        )
    if "continual_transfer" in tables:
        rows = statistics.rows_where(tables["continual_transfer"], score=score.name)
        yield f"Each kept layer's share of the {score.gain} {_EARLY}, with no remedy:"
        shares = report.spelled_by(evidence, rows, "layer", "value")
        yield from (f"  {layer}: {share}" for layer, share in shares.items())


def _draw_leads(tasks: pd.DataFrame, canvas: Canvas) -> Figure:
    """A long sequence is shown in ten parts."""
    size = tasks["stage"].max() // 10 if tasks["stage"].max() > _LONG else 1
    (panel,) = canvas.panels(1)
    parts = tasks.groupby((tasks["stage"] - 1) // size)["stage"].transform("max")
    summary = figures.curves(panel, canvas, tasks.assign(stage=parts), "stage", "lead")
    figures.zero_line(panel)
    panel.set(
        xlabel="task" if size == 1 else f"task, by the mean of the last {size}",
        ylabel=f"{canvas.scores.main.gain}\nover learning alone",
    )
    return canvas.finish(summary, summary["is_marked"].any())


def _both_shares(evidence: Evidence) -> pd.DataFrame | None:
    import pandas as pd

    if "continual_transfer" not in evidence.tables:
        return None
    names = {"continual_transfer": "transfer", "continual_attribution": "forgetting"}
    parts = (evidence.tables[k].rename(columns={"value": name}) for k, name in names.items())
    return statistics.rows_where(
        pd.concat(parts, ignore_index=True), score=evidence.scores.main.name
    )


def _draw_shares(rows: pd.DataFrame, canvas: Canvas) -> Figure:
    score = canvas.scores.main
    values = {
        "transfer": f"transfer:\nearly {score.gain}",
        "forgetting": f"forgetting:\n{score.loss}",
    }
    return canvas.finish(figures.by_layer(rows, canvas, values)[1], seeds_shown=True)


def _share_table(table: pd.DataFrame, evidence: Evidence) -> Summary:
    caption = f"Each kept layer's Shapley share of the gain {_EARLY}, with no remedy."
    return report.mean_table(caption, evidence, table, ["method", "score", "layer"], "value")


def _foresight_table(rows: pd.DataFrame, evidence: Evidence) -> Summary:
    caption = "Rank correlation of a measure before a task with its gain over learning it alone."
    return report.mean_table(caption, evidence, rows, ["method", "measure"], "rank_correlation")


FIGURES = {
    "continual_lead": Drawing(
        "continual_progress",
        _draw_leads,
        "Each task's learning, against learning it alone.",
        _later_tasks,
    ),
    "continual_transfer": Drawing(
        "continual_transfer",
        _draw_shares,
        "Each layer's share of the transfer, and of the forgetting.",
        _both_shares,
    ),
}
SUMMARIES = {
    "continual_transfer": Tabulation("continual_transfer", _share_table),
    "continual_foresight": Tabulation("continual_progress", _foresight_table, _foresight),
}
QUESTIONS = (
    Question("Does earlier learning help?", "continual_lead", _helps),
    Question("Which layers carry the transfer?", "continual_transfer", _which_carry),
)
