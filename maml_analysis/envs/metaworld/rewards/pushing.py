"""Reaching a place, and moving an object along the table."""

import numpy as np

from maml_analysis.envs.metaworld.rewards.task_class import (
    PUCK,
    Source,
    TaskClass,
    Thing,
    body,
    geom,
)
from maml_analysis.envs.metaworld.rewards.terms import (
    SOLVED,
    Scores,
    Start,
    Trajectory,
    approached,
    at_fingertips,
    both,
    caging,
    closing_in,
    grasped,
    length,
    near,
    pinched,
    progress,
)


def reach(t: Trajectory, s: Start) -> Scores:
    return 10 * progress(t.tcp, s.hand, s.target, 0.05), length(t.tcp - s.target) <= 0.05


def push(t: Trajectory, s: Start) -> Scores:
    error, reward = length(t.obj - s.target), 2 * grasped(t, caging(t, s, 0.015, 0.05, 0.005))
    reward += at_fingertips(t, 0.02) * (1 + reward + 5 * progress(t.obj, s.obj, s.target, 0.05))
    return np.where(error < 0.05, SOLVED, reward), error <= 0.05


def push_wall(t: Trajectory, s: Start) -> Scores:
    error, scale = length(t.obj - s.target), np.array([3.0, 1.0, 1.0])
    corner = np.where([True, True, False], (-0.05, 0.77, 0.0), t.obj)
    around = near(length((t.obj - corner) * scale), 0.05, length((s.obj - corner) * scale))
    way = np.where(t.obj[..., 1] > 0.75, 4 + 3 * progress(t.obj, s.obj, s.target, 0.05), 4 * around)
    reward = 2 * grasped(t, caging(t, s, 0.015, 0.05, 0.005)) + at_fingertips(t, 0.02) * (1 + way)
    return np.where(error < 0.05, SOLVED, reward), error <= 0.07


def push_back(t: Trajectory, s: Start) -> Scores:
    error, placed = length(t.obj - s.target), progress(t.obj, s.obj, s.target, 0.05)
    moved = length(s.obj - s.target) - error > 0.01
    pushing = at_fingertips(t, 0.01) & (t.opening < 0.55) & moved
    reward = both(pinched(t, s, 0.007, 0.01, 0.01), placed) + pushing * (1 + 5 * placed)
    return np.where(error < 0.05, SOLVED, reward), error <= 0.07


def _swept(t: Trajectory, s: Start, target: np.ndarray, snug: float, level: float) -> Scores:
    error, grasp = length(t.obj - target), pinched(t, s, 0.02, snug, level)
    reward = 2 * grasp + 6 * both(grasp, progress(t.obj, s.obj, target, 0.05))
    return np.where(error < 0.05, SOLVED, reward), error <= 0.05


def sweep(t: Trajectory, s: Start) -> Scores:
    return _swept(t, s, s.target, snug=0.03, level=0.005)


def sweep_into(t: Trajectory, s: Start) -> Scores:
    at_own_height = np.where([True, True, False], s.target, t.obj)
    return _swept(t, s, at_own_height, snug=0.025, level=0.01)


def soccer(t: Trajectory, s: Start) -> Scores:
    scale, line = np.array([3.0, 1.0, 1.0]), s.target[1] - 0.1
    error = length((t.obj - s.target) * scale)
    # The margin is how far the ball has come, not how far it had to go.
    placed = near(error, 0.07, length((t.obj - s.obj) * scale))
    is_wide = (t.obj[..., 1] > line) & (abs(t.obj[..., 0] - s.target[0]) > 0.1)
    placed = (placed - is_wide * 2 * (t.obj[..., 1] - line) / (1 - line)).clip(0, 1)
    reward = 3 * pinched(t, s, 0.013, 0.023, 0.005) + 6.5 * placed
    return np.where(error < 0.07, SOLVED, reward), length(t.obj - s.target) <= 0.07


def move_mug(t: Trajectory, s: Start) -> Scores:
    scale = np.array([2.0, 2.0, 1.0])
    error = length((t.obj - s.target) * scale)
    placed = near(error, 0.05, length((s.obj - s.target) * scale))
    grasp = approached(t, s, caging(t, s, 0.02, 0.05, 0.05), 0.04, effort=0.7)
    reward = both(grasp, placed) + at_fingertips(t, 0.04) * (1 + 5 * placed)
    return np.where(error < 0.05, SOLVED, reward), length(t.obj - s.target) <= 0.07


def plate_slide(t: Trajectory, s: Start) -> Scores:
    error = length(t.obj - s.target)
    at_plate = near(length(t.obj - t.tcp), 0.05, length(s.obj - s.tcp))
    reward = 8 * both(at_plate, progress(t.obj, s.obj, s.target, 0.05))
    return np.where(error < 0.05, SOLVED, reward), error <= 0.07


def plate_slide_otherwise(t: Trajectory, s: Start) -> Scores:
    error, gap = length(t.obj - s.target), length(t.obj - t.tcp)
    sliding = 2 + 7 * closing_in(error, length(s.obj - s.target), 0.05)
    reaching = 1.5 * closing_in(gap, length(s.obj - s.tcp), 0.05)
    reward = np.where((t.tcp[..., 2] <= 0.03) & (gap < 0.07), sliding, reaching)
    return np.where(error < 0.05, SOLVED, reward), error <= 0.07


_MUG = Thing(Source("body", "obj"), Source("geom", "mug", "xmat"))
_BALL = Thing(Source("body", "soccer_ball"), Source("body", "soccer_ball", "xmat"))

CLASSES = {
    "reach": TaskClass(reach, PUCK),
    "reach-wall": TaskClass(reach, PUCK),
    "push": TaskClass(push, PUCK),
    "push-wall": TaskClass(push_wall, geom("objGeom")),
    "push-back": TaskClass(push_back, geom("objGeom")),
    "sweep": TaskClass(sweep, body("obj")),
    "sweep-into": TaskClass(sweep_into, PUCK),
    "soccer": TaskClass(soccer, _BALL),
    "coffee-pull": TaskClass(move_mug, _MUG),
    "coffee-push": TaskClass(move_mug, _MUG),
    "plate-slide": TaskClass(plate_slide, geom("puck")),
    "plate-slide-side": TaskClass(plate_slide_otherwise, geom("puck")),
    "plate-slide-back": TaskClass(plate_slide_otherwise, geom("puck")),
    "plate-slide-back-side": TaskClass(plate_slide_otherwise, geom("puck")),
}
