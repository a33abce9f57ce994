"""The terms that Meta-World's v2 rewards are built from (Yu et al. 2021, appendix E), on arrays."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

Number = Any
"""A float, or an array that broadcasts against [episode, time]."""
Scores = tuple[np.ndarray, np.ndarray]
"""The reward and the success of each step."""
SOLVED = 10.0


class Trajectory(NamedTuple):
    """The state after each action: [episode, time], and [episode, time, 3] for positions."""

    hand: np.ndarray
    opening: np.ndarray
    obj: np.ndarray
    turn: np.ndarray
    """The object's quaternion."""
    second: np.ndarray
    """The second object, if there is one."""
    grip: np.ndarray
    """The action's last entry: positive closes the gripper."""
    tcp: np.ndarray
    """The point between the fingertips."""
    left_pad_y: np.ndarray
    right_pad_y: np.ndarray
    extra: Mapping[str, np.ndarray]


class Start(NamedTuple):
    """What the stock environment noted at its reset."""

    target: np.ndarray
    obj: np.ndarray
    tcp: np.ndarray
    hand: np.ndarray
    remembered: np.ndarray
    """The one further attribute that the class's reward reads, if any."""


def length(vectors: np.ndarray) -> Number:
    return np.sqrt((vectors * vectors).sum(axis=-1))


def _excess(x: Number, low: float, high: float, margin: Number) -> Number:
    """How many margins x lies outside [low, high]."""
    outside = np.maximum(np.maximum(low - x, x - high), 0.0)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(outside > 0, outside / margin, 0.0)


def near(x: Number, high: float, margin: Number, low: float = 0.0) -> Number:
    """1 inside [low, high], 0.1 one margin outside, with a long tail: 1 / (1 + 9 excess^2)."""
    return 1 / (1 + 9 * _excess(x, low, high, margin) ** 2)


def near_gaussian(x: Number, high: float, margin: Number) -> Number:
    """As `near`, with a Gaussian tail: 0.1^(excess^2)."""
    return 0.1 ** (_excess(x, 0.0, high, margin) ** 2)


def both(a: Number, b: Number) -> Number:
    """A soft "and" of values in [0, 1], the Hamacher product: ab / (a + b - ab)."""
    either = a + b - a * b
    return a * b / np.where(either > 0, either, 1.0)


def progress(now: np.ndarray, first: np.ndarray, target: np.ndarray, radius: float) -> Number:
    """`near` for the distance to a target, with the first distance as its margin."""
    return near(length(now - target), radius, length(first - target))


def closing_in(
    distance: Number, first: Number, radius: float, tail: Callable[..., Number] = near
) -> Number:
    """`near` for a distance, with all that it first lay outside `radius` as its margin."""
    return tail(distance, radius, abs(first - radius))


def funnel(offset: np.ndarray, radius: float, slope: float, height: float) -> Number:
    """The height of a floor that opens within `radius` of a point, at `offset` from that point."""
    beyond = length(offset[..., :2]) - radius
    return np.where(beyond > 0, slope * np.log(np.where(beyond > 0, beyond, 1.0)) + height, 0.0)


def above(point: np.ndarray, floor: Number, margin: Number) -> Number:
    return near(np.maximum(floor - point[..., 2], 0.0), 0.01, margin)


def upright(t: Trajectory, ideal: tuple[float, ...], margin: float) -> Number:
    """1 at the `ideal` quaternion, and falling straight to 0 at `margin` from it."""
    return np.maximum(1 - length(t.turn - ideal) / margin, 0.0)


def at_fingertips(t: Trajectory, reach: float) -> Number:
    return (length(t.obj - t.tcp) < reach) & (t.opening > 0)


def held_up(t: Trajectory, s: Start, reach: float, lift: float = 0.01) -> Number:
    """Whether the object is at the fingertips, and `lift` above where it began."""
    return at_fingertips(t, reach) & (t.obj[..., 2] - lift > s.obj[2])


def lined_up(t: Trajectory, s: Start, radius: float) -> Number:
    """The fingertips are level with the object in x and z."""
    first = length((s.obj - s.tcp)[::2])
    return near(length((t.tcp - t.obj)[..., ::2]), radius, first - radius)


def pads_beside(t: Trajectory, s: Start, low: float, high: float) -> Number:
    """Each pad is between `low` and `high` from the object in y, on whichever side."""
    left, right = (
        near(abs(pad - t.obj[..., 1]), high, abs(abs(pad - s.obj[1]) - high), low)
        for pad in (t.left_pad_y, t.right_pad_y)
    )
    return both(left, right)


def pads_astride(t: Trajectory, low: float, high: float) -> Number:
    """Each pad is between `low` and `high` from the object in y, on its own side.

    The margin follows the pad, since the stock code's "initial" pad positions are live views.
    """
    gaps = (t.left_pad_y - t.obj[..., 1], t.obj[..., 1] - t.right_pad_y)
    return both(*(near(gap, high, abs(abs(gap) - 0.05), low) for gap in gaps))


def caging(t: Trajectory, s: Start, low: float, high: float, level: float) -> Number:
    """The object is between the pads."""
    return both(pads_beside(t, s, low, high), lined_up(t, s, level))


def squeezed(t: Trajectory, caged: Number, effort: float = 1.0) -> Number:
    """The gripper closes, with at least this `effort`, once the object is caged."""
    return both(caged, np.where(caged > 0.97, t.grip.clip(0, effort) / effort, 0.0))


def grasped(t: Trajectory, caged: Number, effort: float = 1.0) -> Number:
    """Half for caging the object, half for then closing on it."""
    return (caged + squeezed(t, caged, effort)) / 2


def approached(
    t: Trajectory, s: Start, caged: Number, radius: float, effort: float = 1.0
) -> Number:
    """Half for coming within `radius` of the object, half for closing on it."""
    there = closing_in(length(t.obj - t.tcp), length(s.obj - s.tcp), radius)
    return (squeezed(t, caged, effort) + there) / 2


def pinched(t: Trajectory, s: Start, low: float, snug: float, level: float) -> Number:
    """Half for caging the object, half for then bringing the pads within `snug` of it."""
    caged = both(pads_astride(t, low, 0.05), lined_up(t, s, level))
    return (caged + np.where(caged > 0.95, pads_astride(t, low, snug), 0.0)) / 2


def outside_box(point: np.ndarray, zero: np.ndarray, one: np.ndarray) -> Number:
    """1 outside the box with corners `zero` and `one`; inside, falling to 0 towards `zero`."""
    share = (point - zero) / (one - zero)
    return np.where(((share >= 0) & (share <= 1)).all(axis=-1), share.prod(axis=-1), 1.0)
