"""Small data sets, and a network as users write one."""

import numpy as np
from torch import nn


def clusters(path, classes=(30, 10), size=12, seed=0, **more):
    """Classes differ in 4 of 20 dimensions, and the others are louder noise."""
    rng, arrays, first = np.random.default_rng(seed), {}, 0
    for split, count in zip(("train", "test"), classes, strict=True):
        x = rng.normal(size=(count * size, 20)) * np.r_[[0.1] * 4, [2.0] * 16]
        x[:, :4] += rng.normal(size=(count, 4)).repeat(size, 0)
        arrays |= {f"x_{split}": x, f"y_{split}": first + np.arange(count).repeat(size)}
        first += count
    np.savez(path, **arrays | more)
    return path


def patterns(count, size=6, side=10, channels=1, seed=0):
    """Bytes [class, sample, channel, side, side]: each class is a noisy random pattern."""
    rng = np.random.default_rng(seed)
    base = rng.integers(40, 215, (count, 1, channels, side, side))
    return (base + rng.integers(-40, 40, (count, size, channels, side, side))).astype(np.uint8)


def pictures(path, classes=(12, 6), **sizes):
    x = patterns(sum(classes), **sizes)
    y = np.arange(len(x)).repeat(x.shape[1])
    x, is_train = x.reshape(-1, *x.shape[2:]), y < classes[0]
    np.savez(
        path, x_train=x[is_train], y_train=y[is_train], x_test=x[~is_train], y_test=y[~is_train]
    )
    return path


class Normalised(nn.Module):
    def __init__(self, shape, outputs):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(shape[0], 6, 3, 2), nn.BatchNorm2d(6), nn.ReLU())
        self.head = nn.Linear(6 * ((shape[1] - 1) // 2) ** 2, outputs)

    def forward(self, x):
        return self.head(self.body(x).flatten(1))
