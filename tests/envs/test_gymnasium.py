"""Registered environments with varied attributes, and every kind of space."""

import json

import gymnasium as gym
import numpy as np
import pytest

import maml_analysis as ma
from maml_analysis.store.run import state_of
from tests.builders import SETTINGS, SMALL, checkpoint_bytes, flags
from tests.user_envs import Panel, Picture

pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.mark.parametrize(
    ("env", "vary", "test_vary"),
    [("Pendulum-v1", "g=2:12", "g=12:15"), ("MountainCar-v0", "force=5e-4:2e-3", "force=0:1e-4")],
)
def test_an_id_with_varied_attributes_trains_analyses_and_resumes(
    env, vary, test_vary, tiny, command, tmp_path
):
    settings = {"env": env, "vary": vary, "test_vary": test_vary, "save_every": 1}
    words = flags(**SETTINGS | settings | {"num_iterations": 1}, workers=1, out=tmp_path / "run")
    assert command("train", *words)[0] == 0
    assert command("train", *flags(resume=tmp_path / "run", num_iterations=2, workers=1))[0] == 0
    assert checkpoint_bytes(tmp_path / "run") == checkpoint_bytes(tiny(**settings))
    assert command("adaptation", *flags(run=tmp_path / "run", **SMALL))[0] == 0


def test_a_task_is_the_stock_environment_with_that_value():
    family = ma.make_family("Pendulum-v1", vary={"g": (2, 12), "m": "1:1"}, test_vary="g=12:15")
    for split, (low, high) in {"train": (2, 12), "test": (12, 15)}.items():
        drawn = np.array([task.params for task in family.sample_tasks(200, split=split)])
        assert low <= drawn[:, 0].min() < low + 0.3 < high - 0.3 < drawn[:, 0].max() <= high
    episodes = family.rollout([family.task_from({"m": 1, "g": 3.5})], lambda obs: obs[..., :1])
    stock, (cos, sin, speed) = gym.make("Pendulum-v1", g=3.5), episodes.observations[0, 0, 0]
    stock.reset()
    stock.unwrapped.state = np.array([np.arctan2(sin, cos), speed])
    rewards = [stock.step(action.astype("f"))[1] for action in episodes.actions[0, 0, :30]]
    np.testing.assert_allclose(episodes.rewards[0, 0, :30], rewards, atol=1e-3)
    assert family.max_path_length == 200


def test_a_path_reaches_into_a_simulator():
    family = ma.make_family("InvertedPendulum-v5", vary="model.opt.gravity.2=-20:-1")
    tasks = [family.task_from([-1]), family.task_from([-20])]
    weak, strong = family.rollout(tasks, lambda obs: obs[..., :1] * 0, seed=[0, 0]).mean_length()
    assert weak > 2 * strong


@pytest.mark.slow
def test_an_id_that_a_script_registered_reaches_a_studys_workers(
    tiny, tmp_path, no_comparison_figures
):
    gym.register("Mine-v0", lambda **arguments: Panel(**arguments), max_episode_steps=3)
    settings = {"env": "Mine-v0", "env_kwargs": "binary=True pay=2", "max_path_length": None}
    plan = {"methods": "maml-trpo", "seeds": 2, "settings": SETTINGS | settings, "analyses": []}
    one, study = tiny(**settings), ma.run_study(plan, tmp_path / "study", workers=2)
    assert len(ma.adaptation(study.runs[1], **SMALL))
    del gym.registry["Mine-v0"]
    assert checkpoint_bytes(one) == checkpoint_bytes(study.runs[0])
    assert (one.config.env_kwargs, one.config.max_path_length) == ({"binary": True, "pay": 2}, 3)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--env Pendulum-v1", "meta-learning needs many tasks. Vary its attributes"),
        ("--env Pendulum-v1 --vary gravity=1:2", "Its numeric attributes: dt, g, l, m, max_speed"),
        ("--env Pendulum-v1 --vary metadata=1:2", "not a number"),
        ("--env Pendulum-v1 --vary g=3:2", "low then high"),
        ("--env Pendulum-v1 --vary g=1:2 --vary g=2:3", "once for each name"),
        ("--env Pendulum-v1 --vary g=1:2 --test-vary m=1:2", "--vary must give"),
        ("--env Pendulum-v1 --vary g=1:2 --env-kwargs mass=1", "unexpected keyword"),
        ("--env Pendulm-v1 --vary g=1:2", "Did you mean 'Pendulum-v1'"),
        ("--env FrozenLake-v1 --vary initial_state_distrib.99=1:2", "no attribute"),
        ("--env Pendulum-v1 --vary _elapsed_steps=1:2", "not a number"),
        ("--env navigation --vary g=1:2", "does not apply"),
    ],
)
def test_bad_variation_is_refused_with_the_cause(words, message, command, tmp_path):
    status, output = command("train", *words.split(), "--out", tmp_path / "run")
    assert (status != 0, message in output) == (True, True), output
    assert not (tmp_path / "run").exists()


def test_nested_observations_and_several_choices():
    family = ma.make_family(Panel, env_kwargs={"pay": 3}, max_path_length=2)
    (train,), (test,) = (family.sample_tasks(1, split=split) for split in ("train", "test"))
    assert (train.params[0], test.params[0]) == (0, 1)
    # The second dial starts at -1, so its last option is 1.
    episodes = family.rollout([family.task_from([1, 1])], lambda obs: [[[1, 2]]])
    seen = {"time": 1.0, "last": (1, np.ones(2, "i1"))}
    assert episodes.rewards.tolist() == [[[6, 6]]]
    assert (
        episodes.observations[0, 0, 1].tolist()
        == gym.spaces.flatten(Panel.observation_space, seen).tolist()
    )
    with pytest.raises(ma.InputError, match=r"from 0 to \[1 2\]"):
        family.rollout([train], lambda obs: [[[2, 0]]])


@pytest.mark.parametrize("binary", [False, True])
def test_several_choices_are_learned(binary, tiny):
    sizes = {"max_path_length": 1, "adapt_batch_size": 30, "num_iterations": 8, "max_kl": 0.1}
    run = tiny(env=Panel, env_kwargs={"binary": binary}, inner_lr=1, **sizes)
    assert run.metrics["post_return"].iloc[-3:].mean() > 1.6
    chosen = ma.adapt_to(run, [0, 0], steps=3).act(Panel().reset()[0])
    assert chosen.tolist() == [0, 1 - binary]  # The second dial starts at -1.


def test_pictures_get_the_convolutional_network_and_stay_bytes(tiny):
    run = tiny(env=Picture, hidden_sizes=None)
    assert (run.config.network, "conv1.weight" in state_of(run).params) == ("conv", True)
    assert (
        "last reward"
        in json.loads((run.path / "config.json").read_text())["descriptions"]["baseline"]
    )
    family = ma.make_family(Picture, max_path_length=2)
    flat = family.rollout(family.sample_tasks(1), run.policy().act).observations[0, 0]
    assert flat.dtype == np.uint8
    np.testing.assert_array_equal(
        run.policy().act(flat.reshape(2, 20, 26, 3)), run.policy().act(flat)
    )


def test_a_large_picture_trains_with_the_perceptron_too(tiny):
    run = tiny(env=Picture, env_kwargs={"shape": [84, 84, 3]}, network="mlp", num_iterations=1)
    assert state_of(run).params["hidden1.weight"].shape == (8, 84 * 84 * 3)
