"""The words for which of a method's layers does most."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from maml_analysis.report.evidence import Evidence
from maml_analysis.report.findings import Answer, Claim, Details, said, verdict_by_method
from maml_analysis.statistics import claims
from maml_analysis.statistics.samples import Estimate, Sample, mean

Layers = Mapping[str, Mapping[str, Sample]]
"""Each method's, by name."""


def layer_words(evidence: Evidence, layer: str) -> str:
    name = evidence.name(layer)
    if name in ("head", "context", "memory"):
        return f"the {name}"
    numbered = re.fullmatch(r"(hidden|conv) (\d+)", name)
    return f"{numbered[1]} layer {numbered[2]}" if numbered else f"layer {name}"


class TopLayer(NamedTuple):
    answer: Answer
    """As yet without its number."""
    method: str
    layer: str | None
    """Whose number to give: the leading layer of a method, for which that is shown if for any."""


def top_layer(evidence: Evidence, layers: Layers, details: Details, verb: str) -> TopLayer:
    """`layers` are those that take part. A method without any gets no verdict."""
    contests = claims.beats_every_rival(
        {k: own for k, own in layers.items() if own}, error=claims.LAYERS_ERROR
    )
    verdicts: dict[str, str | None] = dict.fromkeys(layers)
    for method, contest in contests.items():
        layer = layer_words(evidence, contest.leader)
        if contest.is_won or not contest.leads:
            verdicts[method] = f"{layer} {verb} most" if contest.leads else f"only {layer} {verb}"
    won = [method for method, contest in contests.items() if contest.is_won]
    method = [*won, *(key for key in contests if contests[key].leads), *contests, *layers][0]
    leader = contests[method].leader if method in contests else None
    verdict = verdict_by_method(evidence, verdicts, details)
    return TopLayer(
        Answer(verdict, [], ["a lead"] if won else [], details, verdicts), method, leader
    )


def shared_out(
    evidence: Evidence, totals: Mapping[str, Estimate], shares: Layers, what: str, verb: str
) -> tuple[Answer, str]:
    """Which layer has the largest share of a total that is `what`; and the method whose number is
    given. Shares count only where their total is shown to be above zero."""
    name, details = evidence.name, {}
    for method, total in totals.items():
        details[method, what] = total
        details |= {(method, f"share of {name(k)}"): mean(v) for k, v in shares[method].items()}
    # A lone layer's verdict rests on its total alone. Among several, there is a test to come.
    signs = claims.differs_from_zero(totals)
    signs |= {
        k: claims.differs_from_zero({k: v}).get(k, 0)
        for k, v in totals.items()
        if len(shares[k]) > 1
    }
    sharing = {method: shares[method] if signs.get(method) == 1 else {} for method in totals}
    top = top_layer(evidence, sharing, details, verb)
    total = totals[top.method]
    if top.layer is None and total.can_be_tested and not total.usual.low > 0:
        numbers = f"there is no clear {what} to share out, at {said(total)}"
    elif top.layer is None or len(shares[top.method]) == 1:
        numbers = f"the {what} is {said(total)}"
    else:
        share = details[top.method, f"share of {name(top.layer)}"]
        part = f"{said(share)}, or {share.share_of(total):.0%} of a {what} of {said(total)}"
        numbers = f"{layer_words(evidence, top.layer)} has {part}"
    made: list[Claim] = ["not zero"] if any(top.answer.by_method.values()) else []
    sentences = [f"For {name(top.method)}, {numbers}."]
    return top.answer._replace(sentences=sentences, claims=[*top.answer.claims, *made]), top.method
