"""Adapt a policy with learn2learn and cherry-rl, and see what changed inside it.

It needs the environment that `make parity` builds, in which it runs as it is.
"""

import sys
import types

import cherry
import numpy as np
import torch

import maml_analysis as ma

# These parts of learn2learn need torchvision and are not used here.
for part in ("vision", "text", "data", "gym"):
    sys.modules[f"learn2learn.{part}"] = types.ModuleType(part)
from learn2learn.algorithms import MAML  # noqa: E402

torch.manual_seed(0)
layers = torch.nn.Linear(2, 32), torch.nn.Tanh(), torch.nn.Linear(32, 2)
policy = MAML(torch.nn.Sequential(*layers), lr=0.5)


def actions_of(model: MAML, states: np.ndarray) -> torch.distributions.Normal:
    return torch.distributions.Normal(model(torch.tensor(states, dtype=torch.float32)), 1.0)


family = ma.make_family("navigation")
episodes = family.rollout(
    family.sample_tasks(1), lambda states: actions_of(policy, states).sample().numpy(), episodes=20
)
states, valid = episodes.observations[episodes.mask], episodes.mask
last_steps = valid & ~np.pad(valid[..., 1:], ((0, 0), (0, 0), (0, 1)))
rewards, dones = (torch.tensor(x[valid]).float() for x in (episodes.rewards, last_steps))
advantages = cherry.normalize(cherry.discount(0.9, rewards, dones))

adapted = policy.clone()
log_probs = actions_of(adapted, states).log_prob(torch.tensor(episodes.actions[valid]).float())
adapted.adapt(cherry.algorithms.a2c.policy_loss(log_probs.sum(1, keepdim=True), advantages))

table = ma.compare_modules(policy, adapted, states, measures=["cka_linear", "relative_change"])
print(table.pivot(index="layer", columns="measure", values="value"))
