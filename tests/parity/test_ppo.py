"""Our PPO against Stable-Baselines3's, on the episodes that it played. Run by `make parity`."""

import itertools
from typing import NamedTuple

import numpy as np
import pytest
import torch
from stable_baselines3 import PPO

from maml_analysis.assembly import make_method
from maml_analysis.learning.batch import make_batch
from maml_analysis.learning.experience import Experience
from maml_analysis.learning.meta_objective import MetaObjective
from maml_analysis.learning.trajectories import Trajectories
from maml_analysis.workers.pool import Workers
from tests.builders import complete
from tests.unit_envs import Drift

LIMIT, MINIBATCHES, EPOCHS = 10, 4, 5
OURS = {"env": Drift, "algo": "multitask-ppo", "baseline": "critic", "max_path_length": LIMIT}
OURS |= {"inputs": "plain", "map_actions": False, "standardize_advantages": False, "gamma": 0.9}
OURS |= {"gae_lambda": 0.8, "entropy_bonus": 0.01, "outer_lr": 0.003, "max_grad_norm": 0.5}
OURS |= {"ppo_epochs": EPOCHS, "minibatches": MINIBATCHES, "hidden_sizes": (64, 64)}


class Played(NamedTuple):
    model: PPO
    method: object
    experience: Experience


def played(ends):
    """One episode for each of `ends`, by their collector and then again by ours."""

    class InTurn(Drift):
        turns = itertools.cycle(ends)

        def reset(self, seed=None, options=None):
            self.set_task(next(self.turns))
            return super().reset(seed=seed)

    mask = np.arange(LIMIT) < np.array(ends)[:, None]
    model = PPO(
        *("MlpPolicy", InTurn(), 0.003, int(mask.sum()), int(mask.sum()) // MINIBATCHES, EPOCHS),
        gamma=0.9,
        gae_lambda=0.8,
        ent_coef=0.01,
        max_grad_norm=0.5,
        seed=0,
        # Our critic has its own optimiser, and our advantages are not standardised by minibatch.
        vf_coef=0.0,
        normalize_advantage=False,
        policy_kwargs={
            "net_arch": {"pi": [64, 64], "vf": [128, 128]},
            "activation_fn": torch.nn.ReLU,
            "optimizer_kwargs": {"eps": 1e-8},
        },
    )
    _, callback = model._setup_learn(mask.sum())
    model.collect_rollouts(model.env, callback, model.rollout_buffer, model.n_steps)

    config, family = complete(OURS)
    method, actions = make_method(config, family), np.zeros((*mask.shape, 2))
    actions[mask] = model.rollout_buffer.actions[:, 0]
    replay, tasks = iter(actions.swapaxes(0, 1)), [family.task_from(end) for end in ends]
    episodes = family.rollout(tasks, lambda _: next(replay)[:, None])
    seen = torch.from_numpy(episodes.observations[:, 0])
    outputs = method.policy.outputs(method.policy.for_tasks(actor_of(model), len(ends)), seen)
    batch = make_batch(
        episodes, outputs[:, None].numpy(), method.policy.distribution, method.advantages
    )
    steps = [Trajectories.of(episodes, tasks, family, method.policy.network.inputs)]
    rng = np.random.default_rng(0)
    advantages, _ = method.critic.advantages(steps, method.advantages, critic_of(model), rng)
    return Played(model, method, Experience([batch], []).with_advantages(advantages))


def layers_of(body, head):
    layers = {"hidden1": body[0], "hidden2": body[2], "head": head}
    return {
        f"{n}.{k}": v.detach().clone()
        for n, one in layers.items()
        for k, v in one.named_parameters()
    }


def actor_of(model):
    own = model.policy
    log_std = {"head.log_std": own.log_std.detach().clone()}
    return layers_of(own.mlp_extractor.policy_net, own.action_net) | log_std


def critic_of(model):
    """Blind to our three further inputs: the task, its class and the inner steps taken."""
    state = layers_of(model.policy.mlp_extractor.value_net, model.policy.value_net)
    state["hidden1.weight"] = torch.nn.functional.pad(state["hidden1.weight"], (0, 3))
    units = {"returns.mean": torch.zeros(1).double(), "returns.std": torch.ones(1).double()}
    return state | units | {"input.offset": torch.zeros(3), "input.scale": torch.ones(3)}


def test_gae_bootstraps_at_the_time_limit_and_not_at_an_ending():
    model, _, experience = played([4, 99, 10, 8])
    ours = experience.batches[0].pooled().advantages[0]
    np.testing.assert_allclose(ours, model.rollout_buffer.advantages[:, 0], atol=1e-5)


def test_the_loss_away_from_the_policy_that_acted():
    model, method, experience = played([10, 99, 99, 10])
    with torch.no_grad():
        model.policy.action_net.bias += 0.3
    ours = MetaObjective(method, experience, Workers(1)).evaluate(actor_of(model)).loss
    model.n_epochs, model.batch_size = 1, model.n_steps
    model.train()
    logged = model.logger.name_to_value
    assert 0.1 < logged["train/clip_fraction"] < 0.9
    assert ours == pytest.approx(logged["train/loss"], abs=1e-5)


def test_one_whole_update(monkeypatch):
    model, method, experience = played([10, 99, 99, 10])
    before, objective = actor_of(model), MetaObjective(method, experience, Workers(1))
    ours, _, _ = method.outer.step(objective, before, {}, np.random.default_rng(1))
    monkeypatch.setattr(np.random, "permutation", np.random.default_rng(1).permutation)
    model.train()
    for name, theirs in actor_of(model).items():
        assert (theirs - before[name]).abs().max() > 0.005
        torch.testing.assert_close(ours[name], theirs, rtol=0, atol=1e-4)
