"""Meta-gradients against finite differences, their stated surrogates, and exact expectations."""

from itertools import product

import numpy as np
import pytest
import torch

from maml_analysis.learning.batch import Batch
from maml_analysis.learning.distributions import Categorical
from maml_analysis.learning.inner import VpgInnerStep
from maml_analysis.learning.meta_objective import Experience, MetaObjective, task_losses
from maml_analysis.learning.method import Method
from maml_analysis.learning.networks.inputs import Inputs
from maml_analysis.learning.networks.perceptron import Perceptron
from maml_analysis.learning.objectives import ratio_loss
from maml_analysis.learning.outer import TrpoOuterStep
from maml_analysis.learning.parameters import flatten, select, shifted, unflatten
from maml_analysis.learning.policy import Policy
from maml_analysis.workers.pool import Workers
from tests.builders import problem
from tests.user_envs import Panel
from tests.user_parts import Residual


def finite_differences(function, params):
    point = flatten(params.values())
    steps = 1e-6 * torch.eye(len(point), dtype=point.dtype)
    slopes = [
        function(unflatten(point + step, params)) - function(unflatten(point - step, params))
        for step in steps
    ]
    return torch.tensor(slopes, dtype=point.dtype) / 2e-6


EXACT = [
    *(
        {"algo": f"{method}-{how}", "adapt_steps": steps}
        for method, how, steps in product(("maml", "anil"), ("vpg", "ppo", "trpo"), (1, 2))
    ),
    {"algo": "boil-trpo"},
    {"algo": "cavia-trpo", "adapt_steps": 2},
    {"algo": "cavia-vpg", "env": "tabular-mdp"},
    {"algo": "metasgd-vpg"},
    {"algo": "promp", "kl_penalty": 0.5, "adapt_steps": 2},
    {"curvature": True},
    {"adapt_layers": ["hidden2"], "entropy_bonus": 0.3},
    {"env": "bandit-k3-n4", "entropy_bonus": 0.3},
    {"algo": "multitask-ppo"},
    {"inner": "trpo", "adapt_steps": 2},
    {"layer_norm": True},
    {"network": Residual, "adapt_steps": 2},
    {"network": Residual, "algo": "cavia-ppo", "learn_rates": True},
    {"env": Panel},
]


@pytest.mark.parametrize("settings", EXACT, ids=str)
def test_meta_gradient_matches_finite_differences(settings):
    method, params, experience = problem(**settings)
    # Away from the behaviour policy, where ratios differ from 1 and the KL penalty has a slope.
    params = {name: value * 1.02 for name, value in params.items()}
    objective = MetaObjective(method, experience, Workers(1))
    expected = finite_differences(lambda p: objective.evaluate(p).loss, params)
    assert expected.abs().max() > 1e-3
    torch.testing.assert_close(objective.gradient(params)[1], expected, rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize("algo", ["maml-trpo", "anil-trpo", "boil-trpo", "cavia-trpo"])
def test_first_order_gradient_holds_the_inner_step_constant(algo):
    method, params, experience = problem(algo=algo, first_order=True)
    support, query = experience.batches
    start = method.policy.for_tasks(params, 3)
    move = {name: value - start[name] for name, value in method.adapt(start, support).items()}

    def surrogate(p):
        outputs = method.policy.outputs(
            shifted(method.policy.for_tasks(p, 3), move), query.observations
        )
        return (
            ratio_loss(method.policy.distribution.log_prob(outputs, query.actions), query)
            .mean()
            .item()
        )

    gradient = MetaObjective(method, experience, Workers(1)).gradient(params)[1]
    torch.testing.assert_close(
        gradient, finite_differences(surrogate, params), rtol=1e-5, atol=1e-8
    )
    exact = MetaObjective(problem(algo=algo)[0], experience, Workers(1)).gradient(params)[1]
    assert (gradient - exact).abs().max() > 1e-4


@pytest.mark.parametrize("inner", ["vpg", "ppo", "trpo"])
def test_anil_leaves_the_body_bit_identical_and_still_trains_it(inner):
    method, params, experience = problem(algo="anil-trpo", inner=inner, double=False)
    start = method.policy.for_tasks(params, 3)
    after = method.adapt(start, experience.batches[0])
    for name in start:
        assert torch.equal(after[name], start[name]) == name.startswith("hidden")
    gradient = unflatten(MetaObjective(method, experience, Workers(1)).gradient(params)[1], params)
    assert all(value.abs().max() > 0 for value in select(gradient, ["hidden1", "hidden2"]).values())


def estimator_errors(seed, horizon):
    """Distances from the true meta-gradient of a 2-state, 2-action MDP, with every trajectory
    enumerated: (usual estimator, curvature estimator)."""
    rng = np.random.default_rng(seed)
    rewards = torch.tensor(rng.normal(size=(2, 2)))
    transitions = torch.tensor(rng.dirichlet([1, 1], size=(2, 2)))
    paths = torch.tensor(list(product((0, 1), repeat=2 * horizon - 1)))
    actions, states = paths[:, :horizon], torch.cat([0 * paths[:, :1], paths[:, horizon:]], dim=1)
    chance = transitions[states[:, :-1], actions[:, :-1], states[:, 1:]].prod(dim=1)
    to_go = rewards[states, actions].flip(1).cumsum(1).flip(1)
    observations = torch.eye(2, dtype=torch.float64)[states].view(1, -1, 2)
    plain = Policy(Perceptron(Inputs((2,)), 2, ()), Categorical())
    methods = [
        Method("", plain, ("head",), VpgInnerStep(0.5, curvature=c), TrpoOuterStep(), None)
        for c in (False, True)
    ]

    def probabilities(weight, bias):
        pi = (weight.T + bias).softmax(-1)
        return chance * pi[states, actions].prod(dim=1)

    def value(weight, bias):
        return probabilities(weight, bias) @ to_go[:, 0] / horizon

    def batch(weight, bias):
        weights = probabilities(weight, bias).detach().repeat_interleave(horizon) / horizon
        logits = (observations @ weight.T + bias).detach()
        log_probs = plain.distribution.log_prob(logits, actions.reshape(1, -1))
        rows = (actions.reshape(1, -1), to_go.reshape(1, -1), weights[None])
        return Batch(observations, *rows, logits, log_probs)

    theta = [torch.tensor(rng.normal(size=shape), requires_grad=True) for shape in ((2, 2), (2,))]
    slopes = torch.autograd.grad(value(*theta), theta, create_graph=True)
    after = [p + 0.5 * slope for p, slope in zip(theta, slopes, strict=True)]
    truth = flatten(torch.autograd.grad(-value(*after), theta))
    experience = Experience([batch(*theta), batch(*after)], [{}])
    params = dict(zip(("head.weight", "head.bias"), theta, strict=True))
    losses = [task_losses(method, params, experience)[0].sum() for method in methods]
    return [(flatten(torch.autograd.grad(loss, theta)) - truth).norm().item() for loss in losses]


def test_curvature_estimator_is_exact_at_horizon_one():
    usual, curvature = np.array([estimator_errors(seed, 1) for seed in range(10)]).T
    assert curvature.max() < 1e-12
    assert usual.mean() > 1e-3


def test_curvature_estimator_is_closer_on_tiny_mdps():
    usual, curvature = np.array([estimator_errors(seed, 3) for seed in range(100)]).T
    assert curvature.mean() < usual.mean()
