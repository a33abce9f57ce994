"""Small generated models, whose layout is known by construction, against pooling by hand."""

import copy
import random

import pytest
import torch
from torch import nn

import maml_analysis as ma

POOLS = [None, "mean", "max", "first", "last", "samples"]


class Applying(nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


class ChannelNorm(nn.LayerNorm):
    """As ConvNeXt's: a LayerNorm whose units are not last."""

    def forward(self, x):
        return super().forward(x.movedim(1, -1)).movedim(-1, 1)


def stage(rng, layout, width):
    """A layer for tensors whose axes are `layout`: n for samples, u for units, p and q for
    positions. With its own layout and width."""
    new, shuffled = rng.choice([4, 6]), "".join(rng.sample(layout, len(layout)))
    axis, order = layout.index("u"), [layout.index(k) for k in shuffled]
    options = [
        (nn.Tanh(), layout, width),
        (nn.LeakyReLU(0.3, inplace=True), layout, width),
        (Applying(lambda x: x.permute(order).contiguous()), shuffled, width),
        (Applying(lambda x: x.permute(order)), shuffled, width),
        (Applying(lambda x: torch.cat([x, x.cos()], axis)), layout, 2 * width),
    ]
    options += [(nn.GLU(axis), layout, width // 2)] * (width % 2 == 0 and width > 4)
    if layout[-1] == "u":
        folded = Applying(
            lambda x, f: f(x.reshape(-1, width)).view(*x.shape[:-1], -1), nn.Linear(width, new)
        )
        options += [(nn.Linear(width, new), layout, new), (nn.LayerNorm(width), layout, width)]
        options += [(folded, layout, new)]
    if layout in ("npu", "pnu"):
        kind, first = rng.choice([nn.LSTM, nn.GRU]), layout == "npu"
        recurrent = Applying(lambda x, f: f(x)[0], kind(width, new, batch_first=first))
        attention = nn.TransformerEncoderLayer(width, 1, 4, batch_first=first)
        options += [(recurrent, layout, new), (attention, layout, width)] * 2
    if layout.startswith("nu"):
        convolution, norm, pool = {
            3: (nn.Conv1d, nn.BatchNorm1d, nn.MaxPool1d),
            4: (nn.Conv2d, nn.BatchNorm2d, nn.AvgPool2d),
        }[len(layout)]
        gated = Applying(
            lambda x, f: x * f(x.flatten(2).mean(2)).view(*x.shape[:2], *[1] * (x.ndim - 2)),
            nn.Linear(width, width),
        )
        options += [(convolution(width, new, 3, padding=1), layout, new)] * 2
        options += [(each, layout, width) for each in (norm(width), nn.GroupNorm(1, width), gated)]
        options += [(ChannelNorm(width), layout, width), (pool(3, 1, 1), layout, width)]
        options += [(nn.Flatten(2), "nup", width)] * (len(layout) == 4)
    return rng.choice(options)


def generated(rng):
    layout, width = rng.choice(["npu", "nup", "nupq"]), rng.choice([4, 6])
    first = {
        "npu": nn.Linear(4, width),
        "nup": nn.Conv1d(4, width, 1),
        "nupq": nn.Conv2d(4, width, 1),
    }
    layers, layouts = [first[layout]], [layout]
    shape = [{"n": 12, "u": 4}.get(k) or rng.choice([4, 6]) for k in layout]
    for _ in range(rng.randint(2, 7)):
        layer, layout, width = stage(rng, layout, width)
        layers, layouts = [*layers, layer], [*layouts, layout]
    return nn.Sequential(*layers), layouts, torch.randn(shape)


def by_hand(x, layout, pool):
    x = x.permute([layout.index(k) for k in ("n", *layout.replace("n", "").replace("u", ""), "u")])
    x = x.flatten(1, -2)
    pooled = {"mean": x.mean(1), "max": x.amax(1), "first": x[:, 0], "last": x[:, -1]}
    return pooled.get(pool, x.flatten(0, 1) if pool else x.flatten(1))


@pytest.mark.parametrize("seed", range(120))
def test_each_layer_equals_its_activations_pooled_by_hand(seed):
    rng, pool = random.Random(seed), POOLS[seed % len(POOLS)]
    torch.manual_seed(seed)
    first, layouts, inputs = generated(rng)
    first(inputs)  # For its running statistics.
    second = copy.deepcopy(first)
    for parameter in second.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    names = [str(number) for number in range(len(first))]
    batches = iter(inputs.split(rng.choice([4, 6, 12])))
    table = ma.compare_modules(first, second, batches, names, "cka_linear", pool=pool)
    for number, (layout, found) in enumerate(zip(layouts, table["value"], strict=True)):
        with torch.no_grad():
            sides = [
                by_hand(net.eval()[: number + 1](inputs), layout, pool) for net in (first, second)
            ]
        assert found == pytest.approx(ma.compare(*sides), abs=1e-5), (number, layout, first)
