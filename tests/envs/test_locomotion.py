"""The robots against Gymnasium's own environments and MuJoCo's own quantities."""

import gymnasium as gym
import mujoco
import numpy as np
import pytest

import maml_analysis as ma
from maml_analysis.envs.locomotion.robots import load_model
from maml_analysis.errors import NumericalError


def rolled(name, params, steps=15, size=1.0, **settings):
    family = ma.make_family(name, max_path_length=steps, reset_noise=0, **settings)
    actions = np.random.default_rng(0).normal(0, size, (steps, family.action_size))
    script = iter(actions)
    task = family.task_from(params)
    return family.rollout([task], lambda obs: next(script)[None, None]), actions


@pytest.mark.parametrize("conventions", ["paper", "pytorch-maml-rl"])
@pytest.mark.parametrize("control_step", [0.01, 0.05])
def test_cheetah_matches_gymnasium(control_step, conventions):
    episodes, actions = rolled(
        "cheetah-dir", [1], control_step=control_step, conventions=conventions
    )
    options = {"frame_skip": round(control_step / 0.01), "ctrl_cost_weight": 0.05}
    env = gym.make("HalfCheetah-v5", reset_noise_scale=0, **options)
    observation, _ = env.reset(seed=0)
    for time, action in enumerate(actions.clip(-1, 1)):
        np.testing.assert_allclose(episodes.observations[0, 0, time, :17], observation, atol=1e-9)
        observation, reward, *_ = env.step(action)
        if conventions != "paper":
            assert episodes.rewards[0, 0, time] == pytest.approx(reward, abs=1e-9)


def test_ant_matches_gymnasium():
    episodes, actions = rolled("ant-dir", [1], conventions="pytorch-maml-rl", action_scale=0.2)
    options = {"ctrl_cost_weight": 0.005, "healthy_reward": 0.05, "reset_noise_scale": 0}
    env = gym.make("Ant-v5", exclude_current_positions_from_observation=False, **options)
    observation, _ = env.reset(seed=0)
    assert episodes.mask.all()
    for time, action in enumerate((0.2 * actions).clip(-1, 1)):
        ours = np.delete(episodes.observations[0, 0, time, :113], slice(29, 35))
        np.testing.assert_allclose(ours, observation, atol=1e-9)
        observation, reward, *_ = env.step(action)
        assert episodes.rewards[0, 0, time] == pytest.approx(reward, abs=1e-9)
    assert episodes.observations[0, 0, :, 29:113].any()


@pytest.mark.parametrize(
    ("name", "params", "term"),
    [
        ("cheetah-dir", [-1], lambda v, place: -v),
        ("cheetah-vel", [1.5], lambda v, place: -abs(v - 1.5)),
        ("ant-dir", [-1], lambda v, place: 0.05 - v),
        ("ant-vel", [2], lambda v, place: 1.05 - abs(v - 2)),
        ("ant-goal", [1, -2], lambda v, place: 4.05 - abs(place[0] - 1) - abs(place[1] + 2)),
    ],
)
def test_paper_rewards_use_the_centre_of_mass(name, params, term):
    episodes, actions = rolled(name, params, size=0.3)
    is_ant = name.startswith("ant")
    model = load_model("ant.xml" if is_ant else "half_cheetah.xml", 0.02 if is_ant else 0.01)
    world, jacobian = mujoco.MjData(model), np.zeros((3, model.nv))
    for time, state in enumerate(episodes.observations[0, 0, 1:]):
        world.qpos, world.qvel = np.split(
            state[:29] if is_ant else np.r_[0, state[:17]], [model.nq]
        )
        mujoco.mj_forward(model, world)
        mujoco.mj_jacSubtreeCom(model, world, jacobian, 1)
        cost = (0.005 if is_ant else 0.05) * np.sum(actions[time].clip(-1, 1) ** 2)
        cost += 0.0005 * np.sum(state[29:113] ** 2)
        expected = term(jacobian[0] @ world.qvel, world.subtree_com[1]) - cost
        assert episodes.rewards[0, 0, time] == pytest.approx(expected, abs=1e-9)
        assert state[-1] == pytest.approx(world.subtree_com[1, 2])


def test_ant_starts_crouched_and_ends_when_it_jumps():
    assert rolled("ant-dir", [1])[0].observations[0, 0, 0, 2] == 0.55
    family, rng = ma.make_family("ant-dir", control_step=0.05), np.random.default_rng(0)
    episodes = family.rollout(family.sample_tasks(1), lambda _: rng.normal(size=(1, 4, 8)), 4)
    assert episodes.mean_length() < 200
    assert episodes.observations[episodes.mask][:, 2].max() <= 1


def test_unstable_simulation_is_an_error_and_leaves_no_log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    family = ma.make_family("cheetah-dir", reset_noise=1e13, max_path_length=3)
    with pytest.raises(NumericalError, match="cheetah-dir"):
        family.rollout(family.sample_tasks(1), lambda obs: np.zeros((1, 1, 6)))
    assert not list(tmp_path.iterdir())
