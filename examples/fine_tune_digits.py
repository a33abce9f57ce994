"""Outside RL: which layers change, and which matter, when a digit classifier is fine-tuned?"""

import copy
from functools import partial

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import maml_analysis as ma


def fit(net: nn.Module, pictures: torch.Tensor, epochs: int) -> nn.Module:
    adam = torch.optim.Adam(net.parameters(), 3e-3)
    for _ in range(epochs):
        for x, y in DataLoader(TensorDataset(pictures[:1200], labels[:1200]), 64, shuffle=True):
            adam.zero_grad()
            nn.functional.cross_entropy(net(x), y).backward()
            adam.step()
    return net


torch.manual_seed(0)
pictures, labels = map(torch.tensor, load_digits(return_X_y=True))
upright = pictures.float().view(-1, 1, 8, 8) / 16
mirrored = upright.flip(-1)
body = nn.Conv2d(1, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(288, 32), nn.ReLU()
before = fit(nn.Sequential(*body, nn.Linear(32, 10)), upright, epochs=10)
after = fit(copy.deepcopy(before), mirrored, epochs=3)

x, y = mirrored[1200:], labels[1200:]  # Held out.
loader = DataLoader(TensorDataset(x, y), 128)
print(ma.compare_modules(before, after, loader, ["1", "4", "5"], "cka_linear", controls=True))
tune = partial(fit, pictures=mirrored, epochs=3)
print(ma.attribute_modules(before, after, lambda net: net(x).argmax(1) == y, fine_tune=tune))
