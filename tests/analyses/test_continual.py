"""Adapting to tasks in sequence."""

import numpy as np
import pandas as pd
import pytest

import maml_analysis as ma
from maml_analysis.errors import RunWarning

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
    with pytest.warns(RunWarning, match="little to forget"):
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
@pytest.mark.slow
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


def test_repeats_single_tasks_and_orders(run):
    repeated = matrix(ma.continual(run, **OPPOSED | {"tasks": [[0.3, 0], [0, 0.3], [0.3, 0]]}))
    np.testing.assert_array_equal(repeated[:, 0], repeated[:, 2])
    assert matrix(ma.continual(run, n_tasks=1, orders=1, workers=1)).shape == (2, 1)
    assert np.isnan(metric(run, "bwt"))
    assert not (run.path / "analysis/continual_recovery.csv").exists()
    first_rows = ma.continual(run, n_tasks=4, adapt_steps=1, workers=1).query("stage == 0")
    assert first_rows.groupby("order")["task_id"].agg(tuple).nunique() == 3
    assert (first_rows.groupby("task_id")["return"].nunique() == 1).all()


@pytest.mark.parametrize("remedy", ["l2", "ewc", "mas", "rehearsal"])
@pytest.mark.slow
def test_a_remedy_at_its_default_still_learns(remedy, run):
    ma.continual(run, **OPPOSED)
    before, plain = matrix(run.table("continual_matrix"))[0].mean(), metric(run, "learned")
    ma.continual(run, remedy=remedy, **OPPOSED)
    assert before + 0.6 * (plain - before) < metric(run, "learned") != plain


def test_a_penalty_does_not_depend_on_a_rate_that_the_step_never_reads(tiny):
    options = OPPOSED | {"remedy": "ewc", "penalty": 100}
    with pytest.warns(RunWarning, match="inner_lr has no effect"):
        runs = [tiny(str(rate), inner="trpo", inner_lr=rate) for rate in (0.0, 0.1)]
    first, second = (ma.continual(run, **options)["return"] for run in runs)
    pd.testing.assert_series_equal(first, second, check_exact=True)
    assert not first.equals(ma.continual(runs[0], **OPPOSED)["return"])


def test_forgetting_is_printed_beside_what_was_learned(run, command):
    words = ["--tasks", "[0.4,0.4]", "[-0.4,-0.4]", "--eval-episodes", 4, "--workers", 1]
    status, printed = command("continual", "--run", run.path, *words)
    about_forgetting = [line for line in printed.splitlines() if " forgetting " in line]
    assert status == 0 and "little to forget" not in printed
    assert about_forgetting and all("learned" in line for line in about_forgetting)


def test_transfer_matches_a_case_worked_out_on_paper():
    # Areas of 1/2, 3/4 and 1, against 1/4, 7/8 and 1 alone. The last leaves no room.
    curves = [[0, 0.5, 1], [0.5, 0.75, 1], [1, 1, 1]]
    alone = [[0, 0, 1], [0.5, 1, 1], [1, 1, 1]]
    found = ma.continual_metrics([[1.0], [0.2, 0.7], [0, 0, 0.4]], curves=curves, alone=alone)
    assert found["learned"] == pytest.approx(0.7)
    assert found["auc"] == 0.75
    assert found["transfer_auc"] == pytest.approx((1 / 3 - 1) / 2)
    returns = ma.continual_metrics([[5]], curves=[[0, 5]], alone=[[0, 4]])
    assert np.isnan(returns["transfer_auc"])
    with pytest.raises(ma.InputError, match="for each of 1 tasks"):
        ma.continual_metrics([[1]], curves=[0, 1])
