"""learn2learn and cherry-rl, and a policy in the form that they expect."""

import sys
import types

import cherry
import torch
from torch import nn

for part in ("vision", "text", "data", "gym"):
    sys.modules[f"learn2learn.{part}"] = types.ModuleType(part)
import learn2learn  # noqa: E402

__all__ = ["GaussianPolicy", "cherry", "learn2learn"]


class GaussianPolicy(nn.Module):
    """A tanh network with a copy of our parameters, which it lists in our order."""

    def __init__(self, params):
        super().__init__()
        layers = []
        for name in dict.fromkeys(key.partition(".")[0] for key in params):
            layer = nn.Linear(*params[f"{name}.weight"].shape[::-1])
            layer.weight = nn.Parameter(params[f"{name}.weight"].clone())
            layer.bias = nn.Parameter(params[f"{name}.bias"].clone())
            layers += [layer, nn.Tanh()]
        self.body = nn.Sequential(*layers[:-2])
        self.head = Head(layers[-2], params["head.log_std"])

    def forward(self, states):
        return self.head(self.body(states))


class Head(nn.Module):
    def __init__(self, mean, log_std):
        super().__init__()
        self.mean = mean
        self.spread = nn.ParameterDict({"log_std": nn.Parameter(log_std.clone())})

    def forward(self, features):
        return torch.distributions.Normal(self.mean(features), self.spread["log_std"].exp())
