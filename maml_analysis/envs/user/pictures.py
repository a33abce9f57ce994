"""Finding the pictures in an observation space."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from maml_analysis.envs.images import Image, Picture

_SMALLEST_SIDE, _COLOURS = 8, 4


def image_of(space: spaces.Space[Any], plain_only: bool = False) -> Image | None:
    """A plain one is a single frame of at most four channels, with nothing beside it."""
    pictures, scales, start = [], [], 0
    for part in _parts(space):
        size = spaces.flatdim(part)
        if isinstance(part, spaces.Box) and (found := _picture(part, start)):
            pictures.append(found)
        else:
            scales += _scales(part).tolist()
        start += size
    if not pictures:
        return None
    image = Image(tuple(pictures), tuple(scales), isinstance(space, spaces.Box))
    is_plain = image.is_whole and len(pictures[0].shape) < 4 and pictures[0].channels <= _COLOURS
    return image if is_plain or not plain_only else None


def _parts(space: spaces.Space[Any]) -> Iterator[spaces.Space[Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for part in space.values() if isinstance(space, spaces.Dict) else space:
            yield from _parts(part)
    else:
        yield space


def _picture(box: spaces.Box, start: int) -> Picture | None:
    """[height, width], perhaps with channels before or after, and perhaps with frames first."""
    if len(box.shape) not in (2, 3, 4):
        return None
    frame, is_bounded = box.shape[-3:], box.is_bounded()
    first = len(frame) == 3 and frame[2] > _COLOURS
    if first and frame[0] > _COLOURS:  # Stacked frames. Pictures are mostly square.
        first = frame[1] == frame[2] if frame[1] in frame[::2] else frame[0] < frame[2]
        first &= frame[0] != frame[1]
    brightest = float(np.abs([box.low, box.high]).max()) if is_bounded else 1.0
    found = Picture(start, box.shape, first, brightest)
    has_colours = len(frame) == 3 and frame[0 if first else 2] <= _COLOURS
    # Without an axis of colours, it may be just a table of numbers.
    is_light = has_colours or (is_bounded and box.low.min() == 0)
    return found if is_light and min(found.sides) >= _SMALLEST_SIDE else None


def _scales(space: spaces.Space[Any]) -> np.ndarray:
    """What brings each number within 1, where its bounds say."""
    if not isinstance(space, spaces.Box):
        return np.ones(spaces.flatdim(space))
    largest = np.abs([space.low, space.high]).max(axis=0).ravel().astype(float)
    return 1 / np.where((largest > 0) & (largest < 1e30), largest, 1)
