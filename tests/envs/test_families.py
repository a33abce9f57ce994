"""One contract for every family, and each simple family against its definition."""

import json
import pickle

import numpy as np
import pytest

import maml_analysis as ma
from maml_analysis.config.family_names import EXAMPLES, family_name
from maml_analysis.errors import NumericalError
from tests.builders import ROOT

NAMES = [*EXAMPLES, "ml1-hammer", f"{ROOT}/examples/windy_corridor.py:make"]


def random_act(family, seed=0):
    rng = np.random.default_rng(seed)
    if family.discrete:
        return lambda obs: rng.integers(family.action_size, size=obs.shape[:2])
    return lambda obs: rng.normal(0, 2, (*obs.shape[:2], family.action_size))


@pytest.fixture(params=NAMES, ids=lambda name: name.rpartition("/")[2])
def family(request):
    return ma.make_family(request.param, max_path_length=4)


def test_tasks_are_plain_seeded_data(family):
    tasks = family.sample_tasks(7, seed=3, split="test")
    assert [ma.Task(*task) for task in json.loads(json.dumps(tasks))] == tasks
    assert tasks == family.sample_tasks(7, seed=3, split="test")
    assert {task.name for task in tasks} <= set(family.classes("test"))
    if not family.name.endswith("-dir"):
        assert tasks != family.sample_tasks(7, seed=4, split="test")
        assert not any(task in tasks for task in family.sample_tasks(7, seed=3, split="train"))


def test_rollouts_have_the_stated_shapes_and_repeat(family):
    tasks, given, act = family.sample_tasks(2), [], random_act(family)
    global_state = np.random.get_state()
    episodes = family.rollout(tasks, lambda obs: given.append(act(obs)) or given[-1], 3, seed=1)
    shape = (2, 3, family.max_path_length)
    assert episodes.observations.shape == (*shape, family.observation_size)
    assert episodes.rewards.shape == episodes.mask.shape == shape
    assert (episodes.successes is not None) == family.name.startswith("ml")
    assert episodes.mask[..., 0].all()
    np.testing.assert_array_equal(episodes.actions[:, :, 0], given[0])
    again = pickle.loads(pickle.dumps(family)).rollout(tasks, random_act(family), 3, seed=1)
    np.testing.assert_array_equal(again.observations, episodes.observations)
    np.testing.assert_array_equal(again.rewards, episodes.rewards)
    np.testing.assert_equal(np.random.get_state(), global_state)


def test_a_task_does_not_depend_on_its_neighbours(family):
    tasks = family.sample_tasks(2)
    shape = () if family.discrete else (family.action_size,)

    def act(obs):
        return np.ones((*obs.shape[:2], *shape), dtype=int)

    both, alone = family.rollout(tasks, act, 2, [5, 6]), family.rollout(tasks[:1], act, 2, [5])
    np.testing.assert_array_equal(both.observations[:1], alone.observations)
    np.testing.assert_array_equal(both.rewards[:1], alone.rewards)


def test_bad_actions_are_named(family):
    tasks, act = family.sample_tasks(1), random_act(family)
    with pytest.raises(NumericalError, match="non-finite action"):
        family.rollout(tasks, lambda obs: act(obs) * np.nan)
    with pytest.raises(ma.InputError, match="shape"):
        family.rollout(tasks, lambda obs: act(obs)[0])


def test_envs_lists_every_family_with_a_preset(command):
    status, output = command("envs")
    assert status == 0
    assert all(name in output and family_name(name).preset for name in EXAMPLES)


def test_navigation_clips_scales_and_stops_at_the_goal():
    family = ma.make_family("Navigation", max_path_length=5)
    episodes = family.rollout([ma.Task("navigation", [0.3, 0])], lambda o: o * 0 + [7, 0])
    np.testing.assert_allclose(episodes.rewards[0, 0], [-0.2, -0.1, 0, 0, 0], atol=1e-12)
    assert episodes.mask[0, 0].tolist() == [True, True, True, False, False]
    theirs = ma.make_family("navigation", conventions="pytorch-maml-rl")
    episodes = theirs.rollout([ma.Task("navigation", [1, 1])], lambda o: o * 0 + [7, 0.05])
    np.testing.assert_allclose(episodes.observations[0, 0, 1], [0.1, 0.05])


@pytest.mark.parametrize(("name", "spread"), [("bandit-k3-n7", 0.4), ("gaussian-bandit-k3-n7", 1)])
def test_bandit_pays_its_arm(name, spread):
    task = ma.Task(name, [0.9, 0.2, 0.5])
    episodes = ma.make_family(name).rollout([task], lambda o: np.ones(o.shape[:2], int), 20000)
    assert (episodes.observations == 1).all()
    assert episodes.rewards.mean() == pytest.approx(0.2, abs=0.02)
    assert episodes.rewards.std() == pytest.approx(spread, abs=0.02)


def test_tabular_return_matches_dynamic_programming():
    family = ma.make_family("tabular-mdp")
    (task,) = family.sample_tasks(1)
    means, moves = np.reshape(task.params[:50], (10, 5)), np.reshape(task.params[50:], (10, 5, 10))
    states, value = np.arange(10), np.zeros(10)
    for _ in range(10):
        value = means[states, states % 5] + moves[states, states % 5] @ value
    episodes = family.rollout([task], lambda obs: obs.argmax(-1) % 5, 20000)
    assert episodes.mean_return()[0] == pytest.approx(value[0], abs=0.12)


def test_task_range_and_revealed_task():
    family = ma.make_family("navigation", task_range=(1, 2), reveal_task=True, max_path_length=2)
    tasks = family.sample_tasks(20)
    goals = np.array([task.params for task in tasks])
    assert 1 <= goals.min() < goals.max() <= 2
    episodes = family.rollout(tasks, random_act(family))
    np.testing.assert_array_equal(episodes.observations[:, 0, 1, 2:], goals)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("navigaton", {}, "Did you mean 'navigation'"),
        ("ml1-raech", {}, "Did you mean 'ml1-reach-v3'"),
        ("bandit-k1-n5", {}, "at least 2 arms"),
        ("navigation", {"control_step": 0.1}, "control_step does not apply"),
        ("navigation", {"task_range": (1, 0)}, "low then high"),
        ("ml10", {"max_path_length": 501}, "at most 500"),
    ],
)
def test_bad_family_is_refused(name, settings, message):
    with pytest.raises(ma.InputError, match=message):
        ma.make_family(name, **settings)
