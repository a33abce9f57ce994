"""From a layer's output to rows of units, over its real positions only."""

import math
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from maml_analysis.errors import InputError


def _at(x: Tensor, position: Tensor) -> Tensor:
    return x[torch.arange(len(x), device=x.device), position]


POOLS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "mean": lambda x, real: x.where(real[..., None], 0).mean(1) / real.to(x).mean(1, keepdim=True),
    "max": lambda x, real: x.where(real[..., None], -math.inf).amax(1),
    "first": lambda x, real: _at(x, real.byte().argmax(1)),
    "last": lambda x, real: _at(x, -1 - real.flip(1).byte().argmax(1)),
    "samples": lambda x, real: x[real],
}
"""Of [sample, position, unit], and [sample, position]."""


def pooled(
    x: Tensor, pool: str | None, positions: Sequence[int], flags: Mapping[int, Tensor]
) -> Tensor:
    """[row, unit] from [sample, ...], whose axes `positions` are pooled.

    `flags` say which positions of an axis are real, as [sample, position]. Without a `pool`, the
    others are 0.
    """
    if not (flags or (pool and positions)):
        return x.reshape(len(x), -1)
    real = x.new_ones([len(x), *[1] * (x.ndim - 1)], dtype=torch.bool)
    for axis, own in flags.items():
        if own.shape != (len(x), x.shape[axis]) or not own.any(1).all():
            sizes = f"{len(x)} samples of {x.shape[axis]} positions"
            raise InputError(f"a mask must fit {sizes}, and leave each a real one: see mask=")
        real = real & own.to(x.device).view(*own.shape, *[1] * (x.ndim - 2)).movedim(1, axis)
    if not pool:
        return x.where(real, 0).reshape(len(x), -1)
    front = tuple(range(1, len(positions) + 1))
    x, real = x.movedim(tuple(positions), front), real.movedim(tuple(positions), front)
    places = x.shape[: len(front) + 1]
    real = real.reshape(real.shape[: len(places)]).expand(places).flatten(1)
    x = x.reshape(*real.shape, -1)
    return POOLS[pool](x if x.is_floating_point() else x.float(), real)
