"""Our formulas against cherry-rl and learn2learn, on the same episodes. Run by `make parity`."""

import runpy

import numpy as np
import pytest
import torch

from maml_analysis.learning.advantages import discounted_sum, generalized_advantages
from maml_analysis.learning.meta_objective import MetaObjective
from maml_analysis.learning.natural_gradient import conjugate_gradient
from maml_analysis.learning.objectives import clipped_loss, ratio_loss
from maml_analysis.learning.parameters import flatten, select
from maml_analysis.workers.pool import Workers
from tests.builders import ROOT, configured, problem
from tests.parity.peers import GaussianPolicy, cherry, learn2learn

a2c, ppo, trpo = cherry.algorithms.a2c, cherry.algorithms.ppo, cherry.algorithms.trpo


def test_returns_and_gae_on_uneven_episodes():
    mask = np.arange(9) < np.array([9, 1, 5, 7])[:, None]
    rewards, values = np.random.default_rng(0).normal(size=(2, 4, 9)) * mask
    ends = np.arange(9) == mask.sum(1, keepdims=True) - 1
    r, v, dones = (torch.tensor(x[mask], dtype=torch.float64) for x in (rewards, values, ends))
    np.testing.assert_allclose(
        discounted_sum(rewards, 0.9)[mask], cherry.discount(0.9, r, dones)[:, 0]
    )
    theirs = cherry.generalized_advantage(0.9, 0.7, r, dones, v, torch.zeros(1))
    np.testing.assert_allclose(
        generalized_advantages(rewards, values, 0.9, 0.7)[mask], theirs[:, 0]
    )


def valid_steps(batch, task):
    return batch.map(lambda field: field[task][batch.weights[task] > 0])


def test_ppo_and_trpo_losses():
    batch = problem()[2].batches[0]
    noise = torch.tensor(np.random.default_rng(0).normal(0, 0.4, batch.weights.shape))
    log_probs, own = batch.behaviour_log_probs + noise, valid_steps(batch, 0)
    arguments = log_probs[0][batch.weights[0] > 0], own.behaviour_log_probs, own.advantages
    torch.testing.assert_close(ratio_loss(log_probs, batch)[0], trpo.policy_loss(*arguments))
    torch.testing.assert_close(
        clipped_loss(log_probs, batch, 0.2)[0], ppo.policy_loss(*arguments, 0.2)
    )


class Unshared(torch.Tensor):
    """cherry's first residual and first direction are one tensor, so its `r -= ...` also changes
    the direction. With subtraction made out of place it is the textbook algorithm."""

    def __isub__(self, other):
        return self - other


@pytest.mark.parametrize("iterations", [1, 4, 10])
def test_conjugate_gradient(iterations):
    root, b = torch.tensor(np.random.default_rng(0).normal(size=(31, 30))).split(30)
    matrix = root @ root.T + torch.eye(30)
    theirs = trpo.conjugate_gradient(matrix.mv, b[0].as_subclass(Unshared), iterations, eps=0)
    torch.testing.assert_close(
        conjugate_gradient(matrix.mv, b[0], iterations)[0], theirs.as_subclass(torch.Tensor)
    )


@pytest.mark.parametrize("first_order", [False, True])
@pytest.mark.parametrize("steps", [1, 2])
@pytest.mark.parametrize("algo", ["maml-trpo", "anil-trpo", "maml-vpg", "maml-ppo", "anil-ppo"])
def test_adapted_parameters_and_meta_gradient(algo, steps, first_order):
    method, params, experience = problem(algo=algo, adapt_steps=steps, first_order=first_order)
    config, _ = configured(algo=algo)
    net, is_anil = GaussianPolicy(params), algo.startswith("anil")
    maml = learn2learn.algorithms.MAML(net.head if is_anil else net, config.inner_lr, first_order)

    def loss_of(learner, batch, kind):
        pi = learner(net.body(batch.observations) if is_anil else batch.observations)
        log_probs = pi.log_prob(batch.actions).sum(1)
        if kind == "vpg":
            return a2c.policy_loss(log_probs, batch.advantages)
        arguments = log_probs, batch.behaviour_log_probs, batch.advantages
        if kind == "ppo":
            return ppo.policy_loss(*arguments, config.ppo_clip_ratio)
        return trpo.policy_loss(*arguments)

    ours, losses = method.policy.for_tasks(params, 3), []
    for support in experience.batches[:-1]:
        ours = method.adapt(ours, support)
    for task in range(3):
        *supports, query = (valid_steps(batch, task) for batch in experience.batches)
        learner = maml.clone()
        for support in supports:
            for _ in range(config.ppo_epochs if config.inner == "ppo" else 1):
                learner.adapt(loss_of(learner, support, config.inner))
        moved = flatten(value[task] for value in select(ours, config.adapted_groups).values())
        torch.testing.assert_close(moved, flatten(learner.parameters()), rtol=1e-6, atol=1e-7)
        losses.append(loss_of(learner, query, config.outer))
    theirs = flatten(torch.autograd.grad(torch.stack(losses).mean(), list(net.parameters())))
    gradient = MetaObjective(method, experience, Workers(1)).gradient(params)[1]
    torch.testing.assert_close(gradient, theirs, rtol=1e-6, atol=1e-7)


def test_the_example_compares_a_maml_wrapper_with_its_adapted_clone():
    table = runpy.run_path(str(ROOT / "examples/learn2learn_policy.py"))["table"]
    moved = table.query("measure == 'relative_change'")
    assert moved["layer"].tolist() == ["0", "1", "2"]
    assert (moved["value"] > 0).all()
