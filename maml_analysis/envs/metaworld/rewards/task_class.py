"""What the fast path must know of a class: where its objects are, and what its reward reads."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from maml_analysis.envs.metaworld.rewards.terms import Scores, Start, Trajectory

Offset = tuple[float, float, float]


class Source(NamedTuple):
    """`data.<kind>(name).<quantity>` in MuJoCo."""

    kind: str
    name: str
    quantity: str = "xpos"


class Thing(NamedTuple):
    """An observed object. Without a `rotation`, its quaternion stays as the reset gave it."""

    position: Source
    rotation: Source | None = None
    offset: Offset | Callable[[Mapping[str, np.ndarray]], np.ndarray] = (0.0, 0.0, 0.0)
    """Added to the position. A function is given the class's `extra` readings."""


@dataclass(frozen=True)
class TaskClass:
    score: Callable[[Trajectory, Start], Scores]
    obj: Thing
    second: Thing | None = None
    extra: Mapping[str, Source] = field(default_factory=dict)
    remembered: str | None = None
    """The stock attribute that becomes `Start.remembered`."""
    gripped: str | None = None
    """A geom. `extra["gripped"]` is then 1 where both pads press on it."""


def body(name: str, offset: Offset = (0.0, 0.0, 0.0)) -> Thing:
    return Thing(Source("body", name), Source("body", name, "xquat"), offset)


def geom(name: str) -> Thing:
    return Thing(Source("geom", name), Source("geom", name, "xmat"))


def site(name: str, turns_with: str | None = None, offset: Offset = (0.0, 0.0, 0.0)) -> Thing:
    """`turns_with` is the body whose quaternion is observed."""
    rotation = Source("body", turns_with, "xquat") if turns_with else None
    return Thing(Source("site", name), rotation, offset)


def joint(name: str) -> Source:
    return Source("joint", name, "qpos")


PUCK = Thing(Source("body", "obj"), Source("geom", "objGeom", "xmat"))
