"""Returns, baselines, batches and action distributions."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import distributions as reference

from maml_analysis.assembly import make_method
from maml_analysis.envs.episodes import Episodes
from maml_analysis.learning.advantages import (
    discounted_sum,
    generalized_advantages,
)
from maml_analysis.learning.baselines import LinearBaseline
from maml_analysis.learning.batch import make_batch
from maml_analysis.learning.distributions import Categorical, Gaussian, MultiCategorical
from tests.builders import complete


def uneven_batch(padding=0.0, horizon=6, lengths=(6, 2, 4), reward=None, **settings):
    rng = np.random.default_rng(0)
    mask = np.arange(horizon) < np.array([lengths])[..., None]

    def padded(*width):
        array = np.full((*mask.shape, *width), padding)
        array[mask] = rng.normal(size=(mask.sum(), *width))
        return array

    rewards = padded() if reward is None else np.where(mask, reward, padding)
    method, episodes = (
        make_method(*complete(settings)),
        Episodes(padded(2), padded(2), rewards, None, mask),
    )
    return method, make_batch(episodes, padded(4), Gaussian(), method.advantages)


def test_returns_and_advantages_match_their_closed_forms():
    rewards, values = np.array([[1.0, 2.0, 4.0]]), np.array([[3.0, 1.0, 2.0]])
    np.testing.assert_allclose(discounted_sum(rewards, 0.5), [[3, 4, 4]])
    np.testing.assert_allclose(generalized_advantages(rewards, values, 0.5, 1), [[0, 3, 2]])
    np.testing.assert_allclose(generalized_advantages(rewards, values, 0.5, 0), [[-1.5, 2, 2]])
    np.testing.assert_allclose(
        generalized_advantages(rewards, values, 0.5, 0.5), [[-0.875, 2.5, 2]]
    )


def test_baseline_fits_time_within_the_episode_on_valid_steps():
    states = np.random.default_rng(0).normal(size=(5, 100, 3))
    states[..., 2] = 7.0
    mask = np.arange(100) < np.array([100, 30, 80, 55, 100])[:, None]
    returns = 2 * states[..., 0] - states[..., 1] ** 2 + 0.05 * np.arange(100) + 3
    fitted = LinearBaseline().values(states, np.where(mask, returns, 1e9), mask)
    np.testing.assert_allclose(fitted[mask], returns[mask], atol=1e-3)


def test_without_states_the_baseline_reads_only_rewards_that_came_before():
    rng, mask = np.random.default_rng(0), np.ones((400, 6), bool)

    def unexplained(rewards):
        returns = discounted_sum(rewards, 0.99)
        values = LinearBaseline(reads_states=False).values(None, returns, mask)
        return (returns - values)[:, 1:].var() / returns[:, 1:].var()

    assert unexplained(rng.normal(size=(400, 1)) * mask) < 0.01
    assert unexplained(rng.normal(size=(400, 6))) > 0.98


@pytest.mark.parametrize("inner", ["vpg", "ppo"])
def test_loss_is_the_same_whatever_the_padding_holds(inner):
    losses = []
    for padding, horizon in ((0.0, 6), (1e9, 6), (np.nan, 6), (-np.inf, 11)):
        method, batch = uneven_batch(padding, horizon, inner=inner)
        params = method.policy.for_tasks(method.initial_params(np.random.default_rng(0)), 1)
        losses.append(method.inner.loss(method.policy.log_probs(params, batch), batch).item())
    assert abs(losses[0]) > 1e-3
    assert losses == pytest.approx(losses[:1] * 4, rel=1e-5)


def test_steps_or_episodes_weigh_the_same():
    by_step = uneven_batch()[1].weights.view(3, 6).sum(1)
    by_episode = uneven_batch(loss_average="episodes")[1].weights.view(3, 6).sum(1)
    assert by_step.tolist() == pytest.approx([6 / 12, 2 / 12, 4 / 12])
    assert by_episode.tolist() == pytest.approx([1 / 3] * 3)


def test_equal_rewards_give_no_signal_unless_lengths_differ():
    assert not uneven_batch(lengths=(6, 6, 6), reward=1.0)[1].advantages.any()
    assert uneven_batch(reward=1.0)[1].advantages.any()


def test_shuffling_and_subsampling_use_valid_steps_only():
    batch = uneven_batch()[1]
    valid = batch.weights > 0
    shuffled = batch.shuffled([np.random.default_rng(0)]).advantages
    assert sorted(shuffled[valid]) == sorted(batch.advantages[valid])
    assert not torch.equal(shuffled, batch.advantages)
    assert batch.subsample(10, np.random.default_rng(0)).weights[0].tolist() == pytest.approx(
        [0.1] * 10
    )


def test_success_counts_once_for_each_episode():
    flags = np.array([[[0, 1, 1], [0, 0, 0]]], dtype=bool)
    assert Episodes(None, None, None, flags, np.ones_like(flags)).success_rate() == [0.5]


def as_normal(outputs):
    return reference.Independent(reference.Normal(outputs[..., :2], outputs[..., 2:].exp()), 1)


def assert_same_distribution(ours, theirs, old, new, tangent):
    actions = theirs(old).sample()
    torch.testing.assert_close(ours.log_prob(new, actions), theirs(new).log_prob(actions))
    torch.testing.assert_close(ours.entropy(new), theirs(new).entropy())
    torch.testing.assert_close(ours.kl(old, new), reference.kl_divergence(theirs(old), theirs(new)))
    _, curved = torch.autograd.functional.hvp(lambda x: ours.kl(old, x).sum(), old, tangent)
    torch.testing.assert_close(ours.fisher_product(old, tangent), curved)


@pytest.mark.parametrize(
    ("ours", "theirs", "width"),
    [(Gaussian(), as_normal, 2), (Categorical(), lambda x: reference.Categorical(logits=x), 4)],
)
def test_distributions_match_torch(ours, theirs, width):
    rng = np.random.default_rng(0)
    old, new, tangent = torch.tensor(rng.normal(size=(3, 7, 4)))
    assert_same_distribution(ours, theirs, old, new, tangent)
    head, scale = old[0, :width].numpy(), old[0, 2:].exp().numpy() if width == 2 else 1
    many = torch.tensor(ours.sample(head, scale * ours.noise(rng, (20000, width))))
    assert abs(theirs(old[0]).log_prob(many).mean() + theirs(old[0]).entropy()) < 0.03


def advantages_episode_by_episode(states, rewards, gamma, gae_lambda):
    """pytorch-maml-rl's definition, for lists of episodes: each episode weighs the same."""
    returns = [[r[t:] @ gamma ** np.arange(len(r) - t) for t in range(len(r))] for r in rewards]
    times = [np.arange(len(r))[:, None] / 100 for r in rewards]
    features = [
        np.hstack([s, s**2, t, t**2, t**3, t**0]) for s, t in zip(states, times, strict=True)
    ]
    x = np.vstack(features)
    fit = np.linalg.solve(x.T @ x + 1e-5 * np.eye(x.shape[1]), x.T @ np.concatenate(returns))
    raw = []
    for r, own in zip(rewards, features, strict=True):
        errors = r + gamma * np.append(own @ fit, 0)[1:] - own @ fit
        raw.append(
            [errors[t:] @ (gamma * gae_lambda) ** np.arange(len(r) - t) for t in range(len(r))]
        )
    mean = np.mean([np.mean(each) for each in raw])
    spread = np.sqrt(np.mean([np.mean((each - mean) ** 2) for each in raw]))
    return (np.concatenate(raw) - mean) / spread


@given(st.lists(st.integers(1, 30), min_size=1, max_size=5), st.floats(0.5, 1), st.floats(0, 1))
def test_uneven_episodes_get_pytorch_maml_rls_advantages(lengths, gamma, gae_lambda):
    rng, mask = np.random.default_rng(0), np.arange(30) < np.array([[30, *lengths]])[..., None]
    states, rewards = 9 * rng.normal(size=(*mask.shape, 2)), rng.normal(size=mask.shape)
    theirs = {"loss_average": "episodes", "conventions": "pytorch-maml-rl"}
    method = make_method(*complete(theirs | {"gamma": gamma, "gae_lambda": gae_lambda}))
    episodes = Episodes(states, states, rewards, None, mask)
    batch = make_batch(episodes, np.zeros((*mask.shape, 4)), Gaussian(), method.advantages)
    listed = (
        [row[valid] for row, valid in zip(x[0], mask[0], strict=True)] for x in (states, rewards)
    )
    expected = advantages_episode_by_episode(*listed, gamma, gae_lambda)
    np.testing.assert_allclose(batch.advantages[batch.weights > 0], expected, atol=1e-4)


@given(st.lists(st.integers(1, 6), max_size=5), st.sampled_from(["steps", "episodes"]))
def test_advantages_are_standard_under_the_weights_of_the_loss(lengths, average):
    _, batch = uneven_batch(lengths=(6, 6, *lengths), loss_average=average)
    assert batch.mean(batch.advantages).item() == pytest.approx(0, abs=1e-5)
    assert batch.mean(batch.advantages**2).item() == pytest.approx(1, abs=1e-4)


def test_several_choices_match_torchs_independent_categoricals():
    def theirs(logits):
        return reference.Independent(reference.Categorical(logits=logits.unflatten(-1, (2, 3))), 1)

    ours, rng = MultiCategorical((3, 3)), np.random.default_rng(0)
    old, new, tangent = torch.tensor(rng.normal(size=(3, 7, 6)))
    assert_same_distribution(ours, theirs, old, new, tangent)
    many = torch.tensor(ours.sample(old[0].numpy(), ours.noise(rng, (20000, 6))))
    assert abs(theirs(old[0]).log_prob(many).mean() + theirs(old[0]).entropy()) < 0.03
