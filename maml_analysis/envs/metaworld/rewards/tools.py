"""Using a wrench, a hammer or a stick."""

import numpy as np

from maml_analysis.envs.metaworld.rewards.task_class import (
    Source,
    TaskClass,
    Thing,
    body,
    joint,
    site,
)
from maml_analysis.envs.metaworld.rewards.terms import (
    SOLVED,
    Number,
    Scores,
    Start,
    Trajectory,
    approached,
    both,
    caging,
    closing_in,
    funnel,
    grasped,
    held_up,
    length,
    near,
    progress,
    upright,
)


def _by_handle(t: Trajectory, half_length: float) -> Trajectory:
    """The object is wherever along its handle the hand is."""
    is_along = (abs(t.obj - t.hand) < half_length) & (True, False, False)
    return t._replace(obj=np.where(is_along, t.hand, t.obj))


def _wielded(t: Trajectory, grasp: Number, placed: Number, ideal: tuple[float, ...]) -> Number:
    return (2 * grasp + 6 * placed) * upright(t, ideal, 0.4)


def _raised_to(point: np.ndarray, target: np.ndarray) -> Number:
    return 0.1 * (point[..., 2] > 0.02) + 0.9 * near(length(target - point), 0.02, 0.2)


def assembly(t: Trajectory, s: Start) -> Scores:
    nut, held = t.extra["nut"], _by_handle(t, 0.01)
    across = length((s.target - nut)[..., :2])
    success = (across < 0.02) & (s.target[2] > nut[..., 2])
    drop = funnel(s.target - nut, 0.01, 0.02, 0.2) - nut[..., 2]
    lifted = (nut[..., 2] > 0.02) | (across < 0.01)
    placed = 0.1 * lifted + 0.9 * near(np.hypot(across, 3 * drop), 0.02, 0.4)
    grasp = approached(held, s, caging(held, s, 0.015, 0.02, 0.01), 0.01)
    return np.where(success, SOLVED, _wielded(t, grasp, placed, _WRENCH_UPRIGHT)), success


def disassemble(t: Trajectory, s: Start) -> Scores:
    grasp = grasped(t, caging(_by_handle(t, 0.01), s, 0.015, 0.02, 0.01))
    placed = _raised_to(t.extra["nut"], s.target + np.array([0.0, 0.0, 0.1]))
    success = t.obj[..., 2] > s.target[2]
    return np.where(success, SOLVED, _wielded(t, grasp, placed, _WRENCH_UPRIGHT)), success


def hammer(t: Trajectory, s: Start) -> Scores:
    grasp = grasped(t, caging(_by_handle(t, 0.07), s, 0.015, 0.02, 0.01))
    placed = _raised_to(t.obj + np.array([0.16, 0.06, 0.0]), s.target)
    reward, success = _wielded(t, grasp, placed, (1, 0, 0, 0)), t.extra["nail"][..., 0] > 0.09
    return np.where(success & (reward > 5), SOLVED, reward), success


def stick_push(t: Trajectory, s: Start) -> Scores:
    stick, first = t._replace(obj=t.obj + np.array([0.015, 0, 0])), s._replace(obj=s.remembered)
    error = length(t.second - s.target)
    pushing = 2 + 5 * closing_in(length(stick.obj - s.target), length(first.obj - s.target), 0.12)
    pushing += 3 * closing_in(error, length(s.obj - s.target), 0.12)
    grasp = grasped(t, caging(stick, first, 0.04, 0.05, 0.01))
    reward = np.where(held_up(stick, first, 0.02), np.where(error <= 0.12, SOLVED, pushing), grasp)
    return reward, (error <= 0.12) & (t.extra["gripped"] > 0) & held_up(t, first, np.inf)


def stick_pull(t: Trajectory, s: Start) -> Scores:
    first, beside, scale = s.remembered, np.array([0.05, 0.0, 0.0]), np.array([1.0, 1.0, 2.0])
    at_jug = near(
        length((t.obj - t.second - beside) * scale), 0.05, length((first - s.obj - beside) * scale)
    )
    x, y, z = np.moveaxis(t.extra["end"] - t.second, -1, 0)
    inserted = (x >= 0) & (abs(y) <= 0.04) & (abs(z) <= 0.06)
    success = inserted & (length(t.second - s.target) <= 0.12)
    pulled = 2 * progress(t.obj, first, s.target, 0.05)
    pulled += progress(t.second + beside, s.obj, s.target, 0.05)
    holding = np.where(success, SOLVED, 1 + at_jug + np.where(inserted, 5 + pulled, 5 * at_jug))
    reaching = both(grasped(t, caging(t, s, 0.014, 0.05, 0.01)), at_jug)
    return np.where(held_up(t, s._replace(obj=first), 0.02), holding, reaching), success


_WRENCH, _WRENCH_UPRIGHT = site("RoundNut-8", "RoundNut"), (0.707, 0, 0, 0.707)
_NUT = {"nut": Source("site", "RoundNut")}
_STICK = Thing(Source("body", "stick"), Source("body", "stick", "xmat"))

CLASSES = {
    "assembly": TaskClass(assembly, _WRENCH, extra=_NUT),
    "disassemble": TaskClass(disassemble, _WRENCH, extra=_NUT),
    "hammer": TaskClass(
        hammer, body("hammer"), body("nail_link"), {"nail": joint("NailSlideJoint")}
    ),
    "stick-push": TaskClass(
        stick_push,
        _STICK,
        site("insertion", offset=(0.0, 0.09, 0.0)),
        remembered="stick_init_pos",
        gripped="objGeom",
    ),
    "stick-pull": TaskClass(
        stick_pull,
        _STICK,
        site("insertion"),
        {"end": Source("site", "stick_end")},
        "stick_init_pos",
    ),
}
