"""RL^2's loss on a fixed batch against sb3-contrib's `RecurrentPPO`, with the same LSTM."""

from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
from sb3_contrib import RecurrentPPO
from sb3_contrib.common.recurrent.type_aliases import RNNStates
from stable_baselines3.common.logger import Logger

from maml_analysis.learning.recurrent.ppo import trial_loss
from maml_analysis.learning.recurrent.trials import for_update
from tests.memory.envs import Cue
from tests.memory.test_learning import RAGGED, learner, played


def peer_of(policy, params, **options):
    env, size = gym.Env(), policy.network.outputs
    env.observation_space = gym.spaces.Box(-np.inf, np.inf, (policy.network.input_size,))
    env.action_space = (
        gym.spaces.Box(-9, 9, (size,)) if policy.has_std else gym.spaces.Discrete(size)
    )
    layout = {
        "net_arch": [],
        "lstm_hidden_size": 5,
        "shared_lstm": True,
        "enable_critic_lstm": False,
    }
    peer = RecurrentPPO("MlpLstmPolicy", env, n_epochs=1, policy_kwargs=layout, **options)
    names = {"memory": "lstm_actor.{}_l0", "head": "action_net.{}", "value": "value_net.{}"}
    pairs = ((*name.split("."), value) for name, value in params.items())
    theirs = {names[layer].format(own): value for layer, own, value in pairs if layer in names}
    peer.policy.load_state_dict({k.replace("action_net.log", "log"): v for k, v in theirs.items()})
    peer.set_logger(Logger(None, []))
    return peer


@pytest.mark.parametrize("settings", [RAGGED, {"env": Cue}], ids=["continuous", "discrete"])
def test_the_loss_on_trials_of_unlike_lengths_is_sb3_contribs(settings):
    own = {"network": "lstm", "hidden_sizes": (), "entropy_bonus": 0.05, "saturation_penalty": 0}
    method, family, params = learner(**settings, **own)
    trials = for_update(method, params, played(method, family, params).steps).packed(np.arange(12))
    moved = {
        name: (3 if name.startswith("head") else 1.5) * value for name, value in params.items()
    }
    options = {"ent_coef": 0.05, "vf_coef": trials.value_weight, "normalize_advantage": False}
    peer, rows = peer_of(method.policy, moved, **options), trials.rows.T.flatten()
    zeros, batch = (torch.zeros(1, 12, 5),) * 2, trials.batch.map(lambda field: field[0, rows])
    samples = SimpleNamespace(
        observations=batch.observations,
        actions=batch.actions,
        advantages=batch.advantages,
        old_log_prob=batch.behaviour_log_probs,
        returns=trials.targets[rows],
        lstm_states=RNNStates(zeros, zeros),
        episode_starts=torch.zeros(len(rows)),
        mask=torch.from_numpy(rows >= 0),
    )
    peer.rollout_buffer.get = lambda size: [samples]
    peer.train()
    said = peer.logger.name_to_value
    assert not samples.mask.all()
    assert said["train/clip_fraction"] > 0.05
    assert trial_loss(method, moved, trials)[0].item() == pytest.approx(
        said["train/loss"], rel=1e-5
    )
