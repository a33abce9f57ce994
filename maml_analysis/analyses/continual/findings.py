"""What is learned and forgotten, which layers forget, and which method learns fastest?"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from maml_analysis import report, statistics
from maml_analysis.analyses.analysis import Question
from maml_analysis.analyses.continual.learned import (
    Unlearned,
    just_learned,
    unlearned_tasks,
)

if TYPE_CHECKING:
    import pandas as pd

    from maml_analysis.report import Answer, Claim, Evidence
    from maml_analysis.scores import Score
    from maml_analysis.statistics import Estimate, Sample

_WORSE, _BETTER = "earlier tasks get worse", "earlier tasks go on improving"
_KEPT = "earlier tasks are kept to within"
_VERBS = {1: "rises", 0: "changes", -1: "falls"}


class _Course(NamedTuple):
    """Of a task's score, through one method's sequence."""

    before: Estimate
    learned: Estimate
    gain: Estimate
    loss: Estimate
    """From just learned to the end. `forgetting` starts from a maximum, which noise alone lifts."""


def _courses(evidence: Evidence, matrix: pd.DataFrame, score: Score) -> dict[str, _Course]:
    import pandas as pd

    last = matrix.groupby("method")["stage"].transform("max")
    earlier = matrix[matrix["eval_task"] + 1 < last]
    moments = {
        "before": matrix[matrix["stage"] == 0],
        "learned": just_learned(matrix),
        "then": just_learned(earlier),
        "final": earlier[earlier["stage"] == last[earlier.index]],
    }
    rows = pd.concat(moments, names=["moment"]).reset_index("moment")
    found = {}
    for method, own in evidence.by_method(rows, "moment", score.name).items():
        gain = statistics.lead(own["learned"], own["before"], score.sign)
        if (
            gain
            and "final" in own
            and (loss := statistics.lead(own["then"], own["final"], score.sign))
        ):
            before, learned = (statistics.mean(own[moment]) for moment in ("before", "learned"))
            found[method] = _Course(before, learned, gain, loss)
    return found


def _later(score: Score, loss: Estimate, sign: int = 0) -> str:
    """`sign` is that of the loss, if it is shown."""
    if loss.is_zero and not loss.room():
        return "is not seen to change"
    way, changes = report.moved({"": loss}, {"": sign}, -score.sign)
    return f"{_VERBS[way]} by {report.said(changes[''])}"


def _in_words(score: Score, course: _Course, sign: int = 0) -> str:
    learned = f"{course.before.value:.3g} to {report.said(course.learned)} as it is learned"
    return f"a task's {score} goes from {learned}, and later {_later(score, course.loss, sign)}"


def _fates(courses: Mapping[str, _Course], score: Score) -> dict[str, list[str]]:
    """Each thing that can be said of a sequence, with the methods for which it is shown."""
    learning = statistics.differs_from_zero({k: course.gain for k, course in courses.items()})
    losses = {method: course.loss for method, course in courses.items()}
    # Where no learning is shown, a loss is a second chance of a false claim.
    later = statistics.differs_from_zero(
        losses, *[] if learning else [statistics.SECOND_CHANCE_ERROR]
    )
    unclear = {k: loss for k, loss in losses.items() if learning.get(k) == 1 and k not in later}
    fates = {
        "tasks are learned": [k for k in learning if learning[k] > 0],
        "learning makes tasks worse": [k for k in learning if learning[k] < 0],
        _WORSE: [k for k in later if later[k] > 0],
        _BETTER: [k for k in later if later[k] < 0],
    }
    if score.margin:
        fates[f"{_KEPT} {score.margin:g}"] = statistics.is_equivalent(unclear, score.margin)
    return {words: methods for words, methods in fates.items() if methods}


def _learned_and_forgotten(evidence: Evidence) -> Answer | None:
    matrix = statistics.rows_where(evidence.tables["continual_matrix"], protocol="sequential")
    score = evidence.scores.main
    if not (courses := _courses(evidence, matrix, score)):
        return None
    fates, count, loss = _fates(courses, score), len(courses), f"{score.loss} by the end"
    later = dict.fromkeys(courses, 0) | dict.fromkeys(fates.get(_WORSE, ()), 1)
    later |= dict.fromkeys(fates.get(_BETTER, ()), -1)
    # Those that lose most and least, unless the same is said of both.
    order = sorted(courses, key=lambda method: (-later[method], -courses[method].loss.value))
    shown = [order[0], order[-1]] if later[order[0]] != later[order[-1]] else order[:1]
    details: dict[tuple[str, str], Estimate] = {}
    sentences, doubts, matrices = [], defaultdict(list), statistics.by(matrix, "method")
    for method in order:
        course, rows = courses[method], matrices[method]
        details |= {
            (method, f"{score.gain} by learning"): course.gain,
            (method, loss): course.loss,
        }
        words = [f"For {evidence.name(method)}, {_in_words(score, course, later[method])}."]
        words += [] if later[method] else [report.by_chance([course.loss], count)]
        if statistics.is_stuck([course.before.sample, course.learned.sample]):
            others = ((k, _courses(evidence, rows, k)[method]) for k in evidence.other_scores(rows))
            words += [report.sentence(_in_words(*pair)) for pair in others]
        unlearned = unlearned_tasks(rows, score)
        if rest := _without(evidence, rows, unlearned).get(method):
            details[method, f"{loss}, without {', '.join(unlearned.names.values())}"] = rest.loss
        if rest and method == shown[0]:
            words.append(f"But {unlearned.words}; on the others it {_later(score, rest.loss)}.")
        elif unlearned.caution:
            doubts[unlearned.caution].append(method)
        sentences += words if method in shown else []
    cautions = [f"for {report.named(evidence, own, count)}, {text}" for text, own in doubts.items()]
    claims: set[Claim] = {"a match" if words.startswith(_KEPT) else "not zero" for words in fates}
    each = {
        method: "; ".join(words for words in fates if method in fates[words]) for method in courses
    }
    verdict = _verdict(evidence, fates, count) or report.cannot_tell(details)
    return report.Answer(report.sentence(verdict), sentences, claims, details, each, cautions)


def _without(evidence: Evidence, matrix: pd.DataFrame, unlearned: Unlearned) -> dict[str, _Course]:
    if unlearned.are_all or not unlearned.names:
        return {}
    return _courses(
        evidence, matrix[~matrix["task_id"].isin(unlearned.names)], evidence.scores.main
    )


def _verdict(evidence: Evidence, fates: Mapping[str, Sequence[str]], methods: int) -> str:
    parts = [
        words if len(own) == methods else f"{words} for {report.named(evidence, own, methods)}"
        for words, own in fates.items()
    ]
    if parts and not any(words.startswith((_WORSE, _BETTER, _KEPT)) for words in fates):
        parts.append("cannot tell whether any are forgotten")
    return "; ".join(parts)


def _which_forget(evidence: Evidence) -> Answer | None:
    return layer_shares(
        evidence, "continual_attribution", "lost", evidence.scores.main.loss, "forgets"
    )


def layer_shares(evidence: Evidence, name: str, total: str, what: str, verb: str) -> Answer | None:
    """Which layer has most of the `total`, in the table of this `name`."""
    every = evidence.tables[name]
    table = statistics.rows_where(every, score=evidence.scores.main.name)
    if not (totals := evidence.means(table, "method", total)):
        return None
    # A rate's share can be 0 by chance. A layer is out only if it changes no score at all.
    moved = every[every["value"] != 0].groupby(["method", "layer"]).size().index
    shares = {
        method: {name: share for name, share in layers.items() if (method, name) in moved}
        for method, layers in evidence.by_method(table, "layer", "value").items()
    }
    return report.shared_out(evidence, totals, shares, what, verb)[0]


def _which_learns_fastest(evidence: Evidence) -> Answer | None:
    def field_of(rows: pd.DataFrame, score: Score) -> dict[str, Sample]:
        return evidence.samples(statistics.rows_where(rows, score=score.name), "method", "value")

    metrics, when = evidence.tables["continual_metrics"], "while a task is being learned"
    areas = statistics.rows_where(metrics, protocol="sequential", metric="auc")
    return report.best_method(evidence, "continual", areas, field_of, when)


QUESTIONS = (
    Question(
        "What is learned, and what is forgotten?", "continual_metrics", _learned_and_forgotten
    ),
    Question("Which layers forget?", "continual_attribution", _which_forget),
    Question("Which learns a sequence fastest?", "continual_progress", _which_learns_fastest),
)
