"""Continual metrics, Shapley values and intervals."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import maml_analysis as ma
from maml_analysis.measures import intervals
from maml_analysis.measures.catalogue import MEASURES
from maml_analysis.measures.shapley import coalitions, shapley_values
from maml_analysis.report.estimates import estimates
from maml_analysis.report.ranges import range_of
from tests.builders import DATA

CASES = json.loads((DATA / "continual.json").read_text())["cases"]


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_continual_reference_values(case):
    metrics = ma.continual_metrics(case["R"], case["baseline"])
    defined = {name: value for name, value in metrics.items() if not np.isnan(value)}
    assert defined == pytest.approx(case["expected"], abs=1e-9)


def test_a_lower_triangle_of_ones_remembers_everything():
    assert ma.continual_metrics(np.tril(np.ones((4, 4))), np.zeros(4))["dr_rem"] == 1


def test_one_task_has_only_an_accuracy():
    metrics = ma.continual_metrics([[0.7]], [0.1])
    assert {name for name, value in metrics.items() if not np.isnan(value)} == {
        "acc",
        "dr_accuracy",
    }


@pytest.mark.parametrize(
    ("matrix", "baseline", "message"),
    [([[1, 2]], [0, 0], "square"), ([[np.nan]], [0], "NaN"), ([[1]], [0, 0], "baseline must hold")],
)
def test_bad_matrix_is_named(matrix, baseline, message):
    with pytest.raises(ma.InputError, match=message):
        ma.continual_metrics(matrix, baseline)


def test_shapley_values_of_the_glove_game():
    """A pair is worth 1; of the 6 orders, the only right glove completes it in 4."""
    players = ["left1", "left2", "right"]
    worth = {
        some: np.array(float("right" in some and len(some) > 1)) for some in coalitions(players)
    }
    expected = {"left1": 1 / 6, "left2": 1 / 6, "right": 2 / 3}
    assert shapley_values(players, worth) == pytest.approx(expected)


@pytest.mark.parametrize("statistic", [intervals.mean, intervals.interquartile_mean])
@pytest.mark.parametrize(("by_seed", "by_task"), [(1, 0), (1, 1), (0.1, 1)])
def test_intervals_cover_a_known_mean_with_five_seeds(statistic, by_seed, by_task):
    rng, covered, widths = np.random.default_rng(0), 0, []
    for _ in range(300):
        scores = 3 + rng.normal(0, by_seed, (5, 1)) + rng.normal(0, by_task, (1, 12))
        _, low, high = intervals.estimate(scores + rng.normal(0, 0.2, (5, 12)), statistic=statistic)
        covered += low <= 3 <= high
        widths.append(high - low)
    assert covered >= 0.9 * 300
    assert np.mean(widths) < 8 * np.sqrt(by_seed**2 / 5 + by_task**2 / 12)


def test_one_seed_gives_students_interval_over_tasks():
    scores = np.random.default_rng(0).normal(size=(1, 30))
    expected = stats.ttest_1samp(scores[0], 0).confidence_interval()
    assert intervals.estimate(scores)[1:] == pytest.approx(expected, abs=0.04)
    middle = intervals.estimate(scores, statistic=intervals.interquartile_mean).value
    assert middle == pytest.approx(stats.trim_mean(scores[0], 0.25))


def test_classes_are_fixed_and_comparisons_are_paired():
    by_class = intervals.estimate(np.array([[0.0, 0, 9, 9]]), classes=list("aabb"))
    assert by_class == (4.5, 4.5, 4.5)
    scores = np.tile(np.arange(0.0, 100, 10), (3, 1))
    gap = intervals.estimate(scores + 1, scores, statistic=intervals.difference)
    assert gap == pytest.approx((1, 1, 1))
    first, second = np.array([[1.0], [3.0]]), np.array([[1.0], [2.0]])
    wins = intervals.estimate(first, second, statistic=intervals.probability_of_improvement)
    assert wins.value == (0.5 + 0 + 1 + 1) / 4


def test_a_single_seed_is_never_an_interval_over_seeds():
    table = pd.DataFrame({"method": list("abb"), "seed": [0, 0, 1], "x": [1.0, 2.0, 3.0]})
    summary = estimates(table, ["method"], "x")
    assert summary["interval_over"].tolist() == ["none", "seeds"]
    assert summary["seeds"].tolist() == [1, 2]
    assert summary["low"].isna().tolist() == [True, False]


@pytest.mark.parametrize(
    ("column", "labels", "limits"),
    [
        ("success", {}, (0, 1)),
        ("post_success", {}, (0, 1)),
        ("dormant_units", {}, (0, 1)),
        ("value", {"score": "pre_success"}, (0, 1)),
        ("value", {"score": "minutes"}, (0, None)),
        ("value", {"score": "success", "metric": "acc"}, (0, 1)),
        ("value", {"score": "success", "metric": "dr_rem"}, (0, 1)),
        ("value", {"score": "success", "metric": "dr_bwt_plus"}, (0, 1)),
        ("value", {"score": "return", "metric": "dr_bwt_plus"}, (0, None)),
        ("value", {"measure": "cka_linear", "kind": "similarity"}, (0, 1)),
        ("value", {"measure": "rsa", "kind": "similarity"}, (-1, 1)),
        ("value", {"measure": "relative_change", "kind": "distance"}, (0, None)),
        ("value", {"measure": "r2"}, (None, 1)),
        ("return", {}, (None, None)),
        ("success_gain", {}, (None, None)),
        ("value", {"measure": "cca", "kind": "custom"}, (None, None)),
        ("value", {"score": "return", "metric": "acc"}, (None, None)),
        ("value", {"score": "success", "metric": "bwt"}, (None, None)),
        ("value", {"score": "success", "change": "lost"}, (None, None)),
    ],
)
def test_an_interval_is_cut_at_the_range_of_its_quantity(column, labels, limits):
    table = pd.DataFrame({"method": "m", "seed": [0, 1], column: [0.1, 0.9]} | labels)
    (found,) = estimates(table, ["method"], column)[["value", "low", "high"]].to_numpy()
    uncut = intervals.estimate(np.array([[0.1], [0.9]]))
    assert found == pytest.approx(np.clip(uncut, *limits))


@pytest.mark.parametrize("name", MEASURES)
def test_every_measure_has_a_range_and_stays_in_it(name):
    low, high = range_of(pd.Series({"measure": name}), "value")
    assert np.isfinite(low)
    rng = np.random.default_rng(0)
    for likeness in np.linspace(-3, 3, 31):
        x, noise = rng.normal(size=(2, 12, 4))
        assert low <= ma.compare(x, likeness * x + noise, name) <= high
