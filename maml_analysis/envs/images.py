"""How to read observations that are, or hold, pictures."""

import math
from typing import Any, NamedTuple


class Picture(NamedTuple):
    start: int
    """Of its numbers, in a flat observation."""
    shape: tuple[int, ...]
    """With any axis of frames first."""
    channels_first: bool
    brightest: float

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def sides(self) -> tuple[int, ...]:
        return self.shape[-2:] if self.channels_first or len(self.shape) == 2 else self.shape[-3:-1]

    @property
    def channels(self) -> int:
        """Those of all frames."""
        return self.size // math.prod(self.sides)

    def planes(self, flat: Any) -> Any:
        """From a tensor [N, :] to [N, height, width, channels], at most 1 in size."""
        x = flat[:, self.start : self.start + self.size] / self.brightest
        if self.channels_first or len(self.shape) == 2:
            return x.unflatten(1, (-1, *self.sides)).movedim(1, -1)
        return x.unflatten(1, (-1, *self.shape[-3:])).movedim(1, -2).flatten(-2)


class Image(NamedTuple):
    pictures: tuple[Picture, ...]
    scales: tuple[float, ...]
    """Of the numbers beside the pictures, in their order."""
    is_whole: bool
    """Whether the observation is one picture, in its own shape."""

    def others(self, flat: Any) -> Any:
        """From a tensor [N, :] to the numbers beside the pictures, scaled, and then any context."""
        ends = [0, *(end for each in self.pictures for end in (each.start, each.start + each.size))]
        spans = zip(ends[::2], [*ends[1::2], flat.shape[1]], strict=True)
        others = flat[:, [column for span in spans for column in range(*span)]]
        scales = [*self.scales, *[1.0] * (others.shape[1] - len(self.scales))]
        return (others * others.new_tensor(scales)).asinh()
