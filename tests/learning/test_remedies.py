"""Each remedy's arithmetic, against a plain computation."""

import numpy as np
import pytest
import torch

from maml_analysis.learning.inner import policy_gradients
from maml_analysis.learning.learners import step_rates
from maml_analysis.learning.parameters import as_one_task, flatten, of_one_task
from maml_analysis.learning.remedies.anchoring import L2, ElasticWeights, MemoryAwareSynapses
from maml_analysis.learning.remedies.continual_backprop import ContinualBackprop
from maml_analysis.learning.remedies.packnet import PackNet
from maml_analysis.learning.remedies.plasticity import Redo, ShrinkAndPerturb
from maml_analysis.learning.remedies.rehearsal import Rehearsal
from maml_analysis.learning.remedies.remedy import GradientStep, Remedy
from maml_analysis.learning.remedies.synaptic_intelligence import SynapticIntelligence
from tests import plain_autograd
from tests.builders import configured, problem


def example(**settings):
    method, params, experience = problem(algo="multitask-trpo", **settings)
    batch = experience.batches[0].of_tasks(slice(0, 1))
    return method, params, batch, batch.observations[batch.weights > 0]


def made(kind, method, names, task=0, memory=(), penalty=1.0, tasks=3):
    remedy = kind()
    vars(remedy).update(policy=method.policy, names=tuple(names), penalty=penalty, task=task)
    vars(remedy).update(tasks=tasks, memory=dict(memory), rng=np.random.default_rng(task))
    return remedy


def jittered(params, seed, size=0.1):
    rng = np.random.default_rng(seed)
    return {k: v + torch.from_numpy(rng.normal(0, size, v.shape)).to(v) for k, v in params.items()}


def after(kind, method, learned, states, names=None, **options):
    """The remedy for the task that follows those that ended at each of `learned`."""
    memory, names = {}, names or learned[0]
    for task, params in enumerate(learned):
        remedy = made(kind, method, names, task, memory)
        remedy.after_task(params, states)
        memory = remedy.memory
    return made(kind, method, names, len(learned), memory, **options)


@pytest.mark.parametrize("env", ["navigation", "tabular-mdp"])
def test_ewcs_importance_is_the_diagonal_of_the_kls_hessian(env):
    method, params, batch, states = example(env=env)
    ours = flatten(made(ElasticWeights, method, params).importance(params, states).values())
    fisher = plain_autograd.gradient_and_fisher(configured()[0], params, [batch])[2]
    expected = torch.stack([fisher(row) @ row for row in torch.eye(len(ours), dtype=ours.dtype)])
    torch.testing.assert_close(ours, expected)


def test_the_importance_of_mas_is_the_mean_size_of_each_states_gradient():
    method, params, _, states = example(env="tabular-mdp")
    module = method.policy.network.module(params)
    each = [
        flatten(torch.autograd.grad(module(state).square().sum(), [*module.parameters()])).abs()
        for state in states
    ]
    ours = made(MemoryAwareSynapses, method, params).importance(params, states)
    torch.testing.assert_close(flatten(ours.values()), torch.stack(each).mean(0))


def test_one_anchor_pulls_as_the_sum_over_earlier_tasks_does():
    method, params, _, states = example()
    learned = [jittered(params, seed) for seed in range(3)]
    remedy = after(ElasticWeights, method, learned, states, penalty=2.0)
    for name, gradient in remedy.gradients(params).items():
        pulls = (remedy.importance(p, states)[name] * (params[name] - p[name]) for p in learned)
        torch.testing.assert_close(gradient, 2 * sum(pulls))


def test_the_descent_of_any_penalty_finds_the_closed_form():
    method, params, _, states = example()
    remedy = after(L2, method, [jittered(params, 0), jittered(params, 1)], states, penalty=3.0)
    rates = {name: 0.05 * (number % 3) for number, name in enumerate(params)}
    exact = remedy.pulled(params, rates)
    torch.testing.assert_close(Remedy.pulled(remedy, params, rates), exact, atol=1e-4, rtol=0)
    # There, the move is the rate times the penalty's own gradient.
    for name, gradient in remedy.gradients(exact).items():
        torch.testing.assert_close(exact[name], params[name] - rates[name] * gradient)


@pytest.mark.parametrize("scale", [1.0, 0.5])
def test_the_measured_rate_of_a_plain_step_is_its_own(scale):
    method, params, batch, _ = example()
    stepped = of_one_task(method.adapt(as_one_task(params), batch, step_scale=scale))
    gradient = policy_gradients(method.policy, as_one_task(params), batch, list(params))
    rates = step_rates(params, stepped, gradient)
    assert list(rates.values()) == pytest.approx([0.3 * scale] * len(params))


def test_rehearsal_is_each_earlier_heads_own_kl():
    method, params, _, states = example()
    body = [name for name in params if not name.startswith("head")]
    learned, one_state = [jittered(params, 0), jittered(params, 1)], states[3:4]
    remedy = after(Rehearsal, method, learned, one_state, body)

    def actions(own):
        mean = method.policy.network.module(own)(one_state)
        return torch.distributions.Normal(mean, own["head.log_std"].exp())

    expected = sum(
        torch.distributions.kl_divergence(
            actions(then), actions(then | {k: params[k] for k in body})
        )
        for then in learned
    )
    torch.testing.assert_close(remedy.loss(params), expected.sum())


def test_packnet_shares_the_weights_out_and_recalls_each_task_exactly():
    method, start, _, states = example(hidden_sizes=(6, 6))
    params, memory, learned = start, {}, []
    for task in range(3):
        remedy = made(PackNet, method, start, task, memory)
        params = remedy.before_task(params)
        for step in range(1, 11):
            proposed = jittered(params, (task, step))
            params = remedy.after_step(proposed, GradientStep(params, states, step / 10))
        remedy.after_task(params, states)
        memory = remedy.memory
        learned.append(params)
        assert (params["hidden2.weight"] != start["hidden2.weight"]).sum() == 12 * (task + 1)
    for task, then in enumerate(learned):
        torch.testing.assert_close(remedy.recall(params, task), then, rtol=0, atol=0)


@pytest.mark.parametrize(("activation", "bias"), [("relu", -50.0), ("tanh", 50.0)])
def test_redo_renews_a_stuck_unit_and_keeps_the_function(activation, bias):
    method, params, _, states = example(activation=activation, double=False)
    params["hidden1.bias"][2] = bias
    remedy = made(Redo, method, params, task=1, penalty=1e-3)
    renewed = remedy.after_step(params, GradientStep(params, states, 0.1))
    assert renewed["hidden1.bias"][2] == 0 and not renewed["hidden2.weight"][:, 2].any()
    torch.testing.assert_close(remedy.outputs(renewed, states), remedy.outputs(params, states))
    assert remedy.after_step(params, GradientStep(params, states, 0.2)) is params


def test_shrink_and_perturb_mixes_in_a_new_network_from_the_second_task_on():
    method, params, *_ = example(double=False)
    first, second = (
        made(ShrinkAndPerturb, method, ["hidden1.weight"], t, penalty=0.25) for t in (0, 1)
    )
    torch.testing.assert_close(first.before_task(params), params, rtol=0, atol=0)
    fresh = method.policy.initial_params(np.random.default_rng(1))["hidden1.weight"]
    expected = params | {"hidden1.weight": 0.75 * params["hidden1.weight"] + 0.25 * fresh}
    torch.testing.assert_close(second.before_task(params), expected)


def test_synaptic_intelligence_on_paper():
    """Two steps of rate 1/2 on (a - 2)^2 / 2 take a from 0 to 1 to 1.5, with the gradients -2
    and -1. So w = 2 x 1 + 1 x 0.5. b is moved uphill, and c not at all. A second task moves a."""

    def task(number, memory, start, steps):
        remedy = made(SynapticIntelligence, example()[0], ["x"], number, memory, penalty=0.1)
        params = remedy.before_task({"x": torch.tensor(start).double()})
        for gradient, move in torch.tensor(steps).double():
            step = GradientStep(params, None, 1.0, {"x": gradient})
            params = remedy.after_step({"x": params["x"] + move}, step)
        return remedy, params

    first, end = task(0, {}, [0, 0, 0], [[[-2, 1, 3], [1, 1, 0]], [[-1, 0, 3], [0.5, 0, 0]]])
    assert first.loss(end) is None
    first.after_task(end, None)
    weight = 2.5 / (1.5**2 + 0.001)
    assert first.memory["x"].tolist() == pytest.approx([weight, 0, 0])

    second, end = task(1, first.memory, [1.5, 1, 0], [[[4, 0, 0], [-0.5, 0, 0]]])
    assert second.loss(end).item() == pytest.approx(weight * 0.5**2)
    assert second.gradients(end)["x"].tolist() == pytest.approx([0.1 * 2 * weight * -0.5, 0, 0])
    second.after_task(end, None)
    assert second.memory["x"][0].item() == pytest.approx(weight + 2 / (0.5**2 + 0.001))


def test_continual_backprop_renews_the_least_useful_mature_unit_at_its_rate():
    method, params, _, states = example(hidden_sizes=(8,), activation="tanh", double=False)
    params["head.weight"][:, 5] *= 1e-3
    remedy, renewals = made(ContinualBackprop, method, params, penalty=1 / 128), []
    for step in range(1, 136):
        before, params = params, remedy.after_step(params, GradientStep(params, states, 0.5))
        is_new = (params["hidden1.weight"] != before["hidden1.weight"]).any(dim=1)
        renewals += [(step, unit) for unit in is_new.nonzero().flatten().tolist()]
    # All 8 are mature from step 101, so one is due after 16 steps. Of the other 7, after 19 more.
    assert renewals[0] == (116, 5) and not params["head.weight"][:, 5].any()
    assert len(renewals) == 2 and renewals[1][0] == 135 and renewals[1][1] != 5
