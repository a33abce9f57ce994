"""What the policy reads and gives: Meta-World's features, and a user's own units."""

import numpy as np
import pytest
import torch

import maml_analysis as ma
from maml_analysis import testing
from maml_analysis.assembly import make_method
from maml_analysis.errors import InputError, RunWarning
from maml_analysis.learning.calibration import _FACTORS, searched_factor
from maml_analysis.learning.collection import collect
from maml_analysis.learning.groups import group_tasks
from maml_analysis.learning.meta_objective import MetaObjective
from maml_analysis.learning.module import PolicyModule
from maml_analysis.learning.policy import ActionMap
from maml_analysis.learning.trajectories import Trajectories
from maml_analysis.workers.pool import Workers
from tests.builders import TINY, complete, flags
from tests.unit_envs import Furnace, TwoDoors

FURNACE = {"env": Furnace, "meta_batch_size": 10, "adapt_batch_size": 10, "workers": 1}


@pytest.mark.parametrize(
    "settings",
    [
        {"env": "ml1-push"},
        {"env": "ml1-push", "algo": "cavia-ppo"},
        {"env": "ml1-push", "algo": "oracle-ppo"},
        {"inputs": "standardized", "input_offset": (0.1, 0), "input_scale": (300, 2)},
    ],
)
def test_the_actor_the_loss_and_the_module_read_the_same_inputs(settings):
    config, family = complete(settings | {"max_path_length": 6})
    method = make_method(config, family)
    (group,) = group_tasks(method, family, family.sample_tasks(1), 2, 0)
    params = group.start(method.initial_params(np.random.default_rng(0)))
    batch = group.roll_out(params, 2).batch
    outputs = method.policy.outputs(params, batch.observations)
    torch.testing.assert_close(outputs, batch.behaviour, rtol=1e-4, atol=1e-5)
    module = PolicyModule(method.policy, {k: v[0] for k, v in params.items()}, family.flattener())
    torch.testing.assert_close(module(batch.observations), outputs.chunk(2, -1)[0])


def test_metaworld_features_hide_the_goal_from_the_policy_and_not_from_the_critic():
    config, family = complete({"env": "ml1-push", "max_path_length": 5})
    inputs, tasks = make_method(config, family).policy.network.inputs, family.sample_tasks(1)
    episodes = family.rollout(tasks, lambda _: np.ones((1, 1, 4)))
    now, before = episodes.observations[0, 0, [4, 3]]
    seen = inputs.scaled(torch.from_numpy(now)).numpy()
    np.testing.assert_allclose(seen[11:14], 10 * (now[4:7] - now[:3]), atol=1e-5)
    np.testing.assert_allclose(seen[17:20], 100 * (now[:3] - before[:3]), atol=1e-4)
    assert np.abs(seen[17:20]).min() > 0.1 and not seen[-12:].any()
    shown = ma.make_family("ml1-push", reveal_task=True).first_observations(tasks)[0, 36:39]
    judged = Trajectories.of(episodes, tasks, family, inputs).states[0, 0, 4]
    np.testing.assert_allclose(judged[-6:-3], 10 * (shown - now[:3]), atol=1e-5)
    assert not episodes.observations[..., 36:].any()


def test_the_critic_sees_the_goal_of_a_class_without_a_fast_path():
    hidden, shown = (ma.make_family("ml1-hammer", reveal_task=flag) for flag in (False, True))
    (task,) = tasks = hidden.sample_tasks(1)
    revealed, _ = hidden.revealed(task, hidden.first_observations(tasks))
    np.testing.assert_array_equal(revealed, shown.first_observations(tasks)[:, :39])


def test_relative_inputs_are_refused_elsewhere(tiny):
    with pytest.raises(InputError, match="for Meta-World"):
        tiny(inputs="relative")
    with pytest.raises(InputError, match="need --inputs plain"):
        tiny(env="ml10", inputs="relative", input_scale=[2])


def test_only_bounded_actions_are_mapped():
    low, high = np.float32([0, -np.inf, -3e38, 2, 0]), np.float32([5000, np.inf, 3e38, 2, np.inf])
    mapped = ActionMap.to_box(low, high)
    assert mapped(np.full(5, -1.0)).tolist() == [0, -1, -1, -1, -1]
    assert mapped(np.full(5, 0.5)).tolist() == [3750, 0.5, 0.5, 0.5, 0.5]


def test_a_run_learns_the_same_in_any_units(tmp_path):
    runs = [
        ma.train(
            **FURNACE,
            env_kwargs=units,
            num_iterations=2,
            cg_damping=0.1,
            out=tmp_path / str(number),
        )
        for number, units in enumerate([{}, {"degree": 1e-3, "watt": 1e3}])
    ]
    usual, other = (run.metrics for run in runs)
    np.testing.assert_allclose(1e3 * other["post_return"], usual["post_return"], rtol=0.02)
    assert usual["gain"].mean() > 400
    assert runs[0].config.input_offset[0] == pytest.approx(500, abs=30)
    usual, other = (run.policy() for run in runs)
    assert 500 < usual.act([520.0])[0] < 4500
    assert other.act([0.52]) == pytest.approx(1e3 * usual.act([520.0]), rel=0.02)
    assert usual(np.array([520.0])).item() == pytest.approx(usual.act([520.0])[0])


def test_what_was_measured_is_said_stored_and_kept(tmp_path, command):
    env = "tests.unit_envs:Furnace"
    sizes = FURNACE | {"env": env, "num_iterations": 0}
    _, said = command("train", *flags(**sizes, out=tmp_path / "a"))
    config = ma.load_run(tmp_path / "a").config
    assert f"The inner rate is {config.inner_lr:g}, by a search" in said
    assert f"means {config.input_offset[0]:g}" in said and "box, 0 to 5000" in said
    assert ma.train(**sizes, seed=1, out=tmp_path / "b").config == config.model_copy(
        update={"seed": 1}
    )
    again = {"config": tmp_path / "a" / "config.json", "env": env, "workers": 1}
    assert ma.train(**again, out=tmp_path / "c").config == config
    assert ma.train(**again, inner_lr=0.0123, out=tmp_path / "d").config.inner_lr == 0.0123
    given = ma.train(**sizes, inner_lr=0.0123, input_scale=[0.01], out=tmp_path / "e").config
    assert (given.inner_lr, given.input_offset, given.input_scale) == (
        0.0123,
        config.input_offset,
        (0.01,),
    )
    with pytest.raises(InputError, match="keeps its settings"):
        ma.train(resume=tmp_path / "a", env=env, inner_lr=0.0123)


@pytest.mark.parametrize("source", [{}, {"inputs": "plain", "map_actions": False}])
def test_a_run_takes_the_units_of_the_one_that_it_starts_from(tiny, source):
    first = tiny("first", env=Furnace, **source)
    second = tiny("second", env=Furnace, init_from=first.path, num_iterations=0, max_path_length=3)
    assert second.policy().act([530.0]) == first.policy().act([530.0])


@pytest.mark.filterwarnings("ignore:.*no gain from adapting")
def test_a_study_with_measured_settings_can_be_extended(
    tmp_path, no_figures, no_comparison_figures
):
    settings = {k: v for k, v in TINY.items() if k != "workers"} | {"env": Furnace}
    spec = {"methods": ["maml-trpo"], "settings": settings, "analyses": []}
    (before,) = ma.run_study(spec, out=tmp_path, workers=1).runs
    spec["settings"] = settings | {"num_iterations": 3}
    (after,) = ma.run_study(spec, out=tmp_path, workers=1).runs
    assert (
        after.checkpoints[-1] == 3 and after.config.input_scale == before.config.input_scale != ()
    )


class Returning:
    def __init__(self, gains):
        self.gains = np.array(gains, dtype=float)

    def run(self, jobs):
        return [self.gains]


def test_the_search_takes_the_least_rate_that_does_well_and_none_on_noise():
    assert searched_factor([], {}, 1, Returning([[1, 3, 7, 10, -5]] * 4)) == _FACTORS[2]
    assert searched_factor([], {}, 1, Returning([[0, 0, 9, 9, 9], [0, 0, -7, -7, -7]])) is None


def test_a_users_environment_can_be_cut_short_and_checked(tiny):
    assert set(tiny(env=Furnace, adapt_path_length=3).metrics["episode_length"]) == {3}
    testing.check_network("mlp", env=Furnace)


def test_a_rate_that_is_given_is_not_searched_for(tiny):
    with pytest.warns(RunWarning, match="search_inner_lr has no effect"):
        assert tiny(inner_lr=0.003, search_inner_lr=True, num_iterations=0).config.inner_lr == 0.003


def test_a_study_refuses_a_start_in_other_units_before_any_work(tmp_path):
    source = tmp_path / "runs" / "navigation" / "multitask-ppo" / "seed0"
    methods = [{"algo": "multitask-ppo", "inputs": "standardized"}]
    methods.append({"algo": "maml-trpo", "init_from": source, "inputs": "plain"})
    with pytest.raises(InputError, match="needs inputs to be standardized"):
        ma.run_study({"methods": methods}, out=tmp_path)
    assert not source.exists()


def test_the_entropy_bonus_pulls_a_one_way_policy_back_and_is_a_default_for_choices_only():
    assert complete({"env": Furnace})[0].unadapted_entropy == 0
    config, family = complete({"env": TwoDoors})
    method = make_method(config, family)
    params = method.initial_params(np.random.default_rng(0)) | {"head.bias": torch.tensor([6.0, 0])}
    # It always walks left, so these tasks give no reward at all.
    groups = group_tasks(method, family, [family.task_from(8)] * 2, 3, 0)
    objective = MetaObjective(method, collect(groups, params, [3, 3], Workers(1))[0], Workers(1))
    stepped, _, _ = method.outer.step(objective, params, {}, np.random.default_rng(0))
    seen = torch.eye(9)[None, 4:5]
    before, after = (
        method.policy.outputs(method.policy.for_tasks(each, 1), seen).softmax(-1)[0, 0, 1]
        for each in (params, stepped)
    )
    assert after > 1.5 * before
