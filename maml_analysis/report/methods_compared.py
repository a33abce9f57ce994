"""The words for which method is better, or that two match."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from maml_analysis.config.methods import method_of
from maml_analysis.report.evidence import Evidence
from maml_analysis.report.findings import (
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
from maml_analysis.statistics.samples import Estimate, Sample, mean

Field = Mapping[str, Sample]
"""Each method's scores."""


class Margin(NamedTuple):
    size: float
    words: str


def margin_of(score: Score, gains: Sequence[Estimate] = ()) -> Margin | None:
    """The declared one; or else one from these gains."""
    if score.margin:
        return Margin(score.margin, f"to within {score.margin:g} in {score}")
    size = claims.tenth_of(gains)
    return (
        Margin(size, f"to within {size:g} in {score}, under a tenth of the gain") if size else None
    )


def best_method(
    evidence: Evidence,
    analysis: str,
    table: pd.DataFrame,
    field_of: Callable[[pd.DataFrame, Score], Field],
    when: str,
    gains: Mapping[str, Estimate] | None = None,
) -> Answer | None:
    """`field_of` gives the methods' samples from rows of `table`, and `when` says of what moment.

    Their `gains` set the margin of a score that has none.
    """
    # An oracle is told the task, and so is no rival.
    oracles = [algo for algo in table["algo"].unique() if method_of(algo) == "oracle"]
    rows, score, name = table[~table["algo"].isin(oracles)], evidence.scores.main, evidence.name
    fields = {each: own for each in evidence.scores if len(own := field_of(rows, each)) > 1}
    if not (field := fields.pop(score, None)):
        return None
    stuck = claims.is_stuck(field.values())
    error, other_error = claims.errors_by_score(field.values(), len(fields))
    contest = claims.beats_every_rival({score: field}, score.sign, error)[score]
    leader, leads = contest.leader, {key: each for key, each in contest.leads.items() if each}
    if not leads:
        return None
    methods = [leader, *contest.leads]
    details = {(method, f"{score} {when}"): mean(field[method]) for method in methods}
    details |= {(method, f"lead of {name(leader)} over it"): each for method, each in leads.items()}
    behind = list(leads) if contest.is_won else _behind(leader, field, score, error)
    margin = margin_of(score, [gains[k] for k in methods[:2] if k in gains] if gains else ())
    matches = claims.is_equivalent(leads, margin.size) if margin and not stuck else []
    match = (
        f"{named(evidence, matches, len(field))} match{'' if matches[1:] else 'es'}"
        if matches
        else ""
    )
    match = f"{match} {name(leader)} {margin.words}" if margin and match else ""
    made: set[Claim] = {"a lead"} if behind else set()
    made |= {"a match"} if matches else set()
    sentences = [sentence(f"{when}, {_lead(evidence, contest, score, field)}")]
    is_a_tie = {*matches, *behind} == set(contest.leads) and not set(matches) <= set(behind)
    if contest.is_won:
        verdict = name(leader)
        sentences += [f"Yet {match}."] if matches else []
    else:
        verdict = f"It is a tie: {match}" if is_a_tie else cannot_tell(details).capitalize()
        sentences += [f"{match}."] if matches and not is_a_tie else []
        sentences += (
            [f"{name(leader)} is ahead of {named(evidence, behind, len(field))}."] if behind else []
        )
        sentences += [] if is_a_tie else [_hindrance(evidence, contest, field)]
    for other, theirs in fields.items():
        second = claims.beats_every_rival({other: theirs}, other.sign, other_error)[other]
        if disagrees := second.is_won and not (contest.is_won and second.leader == leader):
            verdict += f"{'' if is_a_tie else f' in {score}'}; {name(second.leader)} in {other}"
            made.add("a lead")
        if disagrees or stuck:
            sentences.append(sentence(_lead(evidence, second, other, theirs)))
    sentences += context_of(evidence, analysis, methods)
    shown = dict.fromkeys(behind, f"behind {name(leader)}")
    shown |= dict.fromkeys(matches, f"matches {name(leader)}")
    cautions = ["oracles are left out"] if oracles else []
    return Answer(f"{verdict}.", sentences, made, details, shown, cautions)


def _hindrance(evidence: Evidence, contest: Contest[str], field: Field) -> str:
    """Why nobody wins, if the lead that is given would suggest that somebody does."""
    lone = [method for method, sample in field.items() if len(sample.seeds) == 1]
    if len(lone) == len(field) or not next(filter(None, contest.leads.values())).usual.low > 0:
        return ""
    if lone:
        return f"There is only one seed of {named(evidence, lone, len(field))}."
    unclear = [k for k, each in contest.leads.items() if not claims.differs_from_zero({k: each})]
    if not unclear or len(field) == 2:
        return "That is too little to go by."
    return f"The lead over {named(evidence, unclear, len(field))} is not clear."


def _behind(leader: str, field: Field, score: Score, error: float) -> list[str]:
    """The data picked the leader, so every pair counts as having been tried."""
    signs = claims.differs_from_zero(claims.pairwise_leads(field, score.sign), error)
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
