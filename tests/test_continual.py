"""Adapting to tasks in sequence."""

import numpy as np
import pandas as pd
import pytest
import torch

import maml_analysis as ma
from maml_analysis.analyses.continual.remedies import Memory, fisher_diagonal
from maml_analysis.learning.parameters import flatten
from tests import plain_autograd
from tests.builders import configured, problem

pytestmark = pytest.mark.usefixtures("no_figures")

OPPOSED = {"tasks": [[0.4, 0.4], [-0.4, -0.4], "[0.4,-0.4]"], "eval_episodes": 4, "workers": 1}
BOTH = ["sequential", "reset"]


def matrix(table, protocol="sequential", order=0):
    rows = table[(table["protocol"] == protocol) & (table["order"] == order)]
    return rows.pivot(index="stage", columns="eval_task", values="return").to_numpy()


def metric(run, name, protocol="sequential", score="return"):
    rows = run.table("continual_metrics").set_index(["metric", "protocol", "score"]).sort_index()
    return rows.loc[[(name, protocol, score)], "value"].mean()


@pytest.mark.parametrize(("rate", "scale"), [(0.1, 0), (0, 1)])
def test_steps_of_size_zero_give_equal_rows_and_exact_zeros(rate, scale, tiny):
    run = tiny(inner_lr=rate)
    table = ma.continual(run, step_scale=scale, n_tasks=3, orders=2, adapt_steps=1, workers=1)
    for order in (0, 1):
        assert (matrix(table, order=order) == matrix(table, order=order)[0]).all()
    assert [metric(run, name) for name in ("bwt", "fwt", "dr_bwt", "forgetting")] == [0, 0, 0, 0]


def test_sequential_carries_its_learner_on_and_forgets(run):
    table = ma.continual(run, protocol=BOTH, normalize=True, **OPPOSED)
    sequential, reset = matrix(table), matrix(table, "reset")
    np.testing.assert_array_equal(sequential[:2], reset[:2])
    assert (sequential[2:] != reset[2:]).all()
    assert table.query("stage == 0")["trained_task"].isna().all()
    expected = ma.continual_metrics(sequential[1:], sequential[0])
    assert metric(run, "forgetting") == expected["forgetting"] > 3
    assert 0 < metric(run, "forgetting", score="normalized_return") < 1
    undefined = (
        metric(run, "forgetting", "reset"),
        metric(run, "dr_rem"),
        metric(run, "acc", score="success"),
    )
    assert np.isnan(undefined).all()

    recovery = run.table("continual_recovery").query("score == 'return'")
    np.testing.assert_array_equal(recovery["learned"], sequential[1:].diagonal()[:2])
    assert (recovery["recovery"] > 0).all()
    progress = run.table("continual_progress").query("protocol == 'sequential' and step == 0")
    np.testing.assert_array_equal(progress["return"], sequential.diagonal())
    drift = run.table("continual_drift")
    stages, tasks = drift["stage"], drift["eval_task"]
    lost = sequential[tasks + 1, tasks] - sequential[stages, tasks]
    np.testing.assert_allclose(drift["forgetting"], lost)
    assert drift["forgetting"].mean() > 0
    plasticity = run.table("continual_plasticity")
    assert (plasticity["gain"] == plasticity["meta_gain"]).tolist() == [True, False, False, False]


def test_anils_hidden_layers_do_not_drift(anil):
    ma.continual(anil, **OPPOSED)
    drift = anil.table("continual_drift").query("measure == 'relative_change'")
    assert ((drift["value"] > 0) == (drift["layer"] == "head")).all()


@pytest.mark.parametrize("remedy", ["ewc", "rehearsal"])
def test_remedies(remedy, run):
    options = OPPOSED | {"orders": 2}
    plain = ma.continual(run, **options)
    forgetting = metric(run, "forgetting")
    unweighted = ma.continual(run, remedy=remedy, penalty=0, **options)
    pd.testing.assert_series_equal(unweighted["return"], plain["return"], check_exact=True)
    held = ma.continual(run, remedy=remedy, penalty=1e8, **options)
    assert np.isfinite(held["return"]).all()
    assert metric(run, "forgetting") < 0.7 * forgetting


def test_a_remedy_also_holds_back_the_fresh_task(run):
    # After one task the learners are still equal, so only the penalty can part their gains.
    gains = []
    for remedy in ("none", "ewc"):
        ma.continual(run, remedy=remedy, penalty=None if remedy == "none" else 1e8, **OPPOSED)
        gains.append(run.table("continual_plasticity")["gain"])
    assert gains[0][0] == gains[1][0]
    assert gains[1][1] < gains[0][1]


@pytest.mark.parametrize("env", ["navigation", "tabular-mdp"])
def test_fisher_diagonal_is_the_kl_hessians(env):
    method, params, experience = problem(env=env, algo="multitask-trpo")
    batch = experience.batches[0].of_tasks(slice(0, 1))
    states = batch.observations[batch.weights > 0][None]
    ours = flatten(
        fisher_diagonal(method, Memory(method.policy.for_tasks(params, 1), states)).values()
    )
    fisher = plain_autograd.gradient_and_fisher(configured()[0], params, [batch])[2]
    expected = torch.stack([fisher(row) @ row for row in torch.eye(len(ours), dtype=ours.dtype)])
    torch.testing.assert_close(ours, expected)


def test_repeats_single_tasks_and_orders(run):
    repeated = matrix(ma.continual(run, **OPPOSED | {"tasks": [[0.3, 0], [0, 0.3], [0.3, 0]]}))
    np.testing.assert_array_equal(repeated[:, 0], repeated[:, 2])
    assert matrix(ma.continual(run, n_tasks=1, orders=1, workers=1)).shape == (2, 1)
    assert np.isnan(metric(run, "bwt"))
    assert not (run.path / "analysis/continual_recovery.csv").exists()
    first_rows = ma.continual(run, n_tasks=4, adapt_steps=1, workers=1).query("stage == 0")
    assert first_rows.groupby("order")["task_id"].agg(tuple).nunique() == 3
    assert (first_rows.groupby("task_id")["return"].nunique() == 1).all()
