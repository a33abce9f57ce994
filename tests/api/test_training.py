"""The training loop and its run folder."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import maml_analysis as ma
from maml_analysis.assembly import make_method, make_phases
from maml_analysis.envs.navigation import Navigation
from maml_analysis.errors import NumericalError, RunWarning
from maml_analysis.learning.diagnostics import complaints
from maml_analysis.store.run import state_of
from tests.builders import TINY, checkpoint_bytes, timeless

pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.mark.parametrize("algo", ["maml-trpo", "anil-trpo"])
def test_it_learns_to_adapt(algo, trained, tmp_path):
    def after_one_step(checkpoint):
        options = {"adapt_steps": 1, "workers": 1, "out": tmp_path}
        table = ma.adaptation(trained(algo), checkpoint=checkpoint, **options)
        return table.groupby("step")["return"].mean()

    untrained, learned = after_one_step(0), after_one_step(None)
    assert learned[1] > 0.6 * learned[0]
    assert learned[1] > 0.6 * untrained[1]


def test_run_folder(tiny):
    run = tiny(num_iterations=5, save_every=2, algo="ANIL_vpg")
    record = json.loads((run.path / "config.json").read_text())
    assert (record["format_version"], record["algo"]) == (2, "anil-vpg")
    assert (record["adapt_layers"], record["task_range"]) == (["head"], [-0.5, 0.5])
    assert record["versions"]["torch"] == torch.__version__
    assert run.checkpoints == [0, 2, 4, 5]
    assert "optimizer.mean" in load_file(run.path / "checkpoints/iter_000005.safetensors")
    assert run.metrics["iteration"].tolist() == [1, 2, 3, 4, 5]
    assert 0 < run.metrics["env_steps"].iloc[0] <= 2 * 3 * 4 * 8
    assert run.metrics["post_success"].isna().all()
    logged = run.metrics[["gain", "episode_length", "inner_step_size", "kl", "seconds"]]
    assert logged.notna().all(axis=None)


@pytest.mark.parametrize("algo", ["maml-trpo", "anil-vpg", "metasgd-ppo"])
def test_extending_a_run_gives_the_same_bits(algo, tiny):
    whole = tiny("whole", algo=algo, num_iterations=4, save_every=1)
    extended = ma.train(resume=tiny(algo=algo, save_every=1), num_iterations=4, workers=1)
    assert checkpoint_bytes(extended) == checkpoint_bytes(whole)
    assert timeless(extended.metrics).equals(timeless(whole.metrics))
    assert extended.config == whole.config


@pytest.mark.slow
def test_one_two_and_three_workers_give_the_same_bits(tiny):
    # Large enough for several rollout jobs and several chunks of the update.
    sizes = {"meta_batch_size": 6, "adapt_batch_size": 70, "max_path_length": 30}
    runs = [tiny(f"w{n}", workers=n, hidden_sizes=(64, 64), **sizes) for n in (1, 2, 3)]
    assert checkpoint_bytes(runs[0]) == checkpoint_bytes(runs[1]) == checkpoint_bytes(runs[2])
    assert len(set(checkpoint_bytes(runs[0]).values())) == 2


def test_meta_test_evaluation_leaves_training_alone(tiny):
    plain, watched = tiny("plain"), tiny("watched", eval_every=2, eval_tasks=2)
    assert checkpoint_bytes(plain) == checkpoint_bytes(watched)
    assert watched.metrics["test_post_return"].notna().tolist() == [False, True]


def test_meta_test_evaluation_alone_meets_the_test_split(tiny, monkeypatch):
    def two_goals(self, n, rng, split):
        return [self.task_from([100.0 if split == "test" else 0.5, 0.0])] * n

    monkeypatch.setattr(Navigation, "_draw_tasks", two_goals)
    metrics = tiny(eval_every=1, eval_tasks=2).metrics
    assert metrics["test_pre_return"].max() < -700 < -20 < metrics["pre_return"].min()


def test_seeds_differ_and_global_state_is_left_alone(tiny):
    torch.set_num_threads(2)
    before = torch.get_rng_state(), np.random.get_state()
    assert checkpoint_bytes(tiny("a")) != checkpoint_bytes(tiny("b", seed=1))
    assert torch.get_num_threads() == 2
    torch.set_num_threads(1)
    assert torch.equal(torch.get_rng_state(), before[0])
    np.testing.assert_equal(np.random.get_state(), before[1])


@pytest.mark.parametrize("algo", ["maml-trpo", "anil-ppo"])
@pytest.mark.parametrize(
    "edge",
    [
        {"adapt_batch_size": 1},
        {"max_path_length": 1},
        {"adapt_batch_size": 1, "max_path_length": 1, "meta_batch_size": 1},
        {"env": "bandit-k2-n2", "adapt_batch_size": 2},
        {"hidden_sizes": ()},
        {"adapt_steps": 3, "first_order": True},
    ],
    ids=str,
)
def test_edge_sizes_train_to_finite_parameters(algo, edge, tiny):
    run = tiny(algo=algo, **edge)
    assert all(value.isfinite().all() for value in state_of(run).params.values())
    assert np.isfinite(run.metrics["post_return"]).all()


def test_init_from_starts_at_the_other_runs_last_checkpoint(tiny):
    source = tiny("source", algo="multitask-trpo")
    started = tiny(algo="metasgd-trpo", init_from=source.path, num_iterations=0)
    params = state_of(started).params
    assert all(torch.equal(params[name], value) for name, value in state_of(source).params.items())
    with pytest.raises(ma.InputError, match="does not fit"):
        tiny("wide", init_from=source.path, hidden_sizes=(9, 8))
    assert not (source.path.parent / "wide").exists()
    with pytest.raises(ma.InputError, match="which this network lacks"):
        tiny("shallow", init_from=source, hidden_sizes=(8,))
    with pytest.raises(ma.InputError, match="needs activation to be relu"):
        tiny("tanh", init_from=next(source.path.glob("checkpoints/*")), activation="tanh")


def test_baselines_take_no_inner_step_in_training(tiny):
    multitask, untrained = tiny("m", algo="multitask-vpg"), tiny("u", algo="untrained")
    assert multitask.metrics["pre_return"].equals(multitask.metrics["post_return"])
    assert untrained.checkpoints == [0]
    assert state_of(tiny("o", algo="oracle-trpo")).params["hidden1.weight"].shape == (8, 4)


def test_an_existing_run_or_folder_is_never_overwritten(tiny, tmp_path):
    before = checkpoint_bytes(tiny())
    with pytest.raises(ma.InputError, match="--resume"):
        tiny(seed=1)
    assert checkpoint_bytes(tmp_path / "tiny") == before
    with pytest.raises(ma.InputError, match="not an empty folder"):
        ma.train(**TINY, out=tmp_path)


def test_divergence_stops_the_run_and_leaves_a_good_checkpoint(tiny, tmp_path):
    with pytest.raises(NumericalError, match="finite"):
        tiny(inner_lr=1e30, adapt_steps=2)
    assert state_of(ma.load_run(tmp_path / "tiny")).iteration == 0


def test_it_warns_of_no_gain_and_only_then(tiny, trained):
    with pytest.warns(RunWarning, match="no gain from adapting"):
        tiny(inner_lr=0, num_iterations=4)
    config = trained().config
    (phase,) = make_phases(config, make_method(config, trained().family()))
    assert not list(
        complaints(phase, trained().metrics.to_dict("records"), trained().record.scores)
    )


def test_it_warns_once_of_a_failing_line_search(tiny):
    with pytest.warns(RunWarning) as caught:
        tiny(adapt_batch_size=1, max_path_length=1, num_iterations=7)
    assert sum("line search failed" in str(warning.message) for warning in caught) == 1


def test_tensorboard_gets_the_curves(tiny):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = tiny(tensorboard=True)
    events = EventAccumulator(str(run.path / "tensorboard")).Reload().Scalars("post_return")
    assert [event.value for event in events] == pytest.approx(run.metrics["post_return"].tolist())
