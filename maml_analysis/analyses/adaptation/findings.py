"""Does adapting help, and which method is better?"""

from __future__ import annotations

from typing import TYPE_CHECKING

from maml_analysis import figures, report, statistics
from maml_analysis.analyses.adaptation.summaries import with_gains
from maml_analysis.analyses.analysis import Question
from maml_analysis.config.methods import method_of

if TYPE_CHECKING:
    import pandas as pd

    from maml_analysis.instruments.analysed_run import Tables
    from maml_analysis.report import Answer, Effect, Namer


def _after_one_step(tables: Tables) -> tuple[pd.DataFrame, str]:
    table = with_gains(tables["adaptation"])
    return table[table["step"] == 1], figures.main_score(table)


def gains(tables: Tables) -> dict[str, Effect]:
    """Each method's, from one step, in the main score."""
    rows, score = _after_one_step(tables)
    column = "gain" if score == "return" else "success_gain"
    return {name: report.effect(own, column) for name, own in statistics.by(rows, "method").items()}


def _does_adapting_help(tables: Tables, name: Namer) -> Answer | None:
    if not (every := gains(tables)):
        return None
    score = figures.SCORES[figures.main_score(tables["adaptation"])]
    helped = {method: gain for method, gain in every.items() if gain.is_positive}
    hurt = {method: gain for method, gain in every.items() if gain.is_negative}
    unmoved = [method for method, gain in every.items() if gain.is_zero]
    unclear = {k: gain for k, gain in every.items() if k not in (*helped, *hurt, *unmoved)}
    if helped:
        texts = ["Yes." if len(helped) == len(every) else "For some methods."]
        texts.append(f"One step raises the {score} by {report.for_each(helped, name)}.")
    else:
        texts = ["Cannot tell." if unclear else "No."]
    if hurt:
        texts.append(f"One step changes the {score} by {report.for_each(hurt, name)}, a loss.")
    if unmoved:
        texts.append(f"It changes nothing for {figures.in_words(map(name, unmoved))}.")
    if unclear:
        largest = max(unclear, key=lambda method: abs(unclear[method].value))
        needs = (f"for {name(largest)}, " if len(unclear) > 1 else "") + unclear[largest].would_tell
        texts.append(
            f"The change in {score} is unclear at {report.for_each(unclear, name)}: {needs}."
        )
    return report.Answer(" ".join(texts))


def _which_method_is_better(tables: Tables, name: Namer) -> Answer | None:
    rows, score = _after_one_step(tables)
    # An oracle is told the task, and so is no rival.
    is_oracle = rows["algo"].map(method_of) == "oracle"
    rivals = rows[~is_oracle]
    if rivals["method"].nunique() < 2:
        return None
    (best, own), *others = statistics.ranked(rivals, "method", score).items()
    leads = {method: report.lead(own, theirs, score) for method, theirs in others}
    text, cautions = report.best_of(best, leads, name, "after one step", figures.SCORES[score])
    return report.Answer(text, [*cautions, "oracles are left out"] if is_oracle.any() else cautions)


QUESTIONS = (
    Question("Does adapting help?", "adaptation", _does_adapting_help),
    Question("Which method is better?", "methods", _which_method_is_better),
)
