"""The classes with a fast path: where each one's object is, and what else its reward reads."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from maml_analysis.envs.metaworld import rewards
from maml_analysis.envs.metaworld.terms import Start, Trajectory


class Source(NamedTuple):
    """`data.<kind>(name).<quantity>` in MuJoCo."""

    kind: str
    name: str
    quantity: str = "xpos"


@dataclass(frozen=True)
class TaskClass:
    score: Callable[[Trajectory, Start], rewards.Scores]
    position: Source
    rotation: Source | None = None
    offset: tuple[float, float, float] = (0.0, 0.0, 0.0)
    extra: Mapping[str, Source] = field(default_factory=dict)
    remembered: str | None = None
    """The stock attribute that becomes `Start.remembered`."""


def _body(name: str) -> tuple[Source, Source]:
    return Source("body", name), Source("body", name, "xquat")


_PUCK = Source("body", "obj"), Source("geom", "objGeom", "xmat")
_HANDLE = Source("geom", "handle"), Source("geom", "handle", "xmat")
_PEG_SITES = {
    "head": "pegHead",
    **{f"zero{n}": f"bottom_right_corner_collision_box_{n}" for n in (1, 2)},
    **{f"one{n}": f"top_left_corner_collision_box_{n}" for n in (1, 2)},
}

CLASSES = {
    "reach-v3": TaskClass(rewards.reach, *_PUCK),
    "push-v3": TaskClass(rewards.push, *_PUCK),
    "pick-place-v3": TaskClass(rewards.pick_place, *_PUCK),
    "shelf-place-v3": TaskClass(rewards.shelf_place, *_PUCK),
    "sweep-into-v3": TaskClass(rewards.sweep_into, *_PUCK),
    "sweep-v3": TaskClass(rewards.sweep, *_body("obj")),
    "basketball-v3": TaskClass(rewards.basketball, *_body("bsktball")),
    "door-close-v3": TaskClass(rewards.door_close, *_HANDLE),
    "door-open-v3": TaskClass(
        rewards.door_open, *_HANDLE, extra={"hinge": Source("joint", "doorjoint", "qpos")}
    ),
    "drawer-open-v3": TaskClass(rewards.drawer_open, *_body("drawer_link"), (0.0, -0.16, 0.0)),
    "drawer-close-v3": TaskClass(
        rewards.drawer_close, Source("body", "drawer_link"), offset=(0.0, -0.16, 0.05)
    ),
    "button-press-topdown-v3": TaskClass(
        rewards.button_press_topdown,
        *_body("button"),
        offset=(0.0, 0.0, 0.193),
        remembered="_obj_to_target_init",
    ),
    "window-open-v3": TaskClass(
        rewards.window_open, Source("site", "handleOpenStart"), remembered="window_handle_pos_init"
    ),
    "peg-insert-side-v3": TaskClass(
        rewards.peg_insert_side,
        Source("site", "pegGrasp"),
        Source("site", "pegGrasp", "xmat"),
        extra={key: Source("site", name) for key, name in _PEG_SITES.items()},
        remembered="peg_head_pos_init",
    ),
    "lever-pull-v3": TaskClass(
        rewards.lever_pull,
        Source("site", "leverStart"),
        Source("geom", "objGeom", "xmat"),
        extra={"hinge": Source("joint", "LeverAxis", "qpos")},
        remembered="_lever_pos_init",
    ),
}
