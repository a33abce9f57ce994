"""Continual metrics, Shapley values, and the ranges of quantities."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import maml_analysis as ma
from maml_analysis.measures.catalogue import MEASURES
from maml_analysis.measures.shapley import coalitions, shapley_values
from maml_analysis.scores import BY_RETURN
from maml_analysis.statistics import intervals
from maml_analysis.statistics.estimation import estimates, samples
from maml_analysis.statistics.quantities import quantity_of
from maml_analysis.statistics.samples import lead
from tests.builders import DATA

CASES = json.loads((DATA / "continual.json").read_text())["cases"]


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_continual_reference_values(case):
    metrics = ma.continual_metrics(case["R"], case["baseline"])
    defined = {name: value for name, value in metrics.items() if not np.isnan(value)}
    assert defined == pytest.approx(case["expected"], abs=1e-9)


def test_a_lower_triangle_of_ones_remembers_everything():
    assert ma.continual_metrics(np.tril(np.ones((4, 4))), np.zeros(4))["dr_rem"] == 1


@pytest.mark.parametrize(
    "matrix",
    [
        [[0.9, np.nan], [0.6, 0.8]],
        [[0.9, None], [0.6, 0.8]],
        [[0.9], [0.6, 0.8]],
        (np.array([0.9]), ("0.6", "0.8")),
        pd.DataFrame([[0.9, None], [0.6, 0.8]]),
        np.ma.masked_equal([[0.9, 0], [0.6, 0.8]], 0),
    ],
    ids=range(6),
)
def test_a_triangular_matrix_lacks_only_what_needs_its_upper_half(matrix):
    metrics = ma.continual_metrics(matrix, [np.nan, 0.1])
    assert [metrics[name] for name in ("acc", "bwt", "forgetting", "dr_rem")] == pytest.approx(
        [0.7, -0.3, 0.3, 0.7]
    )
    assert {name for name, value in metrics.items() if np.isnan(value)} == {"fwt", "dr_fwt"}


@given(
    st.integers(2, 6).flatmap(lambda n: arrays(float, (n, n), elements=st.floats(0, 1))),
    st.floats(0.5, 4),
    st.floats(-9, 9),
)
def test_continual_metrics_follow_the_scores_units_and_bound_each_other(scores, scale, shift):
    whole = ma.continual_metrics(scores, scores[0])
    assert whole["forgetting_all_rows"] >= whole["forgetting"] - 1e-12 >= -whole["bwt"] - 2e-12
    assert whole["dr_rem"] - 1 + whole["dr_bwt_plus"] == pytest.approx(whole["dr_bwt"], abs=1e-12)
    moved = ma.continual_metrics(scale * scores + shift, scale * scores[0] + shift)
    for name in whole.keys() - {"dr_rem"}:
        is_level = name in ("acc", "dr_accuracy", "dr_fwt")
        assert moved[name] == pytest.approx(scale * whole[name] + shift * is_level, abs=1e-9)
    lower = ma.continual_metrics([row[: n + 1] for n, row in enumerate(scores)])
    for name in ("acc", "bwt", "dr_accuracy", "dr_bwt", "dr_rem", "forgetting"):
        assert lower[name] == whole[name]


def test_one_task_has_only_an_accuracy():
    metrics = ma.continual_metrics([[0.7]], [0.1])
    assert {name for name, value in metrics.items() if not np.isnan(value)} == {
        "acc",
        "dr_accuracy",
    }


@pytest.mark.parametrize(
    ("matrix", "baseline", "message"),
    [
        ([[1, 2]], [0, 0], "square"),
        ([[np.nan]], [0], "NaN"),
        ([[np.inf]], [0], "infinite"),
        ([[1]], [0, 0], "baseline must hold"),
        ([[1, 2], [np.nan, 3]], None, "transpose"),
        ([[1, 2], [3]], None, "end at the diagonal"),
    ],
)
def test_bad_matrix_is_named(matrix, baseline, message):
    with pytest.raises(ma.InputError, match=message):
        ma.continual_metrics(matrix, baseline)


def test_shapley_values_of_the_glove_game():
    """A pair is worth 1; of the 6 orders, the only right glove completes it in 4."""
    players = ["left1", "left2", "right"]
    coalition_value = {
        some: np.array(float("right" in some and len(some) > 1)) for some in coalitions(players)
    }
    expected = {"left1": 1 / 6, "left2": 1 / 6, "right": 2 / 3}
    assert shapley_values(players, coalition_value) == pytest.approx(expected)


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
        ("success_gain", {}, (-1, 1)),
        ("value", {"score": "success", "metric": "bwt"}, (-1, 1)),
        ("value", {"score": "success", "metric": "forgetting"}, (-1, 1)),
        ("value", {"score": "success", "change": "lost"}, (-1, 1)),
        ("value", {"score": "success", "lost": 0.5}, (-1, 1)),
        ("lost", {"score": "success"}, (-1, 1)),
        ("return", {}, (None, None)),
        ("value", {"measure": "cca", "kind": "custom"}, (None, None)),
        ("value", {"score": "return", "metric": "acc"}, (None, None)),
        ("value", {"score": "return", "metric": "forgetting"}, (None, None)),
        ("value", {"score": "return", "change": "lost"}, (None, None)),
    ],
)
def test_an_interval_is_cut_at_the_range_of_its_quantity(column, labels, limits):
    table = pd.DataFrame({"method": "m", "seed": [0, 1], column: [0.1, 0.9]} | labels)
    (found,) = estimates(table, ["method"], column)[["value", "low", "high"]].to_numpy()
    uncut = intervals.mean(np.array([[0.1], [0.9]])).interval()
    assert found == pytest.approx(np.clip(uncut, *limits))


@pytest.mark.parametrize("seeds", [[0, 1], [2, 3]], ids=["paired", "unpaired"])
def test_a_difference_of_success_rates_stays_within_one(seeds):
    ours = pd.DataFrame({"seed": [0, 1], "success": [0.1, 0.9], "return": [0.1, 0.9]})
    theirs = pd.DataFrame({"seed": seeds, "success": 0.2, "return": 0.2})
    both = pd.concat([ours.assign(method="a"), theirs.assign(method="b")])
    cut, uncut = (lead(*samples(both, "method", k).values()).usual for k in ("success", "return"))
    assert cut == pytest.approx((0.3, -1, 1))
    assert uncut.low < -1 < 1 < uncut.high


@pytest.mark.parametrize("name", MEASURES)
def test_every_measure_has_a_range_and_stays_in_it(name):
    low, high, *_ = quantity_of({"measure": name}, "value", BY_RETURN)
    assert np.isfinite(low)
    rng = np.random.default_rng(0)
    for likeness in np.linspace(-3, 3, 31):
        x, noise = rng.normal(size=(2, 24 if name == "knn_overlap" else 12, 4))
        assert low <= ma.compare(x, likeness * x + noise, name) <= high
