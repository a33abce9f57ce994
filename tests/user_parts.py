"""Networks as users write them, well and badly."""

import math

import torch
from torch import nn


class Residual(nn.Module):
    """Its head is not called head, and is not the last to be registered."""

    def __init__(self, observation_shape, outputs):
        super().__init__()
        self.embed = nn.Linear(math.prod(observation_shape), 4)
        self.readout = nn.Linear(4, outputs)
        self.block = nn.Sequential(nn.LayerNorm(4), nn.Linear(4, 4), nn.Tanh(), nn.Dropout())
        self.act = nn.Tanh()

    def forward(self, x):
        x = self.act(self.embed(x.flatten(1)))
        return self.readout(x + self.block(x))


class Attending(nn.Module):
    """A list of blocks, a loose parameter, a random buffer, a frozen layer and an unused one."""

    def __init__(self, observation_shape, outputs):
        super().__init__()
        self.register_buffer("waves", torch.randn(observation_shape[0], 8))
        self.frozen = nn.Linear(4, 4).requires_grad_(False)
        self.position = nn.Parameter(torch.randn(2, 4))
        self.blocks = nn.ModuleList([nn.TransformerEncoderLayer(4, 2, 4, batch_first=True)])
        self.out, self.value = nn.LazyLinear(outputs), nn.Linear(4, 1)

    def forward(self, x):
        x = self.frozen(torch.sin(x @ self.waves).view(-1, 2, 4)).relu_() + self.position
        for block in self.blocks:
            x = block(x)
        return self.out(x.mean(1))


class Centring(nn.Linear):
    def forward(self, x):
        return super().forward(x - x.mean(0))


class Noisy(nn.Linear):
    def forward(self, x):
        return super().forward(x + torch.randn_like(x))


class Branching(nn.Linear):
    def forward(self, x):
        return super().forward(x if x.min() > -9 else -x)


class ActorCritic(nn.Module):
    def __init__(self, observation_shape, outputs):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(2, 4), nn.Linear(4, outputs)])
        self.value = nn.Linear(4, 1)

    def forward(self, x):
        hidden = self.layers[0](x).tanh()
        mean, _ = self.layers[1](hidden), self.value(hidden)
        return mean
