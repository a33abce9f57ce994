"""The few-shot papers' convolutional network (Vinyals et al. 2016; Finn et al. 2017)."""

import math
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from maml_analysis.errors import InputError
from maml_analysis.learning.networks.inputs import Inputs
from maml_analysis.learning.networks.network import Network
from maml_analysis.learning.parameters import CONTEXT, Params

_EPSILON = 1e-5
_MOST_ACROSS = 2
"""The last block's positions are averaged down to a grid of this side."""


class _Patches(torch.autograd.Function):
    """[N, H, W, C] -> [N, h, w, 3, 3 C]: what a 3 x 3 kernel reads at stride 2.

    Each task has kernels of its own, so a convolution becomes one batched matrix product.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.shape, padded = x.shape, nn.functional.pad(x, (0, 0, 1, 1, 1, 1)).contiguous()
        (n, height, width, channels), (sample, row, column, _) = x.shape, padded.stride()
        sizes = n, (height + 1) // 2, (width + 1) // 2, 3, 3 * channels
        return padded.as_strided(sizes, (sample, 2 * row, 2 * column, row, 1)).contiguous()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return _SummedPatches.apply(gradient, ctx.shape)


class _SummedPatches(torch.autograd.Function):
    """Its transpose."""

    @staticmethod
    def forward(ctx: Any, patches: Tensor, shape: torch.Size) -> Tensor:
        (n, height, width, channels), (rows, columns) = shape, patches.shape[1:3]
        total, patches = (
            patches.new_zeros(n, height + 2, width + 2, channels),
            patches.unflatten(-1, (3, -1)),
        )
        for i, j in np.ndindex(3, 3):
            total[:, i : i + 2 * rows : 2, j : j + 2 * columns : 2].add_(patches[:, :, :, i, j])
        return total[:, 1:-1, 1:-1]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return _Patches.apply(gradient), None


class _Product(torch.autograd.Function):
    """`torch.bmm`, whose derivatives of any order come out contiguous. Autograd's own transposes
    some, and then spends a quarter of the time on copying and adding across strides."""

    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor) -> Tensor:
        ctx.save_for_backward(left, right)
        if not left.is_cpu:
            return torch.bmm(left, right)
        # NumPy's BLAS uses the widest vectors on any processor, and PyTorch's only on Intel's.
        product = left.new_empty(*left.shape[:2], right.shape[2])
        with np.errstate(all="ignore"):
            np.matmul(left.numpy(force=True), right.numpy(force=True), out=product.numpy())
        return product

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        (left, right), needed = ctx.saved_tensors, ctx.needs_input_grad
        return (
            _laid_out_as(left, gradient, right.mT) if needed[0] else None,
            _laid_out_as(right, left.mT, gradient) if needed[1] else None,
        )


def _laid_out_as(like: Tensor, left: Tensor, right: Tensor) -> Any:
    is_plain = like.stride(-1) == 1
    return _Product.apply(left, right) if is_plain else _Product.apply(right.mT, left.mT).mT


_Convolution = Callable[[Tensor, Tensor], Tensor]
"""[T N, H, W, C] and kernels [T, 3, 3, C, D] -> [T, N h w, D]."""


def _with_own_kernels(x: Tensor, kernels: Tensor) -> Any:
    matrices = kernels.flatten(1, 3)
    return _Product.apply(_Patches.apply(x).view(len(kernels), -1, matrices.shape[1]), matrices)


def _with_shared_kernels(tasks: int, x: Tensor, kernels: Tensor) -> Tensor:
    planes = nn.functional.conv2d(x.movedim(-1, 1), kernels[0].permute(3, 2, 0, 1), None, 2, 1)
    return planes.movedim(1, -1).reshape(tasks, -1, kernels.shape[-1])


class _Normalised(torch.autograd.Function):
    """[T, N, C] over N, and 1 / std. Its backward pass takes fewer passes than autograd's would."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Any:
        centred = x - x.mean(1, keepdim=True)
        inverse = centred.square().mean(1, keepdim=True).add_(_EPSILON).rsqrt_()
        ctx.save_for_backward(y := centred.mul_(inverse), inverse)
        return y, inverse

    @staticmethod
    def backward(ctx: Any, of_y: Tensor, of_inverse: Tensor) -> Any:
        y, inverse = ctx.saved_tensors
        along = ((of_y * y).sum(1, keepdim=True) + of_inverse * inverse) / y.shape[1]
        return torch.addcmul(of_y - of_y.mean(1, keepdim=True), y, along, value=-1) * inverse


@dataclass(frozen=True)
class FourBlocks(Network):
    """A block is a 3 x 3 convolution of stride 2, batch normalisation and a ReLU.

    The statistics are those of one task's batch, and are never stored. A context scales and shifts
    the channels of the last block but one (Zintgraf et al. 2019).
    """

    inputs: Inputs
    outputs: int
    hidden_sizes: tuple[int, ...] = (64, 64, 64, 64)
    head_scale: float = 0.01

    uses_batch_statistics = True

    @cached_property
    def layers(self) -> tuple[str, ...]:
        return (*(f"conv{n + 1}" for n in range(len(self.hidden_sizes))), "head")

    @cached_property
    def _sides(self) -> list[list[int]]:
        """Of the image, and of each block's output."""
        if len(self.inputs.observation_shape) != 3 or not self.hidden_sizes:
            raise InputError("the conv4 network needs images, and at least one of hidden_sizes")
        sides = self.inputs.observation_shape[1:]
        return [[math.ceil(side / 2**n) for side in sides] for n in range(len(self.layers))]

    @property
    def _grid(self) -> tuple[int, int]:
        height, width = self._sides[-1]
        return min(height, _MOST_ACROSS), min(width, _MOST_ACROSS)

    @property
    def _modulated(self) -> str | None:
        return self.layers[:-1][-2:][0] if self.inputs.context_size else None

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        shapes: dict[str, tuple[int, ...]] = {}
        features = self.hidden_sizes[-1] * math.prod(self._grid)
        channels = self.inputs.observation_shape[0], *self.hidden_sizes
        for layer, before, after in zip(self.layers, channels, self.hidden_sizes, strict=False):
            shapes[f"{layer}.weight"] = 3, 3, before, after
            shapes |= {f"{layer}.norm_weight": (after,), f"{layer}.norm_bias": (after,)}
            if layer == self._modulated:
                shapes[f"{layer}.context_weight"] = 2 * after, self.inputs.context_size
        return shapes | {"head.weight": (self.outputs, features), "head.bias": (self.outputs,)}

    @property
    def units(self) -> int:
        pairs = zip(self._sides[1:], self.hidden_sizes, strict=True)
        return sum(math.prod(sides) * channels for sides, channels in pairs)

    def initial_params(self, rng: np.random.Generator) -> Params:
        """Glorot-uniform weights, and a small head."""
        params = {}
        for name, shape in self.shapes.items():
            bound = math.sqrt(6 / sum(shape[-2:]) / math.prod(shape[:-2]))
            values = (
                rng.uniform(-bound, bound, shape) if shape[1:] else np.full(shape, "weight" in name)
            )
            params[name] = torch.from_numpy(values).float()
        return params | {"head.weight": self.head_scale * params["head.weight"]}

    def _blocks(
        self, params: Params, observations: Tensor, convolved: _Convolution
    ) -> list[Tensor]:
        """Each one's output [T, N, height, width, channels]."""
        (tasks, samples, _), found = observations.shape, []
        x = self.inputs.scaled(observations, params["head.bias"].dtype)
        x = x.unflatten(-1, self.inputs.observation_shape).movedim(2, -1)
        for layer, sides in zip(self.layers, self._sides[1:], strict=False):
            x = convolved(x.flatten(0, 1), params[f"{layer}.weight"])
            scale, shift = params[f"{layer}.norm_weight"], params[f"{layer}.norm_bias"]
            if layer == self._modulated:
                more, added = (params[f"{layer}.context_weight"] @ params[CONTEXT][..., None])[
                    ..., 0
                ].chunk(2, 1)
                scale, shift = scale + more, shift + added
            x = torch.addcmul(shift[:, None], _Normalised.apply(x)[0], scale[:, None])
            found.append(x := x.relu_().view(tasks, samples, *sides, -1))
        return found

    def _pooled(self, last: Tensor) -> Tensor:
        planes = last.flatten(0, 1).movedim(-1, 1)
        if planes.shape[2:] != self._grid:
            planes = nn.functional.adaptive_avg_pool2d(planes, self._grid)
        return planes.reshape(*last.shape[:2], -1)

    def features(self, params: Params, observations: Tensor) -> Tensor:
        return self._pooled(self._blocks(params, observations, _with_own_kernels)[-1])

    def shared_features(self, params: Params, observations: Tensor) -> Tensor:
        tasks = len(observations)
        own = {k: v[None] if v.ndim == 4 else v.expand(tasks, *v.shape) for k, v in params.items()}
        return self._pooled(
            self._blocks(own, observations, partial(_with_shared_kernels, tasks))[-1]
        )

    def _head(self, params: Params, features: Tensor) -> Tensor:
        return torch.baddbmm(params["head.bias"][:, None], features, params["head.weight"].mT)

    def forward(self, params: Params, observations: Tensor) -> Tensor:
        return self._head(params, self.features(params, observations))

    def activations(self, params: Params, observations: Tensor) -> dict[str, Tensor]:
        blocks = self._blocks(params, observations, _with_own_kernels)
        found = [each.flatten(2, 3) for each in blocks] + [
            self._head(params, self._pooled(blocks[-1]))
        ]
        return dict(zip(self.layers, found, strict=True))

    def module(self, params: Params) -> nn.Module:
        """As every module does, it reads any context as further channels. It drops them."""
        layers: OrderedDict[str, nn.Module] = OrderedDict()
        for layer in self.layers[:-1]:
            kernels = params[f"{layer}.weight"].permute(3, 2, 0, 1)
            scale, shift = params[f"{layer}.norm_weight"], params[f"{layer}.norm_bias"]
            if layer == self._modulated:
                more, added = (params[f"{layer}.context_weight"] @ params[CONTEXT]).chunk(2)
                scale, shift = scale + more, shift + added
            if not layers:
                kernels = nn.functional.pad(kernels, (0, 0, 0, 0, 0, self.inputs.context_size))
            convolution = nn.Conv2d(
                kernels.shape[1], len(kernels), 3, 2, 1, bias=False, device="meta"
            )
            norm = nn.BatchNorm2d(len(kernels), _EPSILON, track_running_stats=False, device="meta")
            convolution.weight, norm.weight, norm.bias = (
                nn.Parameter(k.contiguous().clone()) for k in (kernels, scale, shift)
            )
            layers[layer] = nn.Sequential(convolution, norm, nn.ReLU())
        head = _Head(self._grid, *self.shapes["head.weight"][::-1])
        head.weight, head.bias = (
            nn.Parameter(params[f"head.{k}"].clone()) for k in ("weight", "bias")
        )
        return nn.Sequential(layers | {"head": head})

    def describe(self) -> str:
        widths = f"{', '.join(map(str, self.hidden_sizes))} channels"
        return f"blocks of a strided 3 x 3 convolution ({widths}), batch normalisation and a ReLU"


class _Head(nn.Linear):
    def __init__(self, grid: tuple[int, int], features: int, outputs: int) -> None:
        super().__init__(features, outputs, device="meta")
        self.grid = grid

    def forward(self, planes: Tensor) -> Tensor:
        return super().forward(nn.functional.adaptive_avg_pool2d(planes, self.grid).flatten(1))
