"""The critic, minibatches and the terms of the outer loss."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import maml_analysis as ma
from maml_analysis.assembly import make_method
from maml_analysis.learning.adam import clipped
from maml_analysis.learning.advantages import Advantages
from maml_analysis.learning.baselines import LinearBaseline
from maml_analysis.learning.critic import Critic, _rescaled
from maml_analysis.learning.meta_objective import MetaObjective
from maml_analysis.learning.parameters import flatten
from maml_analysis.learning.trajectories import Trajectories
from maml_analysis.store.run import state_of
from maml_analysis.workers.pool import Workers
from tests.builders import TINY, checkpoint_bytes, configured, problem
from tests.unit_envs import Drift

GAMMA = 0.8
ESTIMATOR = Advantages(LinearBaseline(), GAMMA, 0.9)


def chain(pay, classes, truncated=True, tasks=None):
    """Six steps that each pay a task's `pay`, with noise. The state is the time."""
    rng, shape = np.random.default_rng(0), (len(pay), 20, 6)
    states = np.broadcast_to(np.arange(7.0)[:, None] / 6, (*shape[:2], 7, 1)).astype(np.float32)
    rewards = np.array(pay)[:, None, None] * rng.normal(1, 0.01, shape)
    tasks = np.zeros((len(pay), 0), np.float32) if tasks is None else np.float32(tasks)[:, None]
    ends = np.full(shape[:2], truncated)
    # After a time limit the chain would start again.
    states = np.concatenate([states[:, :, :-1], states[:, :, :1]], axis=2)
    return Trajectories(states, tasks, np.array(classes), rewards, np.ones(shape, bool), ends)


def fitted_values(episodes, iterations=120):
    critic, state, rng = Critic(episodes.classes.max() + 1, 0.003), {}, np.random.default_rng(0)
    for _ in range(iterations):
        state, _ = critic.advantages([episodes], ESTIMATOR, state, rng)[1]()
    return critic.values(critic._inputs(episodes, 0, state), episodes.classes, state)[:, 0, :-1]


@pytest.mark.parametrize("truncated", [True, False])
def test_values_reach_the_closed_form_in_classes_of_any_scale(truncated):
    pay = np.array([1e-4, 1.0, -1e4])
    steps_left = np.full(6, np.inf) if truncated else np.arange(6, 0, -1)
    expected = pay[:, None] * (1 - GAMMA**steps_left) / (1 - GAMMA)
    np.testing.assert_allclose(fitted_values(chain(pay, [0, 1, 2], truncated)), expected, rtol=0.05)


def test_the_critic_tells_tasks_of_one_class_apart():
    values = fitted_values(chain([1, 3], [0, 0], tasks=[0.001, 0.002]))
    np.testing.assert_allclose(values.mean(axis=1), [5, 15], rtol=0.05)


def test_advantages_are_standardised_for_each_class_and_not_for_each_task():
    episodes = chain([1, 2, 500, 0], [0, 0, 1, 2])
    (advantages,), _ = Critic(3).advantages([episodes], ESTIMATOR, {}, np.random.default_rng(0))
    for own in (advantages[:2], advantages[2]):
        assert own.mean() == pytest.approx(0, abs=1e-5)
        assert own.std(correction=0) == pytest.approx(1, abs=1e-4)
    assert advantages[1].mean() > 0.5
    assert not advantages[3].any()


def test_new_units_change_no_value():
    episodes, critic = chain([1, 30], [0, 1]), Critic(2)
    state, _ = critic.advantages([episodes], ESTIMATOR, {}, np.random.default_rng(0))[1]()
    moved = _rescaled(state, np.array([0, 0, 1]), np.array([70.0, 90.0, -5.0]))
    assert (moved["returns.std"] > state["returns.std"]).all()
    x = critic._inputs(episodes, 0, state)
    before, after = (critic.values(x, episodes.classes, each) for each in (state, moved))
    np.testing.assert_allclose(after, before, rtol=1e-5)


def test_episodes_say_where_a_time_limit_ended_them():
    for limit, cut in ((20, [False, False, True]), (7, [False, True, True])):
        family = ma.make_family(Drift, max_path_length=limit)
        tasks = [family.task_from(end) for end in (4, 10, 99)]
        episodes = family.rollout(tasks, lambda seen: np.ones_like(seen))
        assert episodes.truncated[:, 0].tolist() == cut
        final = [0.3 + 0.2 * min(limit, 10), -0.2 + 0.2 * min(limit, 10)]
        np.testing.assert_allclose(episodes.final_observations[2, 0], final, rtol=1e-5)
    bandit = ma.make_family("bandit-k5-n10")
    assert not bandit.rollout(bandit.sample_tasks(1), lambda _: [[0]]).truncated.any()


@pytest.fixture(scope="module")
def experiences():
    return {algo: problem(algo=algo)[2] for algo in ("multitask-ppo", "maml-ppo")}


@given(algo=st.sampled_from(["multitask-ppo", "maml-ppo"]), count=st.integers(2, 11))
def test_minibatches_hold_each_sample_once_and_each_inner_batch_whole(experiences, algo, count):
    whole = experiences[algo]
    parts = list(whole.split(count, np.random.default_rng(count)))
    assert len(parts) == count

    def samples(experience):
        return experience.batches[-1].pooled().behaviour_log_probs[0].tolist()

    assert sorted(x for part in parts for x in samples(part)) == sorted(samples(whole))
    for part in parts:
        np.testing.assert_allclose(part.batches[-1].weights.sum(dim=1), 1, rtol=1e-6)
        for support in part.batches[:-1]:
            for actions, later in zip(support.actions, part.batches[-1].actions, strict=True):
                (task,) = [n for n, a in enumerate(whole.batches[0].actions) if a.equal(actions)]
                assert torch.isin(later, whole.batches[-1].actions[task]).all()


def test_clipping_is_pytorchs():
    for size in (0.1, 30.0):
        weight = torch.zeros(5, requires_grad=True)
        weight.grad = size * torch.arange(5.0)
        ours = clipped(weight.grad, 2.0)
        torch.nn.utils.clip_grad_norm_(weight, 2.0)
        torch.testing.assert_close(ours, weight.grad)


def test_the_unadapted_term_is_the_multitask_loss_on_the_first_episodes():
    method, params, experience = problem(algo="maml-ppo")
    judged = experience.with_advantages(
        [-batch.advantages.roll(1, 1) for batch in experience.batches]
    )
    assert judged.batches[0] is experience.batches[0]
    weighted = make_method(*configured(algo="maml-ppo", unadapted_weight=0.5))
    first = type(judged)([judged.batches[0]._replace(advantages=judged.first_advantages)], [])

    def gradient(method, experience):
        return MetaObjective(method, experience, Workers(1)).gradient(params)[1]

    expected = gradient(method, judged) + 0.5 * gradient(method, first)
    torch.testing.assert_close(gradient(weighted, judged), expected)


def test_the_meta_gradient_with_every_term_and_learned_rates():
    options = {"unadapted_weight": 0.5, "saturation_penalty": 2.0, "learn_tensor_rates": True}
    method, params, experience = problem(algo="maml-vpg", outer_batch_size=2, **options)
    params["head.bias"] = params["head.bias"] + 1.2
    rates = [name for name in params if name.startswith("rates.")]
    assert [params[name].numel() for name in rates] == [1] * 7
    objective = MetaObjective(method, experience, Workers(1))
    gradient = objective.gradient(params)[1]
    assert gradient[-len(rates) :].abs().min() > 0
    for index in (0, 30, *range(-len(rates) - 4, 0)):
        step = 1e-6 * torch.eye(len(gradient), dtype=torch.float64)[index]
        up, down = (objective.evaluate(objective.moved(params, s)).loss for s in (step, -step))
        assert (up - down) / 2e-6 == pytest.approx(gradient[index].item(), rel=1e-4, abs=1e-8)


def test_the_saturation_penalty_starts_beyond_the_clip():
    def extra(mean):
        losses = []
        for weight in (0, 2.0):
            method, params, experience = problem(algo="multitask-ppo", saturation_penalty=weight)
            params |= {
                "head.weight": 0 * params["head.weight"],
                "head.bias": torch.tensor(mean).double(),
            }
            losses.append(MetaObjective(method, experience, Workers(1)).evaluate(params).loss)
        return losses[1] - losses[0]

    assert extra([1.0, -1.0]) == 0
    assert extra([-1.6, 0.0]) == pytest.approx(2.0 * 0.5**2 / 2, rel=1e-5)


def test_the_trust_region_bounds_the_unadapted_policy_too():
    method, params, experience = problem(bound_unadapted=True, fisher_fraction=1.0)
    objective, rng = MetaObjective(method, experience, Workers(1)), np.random.default_rng(0)
    direction = torch.from_numpy(rng.normal(size=len(flatten(params.values()))))
    kl = [objective.evaluate(objective.moved(params, s * direction)).kl for s in (1e-4, 0, -1e-4)]
    curvature = direction @ objective.fisher(params, rng)(direction)
    assert (kl[0] - 2 * kl[1] + kl[2]) / 1e-8 == pytest.approx(curvature.item(), rel=1e-3)

    def moved_by(point, batch):
        outputs = method.policy.outputs(point, batch.observations)
        return batch.mean(method.policy.distribution.kl(batch.behaviour, outputs)).mean().item()

    stepped, _, metrics = method.outer.step(objective, params, {}, rng)
    start, (first, last) = method.policy.for_tasks(stepped, 3), experience.batches
    both = moved_by(start, first), moved_by(method.adapt(start, first), last)
    assert min(both) > 0
    assert sum(both) == pytest.approx(metrics["kl"]) and metrics["kl"] <= method.outer.max_kl


CRITIC = TINY | {"baseline": "critic", "minibatches": 2, "max_grad_norm": 0.5, "save_every": 1}


@pytest.mark.parametrize(
    "settings",
    [
        {"algo": "oracle-ppo"},
        {"algo": "anil-ppo", "unadapted_weight": 0.5, "learn_tensor_rates": True},
        {"algo": "multitask-ppo", "env": "tabular-mdp"},
    ],
)
def test_a_resume_gives_the_same_bits(tmp_path, settings):
    whole = ma.train(**CRITIC | settings | {"num_iterations": 3}, out=tmp_path / "whole")
    part = ma.train(**CRITIC | settings | {"num_iterations": 1}, out=tmp_path / "part")
    ma.train(resume=part, num_iterations=3, workers=1)
    assert checkpoint_bytes(part) == checkpoint_bytes(whole)
    assert state_of(whole).critic["adam.count"] == 3 * whole.config.critic_epochs


def test_an_inner_step_at_test_time_knows_nothing_of_the_critic(tmp_path, no_figures):
    run = ma.train(**CRITIC, algo="maml-ppo", out=tmp_path / "critic")
    plain = TINY | {"algo": "maml-ppo", "num_iterations": 0}
    same = ma.train(**plain, init_from=run.path, out=tmp_path / "plain")
    assert not state_of(same).critic
    ours, theirs = (ma.adaptation(each, n_tasks=2, workers=1)["return"] for each in (run, same))
    assert ours.tolist() == theirs.tolist()


def test_ppo_with_a_critic_learns_to_reach_a_shown_goal(tmp_path):
    sizes = {"meta_batch_size": 20, "adapt_batch_size": 2, "max_path_length": 25}
    sizes |= {"num_iterations": 20, "minibatches": 4, "ppo_epochs": 4, "gamma": 0.9}
    run = ma.train(algo="oracle-ppo", baseline="critic", **sizes, workers=1, out=tmp_path)
    # Standing still would give -9.6.
    assert run.metrics["post_return"].iloc[-3:].mean() > -3.5


def test_one_inner_epoch_is_unclipped_also_from_moved_parameters():
    one, params, experience = problem(algo="maml-ppo", inner_epochs=1, ppo_clip_ratio=0.2)
    moved = one.policy.for_tasks(params | {"head.bias": params["head.bias"] + 0.5}, 3)
    plain = make_method(*configured(algo="maml-ppo", inner="vpg"))
    ours, expected = (each.adapt(moved, experience.batches[0]) for each in (one, plain))
    torch.testing.assert_close(ours, expected, rtol=0, atol=0)
