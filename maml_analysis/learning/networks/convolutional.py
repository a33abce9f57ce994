"""The built-in network for pictures."""

import math
from collections.abc import Sequence
from functools import partial
from typing import cast

import torch
from torch import Tensor, nn

from maml_analysis.envs.images import Image
from maml_analysis.errors import InputError
from maml_analysis.learning.networks.any_module import ModuleNetwork
from maml_analysis.learning.networks.inputs import Inputs

_GRID = 8
_CHANNELS = (8, 16)
_HIDDEN = 64


class _Patches(nn.Linear):
    """A convolution whose stride is its kernel, and a tanh, on [N, height, width, channels].

    As a matrix product, its second derivatives take a fraction of the time of `nn.Conv2d`'s.
    """

    def __init__(self, inputs: int, outputs: int, kernel: Sequence[int]) -> None:
        super().__init__(inputs * kernel[0] * kernel[1], outputs)
        self.kernel = kernel

    def forward(self, x: Tensor) -> Tensor:
        rows, columns = self.kernel
        if any(padding := (0, 0, 0, -x.shape[2] % columns, 0, -x.shape[1] % rows)):
            x = nn.functional.pad(x, padding)
        patches = x.unflatten(2, (-1, columns)).unflatten(1, (-1, rows)).transpose(2, 3)
        # As one tall matrix, so that `vmap` does not copy the weights for every patch.
        outputs = super().forward(patches.reshape(-1, self.in_features))
        return outputs.tanh_().view(*patches.shape[:3], -1)


class _Layers(nn.Module):
    def __init__(self, image: Image, shape: tuple[int, ...], outputs: int) -> None:
        super().__init__()
        if image.is_whole:  # A context has added to its channels.
            image = image._replace(pictures=(image.pictures[0]._replace(shape=shape),))
        self.image, self.sides = image, max(each.sides for each in image.pictures)
        channels, sides = sum(each.channels for each in image.pictures), self.sides
        others = math.prod(shape) - sum(each.size for each in image.pictures)
        self.conv1 = _Patches(channels, _CHANNELS[0], [math.ceil(side / _GRID) for side in sides])
        self.conv2 = _Patches(*_CHANNELS, (2, 2))
        features = self.conv2(self.conv1(torch.zeros(1, *sides, channels))).numel()
        self.hidden = nn.Sequential(nn.Flatten(), nn.Linear(features + others, _HIDDEN), nn.Tanh())
        self.head = nn.Linear(_HIDDEN, outputs)
        for part in self.modules():
            if isinstance(part, nn.Linear):
                nn.init.xavier_uniform_(part.weight)
                nn.init.zeros_(part.bias)

    def forward(self, observations: Tensor) -> Tensor:
        flat = observations.flatten(1)
        planes = [self._resized(picture.planes(flat)) for picture in self.image.pictures]
        x = self.conv2(self.conv1(torch.cat(planes, -1) if planes[1:] else planes[0]))
        if not self.image.is_whole:
            x = torch.cat([x.flatten(1), self.image.others(flat)], 1)
        return cast(Tensor, self.head(self.hidden(x)))

    def _resized(self, planes: Tensor) -> Tensor:
        """To the largest picture's sides, by repeating pixels."""
        for axis, side in enumerate(self.sides, 1):
            if (own := planes.shape[axis]) != side:
                planes = planes.index_select(
                    axis, torch.arange(side, device=planes.device) * own // side
                )
        return planes


class ConvolutionalNetwork(ModuleNetwork):
    """`conv1` reads patches on a grid of at most 8 x 8, so a large picture costs little more."""

    def __init__(self, inputs: Inputs, outputs: int) -> None:
        super().__init__(inputs, outputs, partial(_layers, inputs.image), "conv")

    def settings(self) -> set[str]:
        return set()

    def describe(self) -> str:
        channels = " and ".join(map(str, _CHANNELS))
        return f"tanh convolutions of {channels} channels and a hidden layer of {_HIDDEN} units"


def _layers(image: Image | None, shape: tuple[int, ...], outputs: int) -> nn.Module:
    if image is None:
        raise InputError(f"the conv network needs pictures, and these observations are {shape}")
    return _Layers(image, shape, outputs)
