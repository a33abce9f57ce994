"""A multi-task start, and the presets that bring one."""

import pytest
import torch

import maml_analysis as ma
from maml_analysis.assembly import env_steps_after
from maml_analysis.config.labels import method_label
from maml_analysis.errors import InputError, RunWarning
from maml_analysis.report.methods_text import training_paragraph
from maml_analysis.store.run import state_of
from tests.builders import SETTINGS, TINY, checkpoint_bytes, resolved

START = {"meta_batch_size": 4, "outer_batch_size": 2, "minibatches": 3, "adapt_path_length": 5}
TWO_PHASES = TINY | {"baseline": "critic", "learn_tensor_rates": True, "save_every": 1}
TWO_PHASES |= {"pretrain_iterations": 2, "pretrain_settings": START, "num_iterations": 4}
TWO_PHASES |= {"init_std": 0.5, "task_range": (2, 3)}  # So far away that no episode ends early.


def test_the_start_is_a_multitask_run_and_both_phases_are_counted(tmp_path):
    run = ma.train(**TWO_PHASES, out=tmp_path / "both")
    alone = TINY | START | {"algo": "multitask-ppo", "baseline": "critic", "task_range": (2, 3)}
    start, reached = state_of(ma.train(**alone, out=tmp_path / "alone")), state_of(run, 2)
    torch.testing.assert_close(
        {k: reached.params[k] for k in start.params}, start.params, rtol=0, atol=0
    )
    torch.testing.assert_close(reached.critic, start.critic, rtol=0, atol=0)
    assert run.metrics["env_steps"].tolist() == [40, 80, 80 + 192, 80 + 2 * 192]
    assert [env_steps_after(run.config, done) for done in (0, 1, 3)] == [464, 424, 192]
    assert (run.metrics["inner_step_size"] > 0).tolist() == [False, False, True, True]
    rate = "rates.exponent.head.weight"
    assert reached.params[rate] == 0 != state_of(run).params[rate]
    text = training_paragraph(method_label(run.config), run.record, [0])
    assert text.startswith("maml-trpo, multi-task start on navigation")
    assert "after 2 multi-task iterations of 4 tasks by 2 epochs of PPO in 3 minibatches" in text


@pytest.mark.parametrize("stop", [1, 2, 3])
def test_a_resume_from_either_phase_gives_the_same_bits(tmp_path, stop):
    whole = ma.train(**TWO_PHASES, algo="maml-ppo", out=tmp_path / "whole")
    expected = checkpoint_bytes(whole)
    assert state_of(whole).optimizer["count"] == 2 * whole.config.ppo_epochs
    for path in sorted(whole.path.glob("checkpoints/*"))[stop + 1 :]:
        path.unlink()
    assert checkpoint_bytes(ma.train(**TWO_PHASES, resume=whole)) == expected


def test_it_is_one_line_of_a_study(study, tmp_path, no_comparison_figures):
    start = {"algo": "maml-trpo", "pretrain_iterations": 1, "pretrain_settings": START}
    status, said = study(methods=["maml-trpo", start], seeds=1, settings=SETTINGS)
    assert status == 0, said
    methods = ma.load_study(tmp_path / "out").table("adaptation")["method"]
    assert set(methods) == {"maml-trpo", "maml-trpo, multi-task start"}


def test_mistakes_are_named(tiny):
    with pytest.raises(InputError, match=r"key of pretrain_settings.*outer_lr"):
        tiny(pretrain_iterations=1, pretrain_settings="outer_rl=0.1")
    with pytest.raises(InputError, match="minibatches"):
        tiny(pretrain_iterations=1, pretrain_settings="minibatches=0")
    with pytest.warns(RunWarning, match="none to meta-training"):
        tiny("short", pretrain_iterations=2, pretrain_settings=START)
    with pytest.warns(RunWarning, match="pretrain_iterations has no effect"):
        tiny("baseline", algo="multitask-ppo", pretrain_iterations=1)


def test_metaworlds_multitask_start_is_left_out_where_it_would_not_fit(tmp_path):
    def on_ml10(**given):
        return resolved({"env": "ml10", "algo": "maml-ppo", **given})

    usual = on_ml10()
    assert usual.pretrain_iterations and usual.outer_batch_size and usual.adapt_path_length
    assert usual.pretraining.minibatches == on_ml10(algo="multitask-ppo").minibatches
    assert on_ml10(num_iterations=10 * usual.num_iterations).pretrain_iterations
    for cold in ({"pretrain_iterations": 0}, {"num_iterations": 20}, {"init_from": tmp_path}):
        assert on_ml10(**cold).pretrain_iterations == 0


def test_an_inner_step_learns_from_short_episodes_and_is_scored_on_whole_ones(tiny, no_figures):
    far = {"task_range": (2, 3), "num_iterations": 0}
    cut, short = tiny("cut", adapt_path_length=3, **far), tiny("short", max_path_length=3, **far)
    ours, theirs = (ma.adapt_to(run, [2.5, 2.5]).state_dict() for run in (cut, short))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    assert set(ma.adaptation(cut, n_tasks=2, workers=1)["episode_length"]) == {8}


def test_one_class_gets_a_shorter_run_than_ten():
    one, ten = (resolved({"env": env, "algo": "maml-ppo"}) for env in ("ML1_push", "ml10"))
    assert 0 < one.pretrain_iterations < ten.pretrain_iterations
    assert one.pretrain_iterations < one.num_iterations < ten.num_iterations
    assert one.pretrain_settings == ten.pretrain_settings
