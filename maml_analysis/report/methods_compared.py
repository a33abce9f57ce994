"""The words for which method is better, or that two match."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from maml_analysis.report.evidence import Evidence
from maml_analysis.report.findings import (
    SECOND_CHANCE_ERROR,
    Answer,
    Claim,
    cannot_tell,
    named,
    said,
    sentence,
)
from maml_analysis.report.likeness import context_of
from maml_analysis.scores import Score
from maml_analysis.statistics import claims
from maml_analysis.statistics.claims import Contest
from maml_analysis.statistics.intervals import ERROR
from maml_analysis.statistics.samples import Estimate, Sample, mean

Field = Mapping[str, Sample]
"""Each method's scores."""


class Margin(NamedTuple):
    size: float
    words: str


def margin_of(score: Score, gains: Sequence[Estimate] = ()) -> Margin | None:
    """The declared one; or a tenth of the least that these gains can be, to two digits."""
    if score.margin:
        return Margin(score.margin, f"to within {score.margin:g} in {score}")
    least = min((gain.usual.low if gain.can_be_tested else 0 for gain in gains), default=0) / 10
    if not least > 0:
        return None
    unit = 10.0 ** (math.floor(math.log10(least)) - 1)
    size = math.floor(least / unit) * unit
    return Margin(size, f"to within {size:g} in {score}, a tenth of their gain")


def is_stuck(score: Score, field: Field) -> bool:
    """Whether every task of every seed is at one end of its range."""
    ends = filter(math.isfinite, score.range)
    return any(not any(sample.varies_from(end) for sample in field.values()) for end in ends)


def best_method(
    evidence: Evidence,
    analysis: str,
    fields: Mapping[Score, Field],
    when: str,
    margin: Margin | None,
) -> Answer | None:
    """`when` says of what moment the scores are."""
    score, name = evidence.scores.main, evidence.name
    if len(field := fields[score]) < 2:
        return None
    contest = claims.beats_every_rival({score: field}, score.sign)[score]
    leader, leads = contest.leader, {key: each for key, each in contest.leads.items() if each}
    if not leads:
        return None
    methods, stuck = [leader, *contest.leads], is_stuck(score, field)
    details = {(method, f"{score} {when}"): mean(field[method]) for method in methods}
    details |= {(method, f"lead of {name(leader)} over it"): each for method, each in leads.items()}
    behind = list(leads) if contest.is_won else _behind(leader, field, score)
    matches = claims.is_equivalent(leads, margin.size) if margin and not stuck else []
    match = (
        f"{named(evidence, matches, len(field))} match{'' if matches[1:] else 'es'}"
        if matches
        else ""
    )
    match = f"{match} {name(leader)} {margin.words}" if margin and match else ""
    made: set[Claim] = {"a lead"} if behind else set()
    sentences = [sentence(f"{when}, {_lead(evidence, contest, score, field)}")]
    if contest.is_won:
        verdict = name(leader)
        sentences += [f"Yet {match}."] if matches else []
    elif {*matches, *behind} == set(contest.leads) and not set(matches) <= set(behind):
        verdict = f"It is a tie: {match}"
    else:
        verdict = cannot_tell(details).capitalize()
        sentences += [f"{match}."] if matches else []
    if not contest.is_won and next(iter(leads.values())).usual.low > 0:
        unclear = [
            k
            for k in contest.leads
            if k not in leads or not claims.differs_from_zero({k: leads[k]})
        ]
        if unclear and len(field) > 2:
            sentences.append(f"Its lead over {named(evidence, unclear, len(field))} is not clear.")
    elif behind and not contest.is_won:
        sentences.append(f"{name(leader)} is ahead of {named(evidence, behind, len(field))}.")
    for other in (other for other in fields if other != score and len(fields[other]) > 1):
        error = ERROR if stuck else SECOND_CHANCE_ERROR
        second = claims.beats_every_rival({other: fields[other]}, other.sign, error)[other]
        if disagrees := second.is_won and not (contest.is_won and second.leader == leader):
            verdict += f"{'' if match and match in verdict else f' in {score}'}; "
            verdict += f"{name(second.leader)} in {other}"
            made.add("a lead")
        if disagrees or stuck:
            sentences.append(sentence(_lead(evidence, second, other, fields[other])))
    sentences += context_of(evidence, analysis, methods)
    shown = dict.fromkeys(behind, f"behind {name(leader)}") | {
        k: f"matches {name(leader)}" for k in matches
    }
    made |= {"a match"} if matches else set()
    return Answer(f"{verdict}.", sentences, made, details, shown)


def _behind(leader: str, field: Field, score: Score) -> list[str]:
    """The data picked the leader, so every pair counts as having been tried."""
    signs = claims.differs_from_zero(claims.pairwise_leads(field, score.sign))
    return [k for k in field if signs.get((leader, k), 0) > 0 or signs.get((k, leader), 0) < 0]


def _lead(evidence: Evidence, contest: Contest[str], score: Score, field: Field) -> str:
    """On the seeds that two have in common, the one with the lower mean may be ahead."""
    rival, lead = next((key, each) for key, each in contest.leads.items() if each)
    pair, lead = (
        ((rival, contest.leader), -lead) if lead.value < 0 else ((contest.leader, rival), lead)
    )
    first, second = map(evidence.name, pair)
    if lead.is_zero and not lead.room():
        return f"no difference in {score} was seen between {first} and {second}"
    is_partial = lead.by_seed and any(len(field[each].seeds) > lead.seeds for each in pair)
    seeds = f", on the {lead.seeds} seeds that both have" if is_partial else ""
    return f"the lead of {first} over {second} is {said(lead)} in {score}{seeds}"
