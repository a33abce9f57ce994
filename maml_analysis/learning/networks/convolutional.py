"""The built-in network for pictures."""

from functools import partial
from typing import cast

import torch
from torch import Tensor, nn

from maml_analysis.envs.family import Image
from maml_analysis.errors import InputError
from maml_analysis.learning.networks.any_module import ModuleNetwork
from maml_analysis.learning.networks.inputs import Inputs

_GRID = 12
_CHANNELS = (8, 16)
_HIDDEN = 64


class _Layers(nn.Module):
    def __init__(self, image: Image, shape: tuple[int, ...], outputs: int) -> None:
        super().__init__()
        self.image = image
        channels, *sides = shape if image.channels_first else (*(shape[2:] or (1,)), *shape[:2])
        patch = [-(-side // _GRID) for side in sides]
        padding = [(-side % size + 1) // 2 for side, size in zip(sides, patch, strict=True)]
        first = nn.Conv2d(channels, _CHANNELS[0], patch, patch, padding)  # type: ignore[arg-type]
        self.conv1 = nn.Sequential(first, nn.Tanh())
        self.conv2 = nn.Sequential(nn.Conv2d(*_CHANNELS, 3, 2, 1), nn.Tanh())
        features = self.conv2(self.conv1(torch.zeros(1, channels, *sides))).numel()
        self.hidden = nn.Sequential(nn.Flatten(), nn.Linear(features, _HIDDEN), nn.Tanh())
        self.head = nn.Linear(_HIDDEN, outputs)
        for part in self.modules():
            if isinstance(part, nn.Conv2d | nn.Linear) and part.bias is not None:
                nn.init.xavier_uniform_(part.weight)
                nn.init.zeros_(part.bias)

    def forward(self, pictures: Tensor) -> Tensor:
        x = pictures[..., None] if pictures.ndim == 3 else pictures
        x = x if self.image.channels_first else x.movedim(-1, 1)
        x = self.conv1(x / self.image.brightest)
        return cast(Tensor, self.head(self.hidden(self.conv2(x))))


class ConvolutionalNetwork(ModuleNetwork):
    """`conv1` reads patches on a grid of about 12 x 12, so a large picture costs little more."""

    def __init__(self, inputs: Inputs, outputs: int) -> None:
        super().__init__(inputs, outputs, partial(_layers, inputs.image), "conv")

    def describe(self) -> str:
        channels = " and ".join(map(str, _CHANNELS))
        return f"tanh convolutions of {channels} channels and a hidden layer of {_HIDDEN} units"


def _layers(image: Image | None, shape: tuple[int, ...], outputs: int) -> nn.Module:
    if image is None:
        raise InputError(f"the conv network needs pictures, and these observations are {shape}")
    return _Layers(image, shape, outputs)
