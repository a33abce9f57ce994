"""Which step scale a sweep chooses, and when it doubts its choice."""

import numpy as np
import pandas as pd
import pytest

import maml_analysis as ma
from maml_analysis.analyses.adaptation.tuning import best_scale, doubts
from maml_analysis.api.analyses import analysed_for, planned
from maml_analysis.scores import BY_RETURN, BY_SUCCESS
from tests.builders import SMALL


def chosen(scales, returns, success=None, score="return"):
    sweep = pd.DataFrame({"step_scale": scales, "return": returns, "success": success or np.nan})
    sweep, scores = sweep.dropna(subset="return"), BY_SUCCESS if success else BY_RETURN
    by = scores.named(score)
    return best_scale(sweep, by, scores), doubts(sweep, scales, by, scores)


@pytest.mark.parametrize(
    ("scales", "peak", "best", "doubt"),
    [
        ([0, 0.1, 0.3, 1, 3], 0.5, 0.3, "between 0.1 and 1"),
        ([3, 1, 0.3, 0.1], 0.7, 1, "between 0.3 and 3"),
        ([0.25, 0.5, 1, 2, 4], 0.1, 0.25, "smallest"),
        ([0, 1, 2], 0.6, 1, "smallest"),
        ([0.25, 0.5, 1], 3, 1, "largest"),
        ([0.25, 0.5, 1, 2, 4], 0.7, 0.5, None),
        ([0, 0.1, 1], -1, 0, None),
        ([1], 3, 1, None),
    ],
)
def test_a_grid_that_may_miss_the_peak_is_doubted(scales, peak, best, doubt):
    found, said = chosen(scales, -((np.array(scales) - peak) ** 2))
    assert found == best
    assert [doubt in each for each in said] == ([True] if doubt else [])


def test_a_coarse_grid_will_do_on_a_plateau_unless_long_steps_blow_up():
    assert chosen([1, 10, 100, 1000], [0.5, 0.74, 0.75, 0.74]) == (100, [])
    assert "between 10 and 1000" in chosen([1, 10, 100, 1000], [0.5, 0.74, 0.75, np.nan])[1][0]


def test_success_may_choose_another_scale_than_return():
    sweep = [0.25, 0.5, 1, 2, 4], [7, 9, 6, 8, 1], [0.6, 0.7, 0.8, 0.8, 0.1]
    assert chosen(*sweep, score="success") == (2, [])
    best, (doubt,) = chosen(*sweep)
    assert (best, "worse success rate than 1" in doubt) == (0.5, True)


@pytest.mark.parametrize("rate", [0.002, 0.1])
def test_a_baseline_finds_its_step_by_default_whatever_its_rate(rate, tiny, no_figures):
    def after_a_step(**settings):
        table = ma.adaptation(run, **SMALL | {"n_tasks": 12, "adapt_steps": 1} | settings)
        return table.query("step == 1")["return"].mean(), table["step_scale"].iloc[0]

    run = tiny(
        algo="untrained",
        env="bandit-k5-n100",
        max_path_length=1,
        adapt_batch_size=100,
        inner_lr=rate,
    )
    (tuned, scale), sweep = after_a_step(eval_episodes=50), run.table("step_scale")
    assert set(sweep["split"]) == {"train"} and sweep["step_scale"].nunique() == 13
    assert scale == sweep.groupby("step_scale")["return"].mean().idxmax()
    plain, one = after_a_step(eval_episodes=50, step_scale=1)
    assert (one, tuned > plain + 0.1) == (1, True)


def test_a_meta_learner_keeps_its_step_and_a_search_goes_by_the_main_score(run, tiny):
    def record(own, **settings):
        return planned("adaptation", analysed_for("adaptation", own, settings))[1]

    arm = tiny(env="ml1-reach", algo="untrained")
    assert (record(run)["step_scales"], record(arm, adapt_steps=0)["step_scales"]) == (None, None)
    assert [record(arm, **own)["tune_on"] for own in ({}, {"score": "return"})] == [
        "success",
        "return",
    ]
