"""What may be said. There is one function for each kind of claim, and every question uses them.

Each takes all the claims of one answer at once, and allows for their number. docs/statistics.md
gives how often they are wrong, and how often they find an effect.
"""

import math
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from functools import partial
from itertools import combinations
from typing import Generic, NamedTuple, TypeVar

from maml_analysis.statistics.intervals import ERROR
from maml_analysis.statistics.quantities import Quantity
from maml_analysis.statistics.samples import Estimate, Sample, lead, mean

Key = TypeVar("Key", bound=Hashable)
Name = TypeVar("Name", bound=Hashable)

SECOND_CHANCE_ERROR = 0.01
"""For all other claims together where the first has failed, as under the other scores."""
LAYERS_ERROR = 0.06
"""For which layer leads, over all methods. At 0.05, a layer three standard errors ahead of two
others in five seeds would be missed as often as found."""
_AT_AN_END = 0.02


def differs_from_zero(
    estimates: Mapping[Key, Estimate | None], error: float = ERROR
) -> dict[Key, int]:
    """The sign of each one that is shown to."""
    tested = {key: each for key, each in estimates.items() if each and each.can_be_tested}
    tests = {key: partial(_sign, each) for key, each in tested.items()}
    return {key: _sign(tested[key], error) for key in _passing(tests, error)}


def is_above_zero(estimates: Mapping[Key, Estimate]) -> list[Key]:
    """Those that are shown to be, where nothing is said of one that is below."""
    tested = {key: each for key, each in estimates.items() if each.can_be_tested}
    tests = {
        key: partial(lambda x, error: _sign(x, error) > 0, each) for key, each in tested.items()
    }
    return _passing(tests, 2 * ERROR)


class Contest(NamedTuple, Generic[Name]):
    leader: Name
    """The one that is ahead of each other, or else has the best mean."""
    leads: dict[Name, Estimate | None]
    """Its lead over each rival, from the nearest down."""
    is_won: bool = False


def beats_every_rival(
    fields: Mapping[Key, Mapping[Name, Sample]], sign: int = 1, error: float = ERROR
) -> dict[Key, Contest[Name]]:
    """In each field, whether the leader is shown to be ahead of all the others.

    A false win needs a lead over the truly best one, in a direction that the data chose. So it
    takes the two-sided interval of every lead to be above zero (Gutmann and Maymin 1987).
    """
    contests = {key: _contest(samples, sign) for key, samples in fields.items()}

    def wins(contest: Contest[Name], error: float) -> bool:
        return all(each and _sign(each, error) > 0 for each in contest.leads.values())

    tests = {
        key: partial(wins, contest)
        for key, contest in contests.items()
        if contest.leads and all(each and each.can_be_tested for each in contest.leads.values())
    }
    won = _passing(tests, error)
    return {key: contest._replace(is_won=key in won) for key, contest in contests.items()}


def clears_every_bar(leads: Mapping[Key, Sequence[Estimate | None]]) -> dict[Key, int]:
    """From each one's leads over some bars, the highest first: 1 if it is shown to be above all,
    and -1 if below the highest. So it does not matter that the data said which bar is highest."""

    def side(own: Sequence[Estimate], error: float) -> int:
        signs = [_sign(each, error) for each in own]
        return -1 if signs[0] < 0 else int(min(signs) > 0)

    tested = {
        key: [each for each in own if each]
        for key, own in leads.items()
        if all(each and each.can_be_tested for each in own)
    }
    tests = {key: partial(side, own) for key, own in tested.items()}
    return {key: side(tested[key], ERROR) for key in _passing(tests, ERROR)}


def is_equivalent(differences: Mapping[Key, Estimate | None], margin: float) -> list[Key]:
    """Those whose whole interval is within the margin of zero.

    It is the interval that is printed, which is stricter than two one-sided tests at that level,
    and so stays valid where the margin came from the same data.
    """

    def is_within(difference: Estimate, error: float) -> bool:
        _, low, high = difference.interval(error)
        return max(-low, high, difference.room(error)) <= margin

    tested = {key: each for key, each in differences.items() if each and each.can_be_tested}
    return _passing({key: partial(is_within, each) for key, each in tested.items()}, ERROR)


def tenth_of(gains: Sequence[Estimate]) -> float | None:
    """A margin for a score without one: of the least that these gains can be, to two digits."""
    least = min((gain.usual.low if gain.can_be_tested else 0 for gain in gains), default=0) / 10
    if not least > 0:
        return None
    unit = 10.0 ** (math.floor(math.log10(least)) - 1)
    return math.floor(least / unit) * unit


def is_stuck(samples: Collection[Sample]) -> bool:
    """Whether all are at one end of their range: a rate nearly so, since luck is no movement."""
    return _are_at_an_end([mean(each).value for each in samples], next(iter(samples)).quantity)


def errors_by_score(main: Collection[Sample], others: int) -> tuple[float, float]:
    """The main score's share of an answer's error, and each other score's.

    They change places where the main score is at an end. That goes by the samples' common mean:
    if their differences had a say, luck in those would earn them the laxer test.
    """
    level = sum(mean(each).value for each in main) / len(main)
    errors = ERROR, SECOND_CHANCE_ERROR
    own, rest = errors[::-1] if _are_at_an_end([level], next(iter(main)).quantity) else errors
    return own if others else ERROR, rest / max(others, 1)


def _are_at_an_end(means: Sequence[float], quantity: Quantity) -> bool:
    near = _AT_AN_END if quantity.is_rate else 0
    return max(means) <= quantity.low + near or min(means) >= quantity.high - near


def pairwise_leads(
    samples: Mapping[Name, Sample], sign: int = 1
) -> dict[tuple[Name, Name], Estimate]:
    """For each pair that has met the same tasks, the first's lead over the second."""
    found = {(a, b): lead(samples[a], samples[b], sign) for a, b in combinations(samples, 2)}
    return {pair: each for pair, each in found.items() if each}


def ranked(samples: Mapping[Name, Sample], sign: int = 1) -> dict[Name, Sample]:
    """From the best mean down. An order is no claim."""
    return dict(sorted(samples.items(), key=lambda pair: -sign * mean(pair[1]).value))


def _contest(samples: Mapping[Name, Sample], sign: int) -> Contest[Name]:
    """Where their seeds differ, the best mean may not be ahead on those that they share."""

    def led_by(leader: Name) -> Contest[Name]:
        rivals = (name for name in order if name != leader)
        return Contest(leader, {k: lead(samples[leader], samples[k], sign) for k in rivals})

    order = list(ranked(samples, sign))
    ahead = (c for c in map(led_by, order) if all(x.value >= 0 for x in c.leads.values() if x))
    return next(ahead, None) or led_by(order[0])


def _sign(estimate: Estimate, error: float) -> int:
    _, low, high = estimate.interval(error)
    return int(low > estimate.sample.rounding) - int(high < -estimate.sample.rounding)


def _passing(tests: Mapping[Key, Callable[[float], object]], error: float) -> list[Key]:
    """The largest k of n tests that all pass at error k / n (Benjamini and Hochberg 1995).

    Where none should pass, some does with at most that error. Otherwise it bounds the share of
    those that pass wrongly. No test is laxer than the interval that is printed.
    """
    passed, count = list(tests), None
    while passed and len(passed) != count:
        count = len(passed)
        passed = [key for key in passed if tests[key](min(error * count / len(tests), ERROR))]
    return passed
