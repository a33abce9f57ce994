"""The perceptron's written-out derivatives against autograd, in float64."""

from functools import partial

import numpy as np
import pytest
import torch

from maml_analysis.learning.meta_objective import MetaObjective
from maml_analysis.learning.networks.perceptron import Perceptron
from maml_analysis.workers.pool import Workers
from tests.builders import problem
from tests.user_envs import Panel

assert_same = partial(torch.testing.assert_close, rtol=1e-10, atol=1e-12)

CASES = [
    {"algo": "maml-trpo"},
    {"algo": "anil-trpo", "adapt_steps": 2},
    {"algo": "boil-trpo", "curvature": True},
    {"algo": "maml-ppo", "adapt_steps": 2, "kl_penalty": 0.5},
    {"algo": "metasgd-trpo", "learn_tensor_rates": True},
    {"adapt_layers": ["hidden2"], "hidden_sizes": (20, 17, 3)},
    {"bound_unadapted": True, "unadapted_weight": 0.5, "entropy_bonus": 0.1},
    {"first_order": True},
    {"hidden_sizes": ()},
    {"env": "tabular-mdp"},
    {"env": Panel},
    {"algo": "multitask-trpo"},
]


def both_ways(monkeypatch, compute):
    analytic = compute()
    monkeypatch.setattr(Perceptron, "has_forward_pass", False)
    monkeypatch.delattr(Perceptron, "forward_pass")
    return analytic, compute()


@pytest.mark.parametrize("activation", ["tanh", "relu"])
@pytest.mark.parametrize("settings", CASES, ids=str)
def test_loss_gradient_and_fisher_product(settings, activation, monkeypatch):
    method, params, experience = problem(**settings, activation=activation)
    assert method.policy.network.has_forward_pass
    params = {name: value * 1.02 for name, value in params.items()}
    objective = MetaObjective(method, experience, Workers(1))

    def derivatives():
        evaluation, gradient = objective.gradient(params)
        product = objective.fisher(params, np.random.default_rng(0))
        vector = torch.tensor(np.random.default_rng(1).normal(size=len(gradient)))
        return evaluation, objective.evaluate(params), gradient, product(vector), product(gradient)

    ours, autograd = both_ways(monkeypatch, derivatives)
    assert min(each.abs().max() for each in autograd[2:]) > 1e-4
    assert_same(ours, autograd)


@pytest.mark.parametrize("env", ["navigation", "tabular-mdp"])
def test_plain_ppo_minibatches(env, monkeypatch):
    method, params, experience = problem(
        env=env, algo="multitask-ppo", entropy_bonus=0.1, input_scale=(3.0, 0.5)
    )
    params = {name: value * 1.2 for name, value in params.items()}
    objective = MetaObjective(method, experience, Workers(1))

    def gradients():
        minibatches = objective.minibatches(3, 2, np.random.default_rng(0))
        return [minibatch(params) for minibatch in minibatches]

    ours, autograd = both_ways(monkeypatch, gradients)
    assert len(ours) == 6
    assert_same(ours, autograd)
