"""Scoring a policy on Meta-World: the protocol's episodes, tuning, and goals it has never met."""

import numpy as np
import pytest

import maml_analysis as ma
from maml_analysis.api.analyses import analysed_for, planned
from maml_analysis.errors import InputError, RunWarning

SHORT = {"max_path_length": 20, "adapt_batch_size": 2, "adapt_steps": 1, "workers": 1}


@pytest.fixture
def run(tiny, no_figures):
    return tiny(env="ml1-reach", algo="untrained")


def episodes(run, **settings):
    return planned("adaptation", analysed_for("adaptation", run, SHORT | settings))[0].episodes


def test_one_episode_of_mean_actions_stands_for_the_protocols_three(run):
    settings = SHORT | {"metaworld_protocol": True, "n_tasks": 2, "step_scale": 1}
    scores = ma.adaptation(run, **settings).query("step == 0")["return"]
    analysed = analysed_for("adaptation", run, settings)
    played = analysed.family.rollout(analysed.draw_tasks(), run.policy().act, episodes=3).returns()
    np.testing.assert_allclose(played, np.tile(scores.to_numpy()[:, None], 3), rtol=1e-4)
    assert episodes(run, **settings) == 2 * (2 + 2 * 1)
    assert episodes(run, **settings, actions="sampled") == 2 * (2 + 2 * 3)


def test_a_rate_is_tuned_on_its_own_number_of_tasks(run):
    settings = {"goals_per_class": 3, "step_scales": [0, 1], "tuning_tasks": 2, "eval_episodes": 1}
    with pytest.warns(RunWarning, match="tuning_tasks has no effect"):
        episodes(run, tuning_tasks=2, step_scale=1)
    table = ma.adaptation(run, **SHORT | settings)
    assert (table["task"].nunique(), run.table("step_scale")["task"].nunique()) == (3, 2)
    assert episodes(run, **settings) == 3 * (2 + 2) + 2 * (2 + 2)


def test_another_benchmark_seed_gives_goals_that_training_never_met(run, tiny):
    def goals(**settings):
        analysed = analysed_for("adaptation", run, {"split": "train", "n_tasks": 50, **settings})
        return {tuple(task.params) for task in analysed.draw_tasks()}

    assert goals() == goals(benchmark_seed=run.config.benchmark_seed)
    assert len(goals(benchmark_seed=7) - goals()) == 50
    with pytest.raises(InputError, match="benchmark_seed"):
        ma.adaptation(tiny(), benchmark_seed=7)


def test_the_protocol_adapts_on_whole_episodes_whatever_the_run_trained_on(tiny, no_figures):
    def after_a_step(run, **settings):
        table = ma.adaptation(run, **SHORT | settings, metaworld_protocol=True, n_tasks=1)
        return table["return"].tolist()

    sizes = {"env": "ml1-reach", "algo": "untrained", "max_path_length": 20}
    cut, whole = (tiny(str(n), adapt_path_length=n, **sizes) for n in (5, 0))
    assert after_a_step(cut) == after_a_step(whole) != after_a_step(cut, adapt_path_length=5)
    assert analysed_for("adaptation", cut, {"metaworld_protocol": "no"}).settings.adapt_steps == 3
