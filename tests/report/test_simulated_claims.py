"""How often each question claims what is not so, and finds what is. A new one is covered too."""

import numpy as np
import pytest

from maml_analysis.scores import BY_RETURN
from tests.simulated_studies import (
    EFFECTS,
    QUESTIONS,
    answers,
    collapse_coverage,
    false_claims,
    power,
)

WORLDS = ("nothing", "alike")


@pytest.mark.parametrize("question", QUESTIONS)
def test_where_nothing_differs_few_answers_claim_that_something_does(question):
    sizes = (2, 2, 30), (2, 5, 30), (8, 3, 15)
    rates = [false_claims(question, world, *size) for world in WORLDS for size in sizes]
    assert np.average(rates, weights=[trials for *_, trials in sizes] * 2) <= 0.07


@pytest.mark.parametrize("question", QUESTIONS)
def test_one_seed_decides_nothing(question):
    for world in WORLDS:
        for answer in answers(question, world, 2, 1, trials=4):
            assert answer.verdict == "Cannot tell from one seed." and not answer.claims


@pytest.mark.parametrize("question", QUESTIONS)
def test_cannot_tell_is_no_way_to_pass(question):
    def spread_out(tables):
        """Each row of each method gets a true value of its own, far above the noise."""
        rng = np.random.default_rng(len(found))
        for table in map(tables.__getitem__, tables):
            numbers = table.select_dtypes(float).columns
            row = table.groupby(["method", "seed", *{"task"} & set(table)]).cumcount()
            place = table.groupby([table["method"], row]).ngroup().to_numpy()
            truth = 10 * rng.random(place.max() + 1) ** 3
            table[[name for name in numbers if table[name].nunique() > 9]] += truth[place, None]

    found = []
    for answer in answers(question, "level", 2, 5, 5, spread_out, [BY_RETURN]):
        found.append(bool(answer.claims))
    assert np.mean(found) > 0.5


@pytest.mark.slow
@pytest.mark.parametrize("question", EFFECTS)
def test_an_effect_of_three_standard_errors_is_mostly_found(question):
    assert power(question, seeds=5, trials=250) > 0.5


def test_few_seeds_miss_a_collapse_as_often_as_none_of_them_has_one():
    assert collapse_coverage(3, 300)[0] == pytest.approx(1 - 0.8**3, abs=0.07)
