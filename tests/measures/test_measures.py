"""Similarity measures: their authors' values, their invariances, and where they are undefined."""

import json
import pickle
import tracemalloc
import warnings

import numpy as np
import pytest
import torch
from scipy.linalg import orth, orthogonal_procrustes
from scipy.spatial.distance import cdist, cosine
from scipy.stats import ortho_group
from sklearn.neighbors import NearestNeighbors

import maml_analysis as ma
from maml_analysis.errors import RunWarning, UndefinedMeasureWarning
from maml_analysis.measures.catalogue import MEASURES
from tests.builders import DATA

REFERENCE = json.loads((DATA / "similarity.json").read_text())
ARRAYS = np.load(DATA / "similarity.npz")
NAMES = list(REFERENCE["measures"])
CENTRED = [name for name in NAMES if name != "rsa"]


def pair(seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(120, 6))
    return x, np.tanh(x @ rng.normal(size=(6, 9))) + 0.5 * rng.normal(size=(120, 9))


def undefined(x, y, name):
    with pytest.warns(UndefinedMeasureWarning):
        value = ma.compare(x, y, name)
    assert np.isnan(value)
    return value.reason


@pytest.mark.parametrize("case", REFERENCE["cases"])
def test_reference_values(case):
    for name, expected in REFERENCE["cases"][case].items():
        value = ma.compare(ARRAYS[f"{case}_X"], ARRAYS[f"{case}_Y"], name)
        assert value == pytest.approx(expected, abs=1e-6), name


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", NAMES)
def test_invariances(name, seed):
    x, y = pair(seed)
    rng = np.random.default_rng(seed)
    rows = rng.permutation(len(x))
    same = [
        (x[rows], y[rows]),
        (x[:, rng.permutation(6)], y),
        (x * 1e-200, y * 1e200),
        (x + 1e7, y - 1e6),
        (np.hstack([x, x]), y),
        (torch.tensor(x, dtype=torch.float32, requires_grad=True), y.astype(np.float32)),
    ]
    if name in CENTRED:
        same.append((x, y @ ortho_group.rvs(9, random_state=seed)))
        same.append((np.hstack([x, np.zeros((120, 2)), np.full((120, 1), 3.0)]), y))
    if name != "pwcca":
        same.append((y, x))
    for first, second in same:
        assert ma.compare(first, second, name) == pytest.approx(ma.compare(x, y, name), abs=1e-5)


@pytest.mark.parametrize("scale", [1.0, 1e-3])
@pytest.mark.parametrize("name", NAMES)
def test_a_float32_network_against_its_unit_permuted_copy(name, scale):
    rng = np.random.default_rng(0)
    states = (scale * rng.normal(size=(400, 2))).astype(np.float32)
    first, second = rng.normal(size=(2, 64)).astype("f"), rng.normal(0, 0.1, (64, 64)).astype("f")
    order = rng.permutation(64)
    x = np.tanh(np.tanh(states @ first + 0.1) @ second)
    y = np.tanh(np.tanh(states @ first[:, order] + 0.1) @ second[order][:, order])
    value = ma.compare(x, y, name)
    assert value == pytest.approx(0 if value.kind == "distance" else 1, abs=2e-3)


def test_cca_alone_ignores_any_invertible_map():
    x, _ = pair()
    y = x @ np.random.default_rng(1).normal(size=(6, 6))
    assert ma.compare(x, y, "cca") == pytest.approx(1)
    assert ma.compare(x, y, "cka_linear") < 0.9


@pytest.mark.parametrize("name", NAMES)
def test_constant_input_is_undefined_even_with_rounding_noise(name):
    constant = np.tile(np.linspace(0.1, 1, 8, dtype=np.float32), (120, 1))
    assert "constant" in undefined(constant, pair()[1], name)
    constant[::3] = np.nextafter(constant[0], 2)
    assert "constant" in undefined(pair()[1], constant, name)


@pytest.mark.parametrize("name", ["cca", "svcca", "pwcca"])
def test_too_few_samples_for_cca(name):
    x, y = ARRAYS["few_samples_X"], ARRAYS["few_samples_Y"]
    assert "too few" in undefined(x, y, name)
    assert "too few" in undefined(np.tile(x, (30, 1)), np.tile(y, (30, 1)), name)


def test_zero_bandwidth_and_two_unit_rsa():
    x, y = pair()
    mostly_one_state = x[np.maximum(np.arange(120) - 100, 0)]
    assert "bandwidth" in undefined(mostly_one_state, y, "cka_rbf")
    assert "units" in undefined(x[:, :2], y, "rsa")


def test_unit_measures_match_closed_forms():
    x = np.array([[1.0, 0], [-1, 0], [0, 1], [0, -1]])
    shift = np.array([3.0, 4.0])
    assert ma.compare(x, x + shift, "relative_change") == pytest.approx(5)
    assert ma.compare(x, x + shift, "mean_shift_share") == pytest.approx(1)
    assert ma.compare(x, 2 * x + [1, 0], "mean_shift_share") == pytest.approx(0.5)
    assert ma.compare(x, np.hstack([x, x]), "effective_rank") == pytest.approx(2)
    assert ma.compare(x, np.hstack([x, x[:, :1], 1e-4 * x[:, :1]]), "dormant_units") == 0.25
    assert "nothing changed" in undefined(x, x, "mean_shift_share")
    assert "units do not match" in undefined(x, x[:, :1], "relative_change")


def test_a_function_serves_as_a_name_and_values_pickle():
    x, y = pair()
    assert ma.compare(x, y, lambda a, b: b.shape[1] - a.shape[1]) == 3
    assert pickle.loads(pickle.dumps(ma.compare(x, y, "procrustes"))).kind == "distance"


@pytest.mark.parametrize(
    ("x", "name", "message"),
    [
        (np.full((6000, 3), np.nan), "cca", "NaN"),
        (np.ones((5, 3)), "cca", "5 rows and y has 6000"),
        (np.ones((6000, 3)), "cka", "Did you mean"),
        (np.ones((6000, 3)), "cka_rbf", "limit is 5000"),
        (np.ones((6000, 3)), "rsa", "limit is 5000"),
        ([["a"]], "cca", "real numbers"),
    ],
)
def test_bad_input_is_named(x, name, message):
    with pytest.raises(ma.InputError, match=message):
        ma.compare(x, np.ones((6000, 3)), name)


@pytest.mark.parametrize("shape", [(8000, 8), (8, 8000)])
def test_linear_cka_builds_no_square_matrix_of_the_long_side(shape):
    x = np.random.default_rng(0).normal(size=shape)
    tracemalloc.start()
    ma.compare(x, x**2, "cka_linear")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * x.nbytes


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_gives_the_float32_answer_or_a_warning(dtype):
    rng = np.random.default_rng(0)
    x = torch.tensor(rng.normal(size=(1000, 64)) * np.geomspace(1, 0.1, 64), dtype=torch.float32)
    y = x + 0.3 * torch.tensor(rng.normal(size=x.shape), dtype=torch.float32)
    with warnings.catch_warnings(action="error"):
        for name in MEASURES:
            half = ma.compare(x.to(dtype), y.to(dtype), name)
            assert half == pytest.approx(ma.compare(x, y, name), rel=5e-3, abs=1e-3), name
        assert ma.compare(x.to(dtype), (x + 0.02).to(dtype), "mean_shift_share") > 0.99
    faint = x * torch.logspace(0, -4, 64)
    with pytest.warns(RunWarning, match="half precision cannot tell"):
        ma.compare(faint.to(dtype), y, "cca")


def test_a_mask_is_refused_and_not_ignored():
    x, y = pair()
    assert ma.compare(np.ma.asarray(x), y) == ma.compare(x, y)
    with pytest.raises(ma.InputError, match="masked"):
        ma.compare(np.ma.masked_greater(x, 1), y)


NEWER = ["knn_overlap", "distance_correlation", "angular_cka", "angular_cca", "stable_rank"]


def test_the_newer_measures_agree_with_independent_computations():
    x, y = pair()
    a, b = (NearestNeighbors(n_neighbors=10).fit(side).kneighbors_graph() for side in (x, y))
    assert ma.compare(x, y, "knn_overlap") == pytest.approx(a.multiply(b).sum() / (10 * len(x)))

    def covariance(first, second):  # Szekely et al. 2007, theorem 1: S1 + S2 - 2 S3.
        a, b = cdist(first, first), cdist(second, second)
        return (a * b).mean() + a.mean() * b.mean() - 2 * (a.mean(0) * b.mean(0)).mean()

    squared = covariance(x, y) / np.sqrt(covariance(x, x) * covariance(y, y))
    assert ma.compare(x, y, "distance_correlation") == pytest.approx(np.sqrt(squared))

    x, y = x - x.mean(0), y - y.mean(0)
    kernels = (x @ x.T).ravel(), (y @ y.T).ravel()
    assert ma.compare(x, y, "angular_cka") == pytest.approx(np.arccos(1 - cosine(*kernels)))
    white = [np.pad(orth(side), ((0, 0), (0, 9 - side.shape[1]))) for side in (x, y)]
    turned = white[0] @ orthogonal_procrustes(*white)[0]
    expected = np.arccos(1 - cosine(turned.ravel(), white[1].ravel()))
    assert ma.compare(x, y, "angular_cca") == pytest.approx(expected)
    assert ma.compare(x, y, "stable_rank") == pytest.approx(
        (np.linalg.norm(y) / np.linalg.norm(y, 2)) ** 2
    )


@pytest.mark.parametrize("name", NEWER)
def test_the_newer_measures_ignore_what_they_say_and_no_more(name):
    x, y = pair()
    expected, rows = ma.compare(x, y, name), np.random.default_rng(0).permutation(len(x))
    moved = 1e3 * y @ ortho_group.rvs(9, random_state=0) + 1e4
    assert ma.compare(x[rows], moved[rows], name) == pytest.approx(expected, abs=1e-6)
    stretched = ma.compare(x, y * np.geomspace(1, 30, 9), name)
    assert (stretched == pytest.approx(expected, abs=1e-6)) == (name == "angular_cca")
    assert "constant" in undefined(x, np.ones((120, 3)), name)


def test_neighbours_do_not_depend_on_repeats_or_on_the_order_of_ties():
    x, y = pair()
    again = [np.vstack([side, side[:40]]) for side in (x, y)]
    assert ma.compare(*again, "knn_overlap") == pytest.approx(ma.compare(x, y, "knn_overlap"))
    grid = np.indices((6, 6)).reshape(2, -1).T
    assert ma.compare(grid, grid[:, ::-1] * 0.1, "knn_overlap") == 1
