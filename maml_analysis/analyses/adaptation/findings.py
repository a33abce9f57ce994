"""Does adapting help, and which method is better?"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING

from maml_analysis import figures, report, statistics
from maml_analysis.analyses.adaptation.experience import adapting, after
from maml_analysis.analyses.adaptation.outside import with_outside
from maml_analysis.analyses.analysis import Question

if TYPE_CHECKING:
    import pandas as pd

    from maml_analysis.report import Answer, Claim, Evidence
    from maml_analysis.scores import Score
    from maml_analysis.statistics import Estimate, Sample

_VERDICTS = {1: "yes, for", -1: "it harms", 0: "cannot tell for"}
_VERBS = {1: "raises", 0: "changes", -1: "lowers"}


def _steps(evidence: Evidence, score: Score) -> dict[str, tuple[Sample, Sample]]:
    """Each method's scores after one step, and before it."""
    steps = evidence.by_method(evidence.tables["adaptation"].query("step <= 1"), "step", score.name)
    return {method: (own[1], own[0]) for method, own in steps.items() if 1 in own}


def gains(evidence: Evidence, score: Score) -> dict[str, Estimate]:
    return _gains(_steps(evidence, score), score)


def _gains(steps: Mapping[str, tuple[Sample, Sample]], score: Score) -> dict[str, Estimate]:
    found = {method: statistics.lead(*pair, score.sign) for method, pair in steps.items()}
    return {method: gain for method, gain in found.items() if gain}


def without_a_gain(evidence: Evidence) -> list[str]:
    """The methods whose gain could be tested, and is not shown."""
    every = gains(evidence, evidence.scores.main) if "adaptation" in evidence.tables else {}
    signs = statistics.differs_from_zero(every)
    return [key for key, gain in every.items() if gain.can_be_tested and signs.get(key) != 1]


def _does_adapting_help(evidence: Evidence) -> Answer | None:
    score = evidence.scores.main
    steps = _steps(evidence, score)
    if not (every := _gains(steps, score)):
        return None
    others = evidence.other_scores(evidence.tables["adaptation"])
    stuck = {method for method, pair in steps.items() if statistics.is_stuck(pair)}
    error, other_error = statistics.errors_by_score([*chain(*steps.values())], len(others))
    signs = statistics.differs_from_zero(every, error)
    details = {(method, score.gain): gain for method, gain in every.items()}
    verdict = _verdict(evidence, signs, list(every)) or report.cannot_tell(details)
    shown = {method: every[method] for method in signs} if signs and len(every) > 2 else every
    whose = adapting(evidence.tables["adaptation"])
    whose = whose if any(k.seeds > 1 for k in every.values()) else f"In that seed, {whose.lower()}"
    sentences = [f"{whose} {_effect(evidence, score, shown, signs)}."]
    sentences += [] if signs else [report.by_chance(every.values(), len(every))]
    claims: list[Claim] = ["not zero"] if signs else []
    for other in others:
        theirs = gains(evidence, other)
        details |= {(method, other.gain): gain for method, gain in theirs.items()}
        # Where the main score has been decided, this is no second chance.
        said = {*signs, *statistics.differs_from_zero(theirs, other_error)}
        own = {k: sign for k, sign in statistics.differs_from_zero(theirs).items() if k in said}
        apart = {k: gain for k, gain in theirs.items() if k in stuck or own.get(k) != signs.get(k)}
        if not signs and (second := _verdict(evidence, own, list(every))):
            verdict, claims = f"{verdict} in {score}; in {other}, {second}", ["not zero"]
        if apart:
            opening = "It" if apart.keys() <= stuck else "The scores disagree: it"
            opening = opening if apart.keys() & {*own, *stuck} else "Less clearly, it"
            sentences.append(f"{opening} {_effect(evidence, other, apart, own)}.")
    words = {method: "helps" if sign > 0 else "harms" for method, sign in signs.items()}
    return report.Answer(report.sentence(verdict), sentences, claims, details, words)


def _verdict(evidence: Evidence, signs: Mapping[str, int], methods: Sequence[str]) -> str | None:
    alike = {sign: [k for k in methods if signs.get(k, 0) == sign] for sign in _VERDICTS}
    if len(methods) in (len(alike[1]), len(alike[-1])):
        return "yes" if alike[1] else "no, it does harm"
    parts = (
        f"{_VERDICTS[k]} {report.named(evidence, own, len(methods))}"
        for k, own in alike.items()
        if own
    )
    return "; ".join(parts) if signs else None


def _effect(
    evidence: Evidence, score: Score, every: Mapping[str, Estimate], signs: Mapping[str, int]
) -> str:
    if all(gain.is_zero and not gain.room() for gain in every.values()):
        return f"was not seen to change the {score}"
    way, changes = report.moved(every, signs, score.sign)
    return f"{_VERBS[way]} the {score} by {report.for_each(evidence, changes)}"


def _which_method_is_better(evidence: Evidence) -> Answer | None:
    def field_of(rows: pd.DataFrame, score: Score) -> dict[str, Sample]:
        return evidence.samples(rows, "method", score.name)

    table, score = statistics.rows_where(with_outside(evidence), step=1), evidence.scores.main
    # One seed from outside can never be tested, and must not keep the others from a verdict.
    theirs = table[table["seed"] < 0]
    lone = {k: v for k, v in evidence.means(theirs, "method", score.name).items() if v.seeds == 1}
    rivals = table[~table["method"].isin(lone)]
    rivals, lone = (rivals, lone) if rivals["method"].nunique() > 1 else (table, {})
    when = after(table, 1)
    answer = report.best_method(
        evidence, "adaptation", rivals, field_of, when, gains(evidence, score)
    )
    asides = (
        [f"Left out, with too few seeds to test, is {report.for_each(evidence, lone)}."]
        if lone
        else []
    )
    if "outside" in evidence.tables and (
        later := {*evidence.tables["outside"]["method"]} - {*theirs["method"]}
    ):
        names = figures.in_words(map(evidence.name, sorted(later)))
        asides.append(f"Left out, with no score {when}, is {names}.")
    details = {(method, f"{score} {when}"): each for method, each in lone.items()}
    return answer and answer._replace(
        sentences=[*answer.sentences, *asides], details={**answer.details, **details}
    )


QUESTIONS = (
    Question("Does adapting help?", "adaptation", _does_adapting_help),
    Question("Which method is better?", "methods", _which_method_is_better),
)
