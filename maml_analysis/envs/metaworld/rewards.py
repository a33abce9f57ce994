"""The v2 reward and success of each ML10 class, over whole trajectories [episode, time]."""

import numpy as np

from maml_analysis.envs.metaworld.terms import (
    Number,
    Start,
    Trajectory,
    both,
    grasped,
    held_up,
    length,
    lined_up,
    near,
    near_gaussian,
    outside_box,
    pads_astride,
    pads_beside,
    progress,
    squeezed,
)

Scores = tuple[np.ndarray, np.ndarray]
_SOLVED = 10.0


def reach(t: Trajectory, s: Start) -> Scores:
    return 10 * progress(t.tcp, s.hand, s.target, 0.05), length(t.tcp - s.target) <= 0.05


def push(t: Trajectory, s: Start) -> Scores:
    error = length(t.obj - s.target)
    reward = 2 * grasped(t, both(pads_beside(t, s, 0.015, 0.05), lined_up(t, s, 0.005)))
    touching = (length(t.obj - t.tcp) < 0.02) & (t.opening > 0)
    reward += touching * (1 + reward + 5 * progress(t.obj, s.obj, s.target, 0.05))
    return np.where(error < 0.05, _SOLVED, reward), error <= 0.05


def pick_place(t: Trajectory, s: Start) -> Scores:
    error, placed = length(t.obj - s.target), progress(t.obj, s.obj, s.target, 0.05)
    grasp = grasped(t, both(pads_astride(t, 0.015, 0.05), lined_up(t, s, 0.005)))
    reward = both(grasp, placed) + held_up(t, s, 0.02) * (1 + 5 * placed)
    return np.where(error < 0.05, _SOLVED, reward), error <= 0.07


def _carried(t: Trajectory, s: Start, caged: Number, placed: Number, reach: float) -> Number:
    """Holding the object up counts as a full grasp, and unlocks most of the reward."""
    held = held_up(t, s, reach)
    return both(np.where(held, 1.0, grasped(t, caged)), placed) + held * (1 + 5 * placed)


def basketball(t: Trajectory, s: Start) -> Scores:
    hoop, scale = np.append(s.target[:2], 0.3), np.array([1.0, 1.0, 2.0])
    error = length((t.obj - hoop) * scale)
    placed = near(error, 0.08, length((s.obj - hoop) * scale))
    caged = both(pads_beside(t, s, 0.025, 0.06), lined_up(t, s, 0.005))
    return np.where(error < 0.08, _SOLVED, _carried(t, s, caged, placed, 0.035)), error <= 0.08


def peg_insert_side(t: Trajectory, s: Start) -> Scores:
    head, scale = t.extra["head"], np.array([1.0, 2.0, 2.0])
    error = length((head - s.target) * scale)
    clear = both(*(outside_box(head, t.extra[f"zero{n}"], t.extra[f"one{n}"]) for n in (1, 2)))
    placed = both(near(error, 0.07, length((s.remembered - s.target) * scale)), clear)
    caged = both(pads_beside(t, s, 0.0075, 0.03), lined_up(t, s, 0.005))
    return np.where(error <= 0.07, _SOLVED, _carried(t, s, caged, placed, 0.08)), error <= 0.07


def shelf_place(t: Trajectory, s: Start) -> Scores:
    error, placed = length(t.obj - s.target), progress(t.obj, s.obj, s.target, 0.05)
    grasp = squeezed(t, both(pads_beside(t, s, 0.02, 0.05), lined_up(t, s, 0.01)))
    x, y, _ = np.moveaxis(t.obj - s.target, -1, 0)
    height = t.obj[..., 2]
    too_low = (height > 0) & (height < 0.24) & (abs(x) < 0.15)
    in_front = too_low & (y > -0.15) & (y < 0)
    blocked = np.where(in_front, both((y + 0.15) / 0.15, (0.24 - height) / 0.24), 0.0)
    clear = np.where(too_low & (y > 0), 0.0, (placed - blocked).clip(0, 1))
    reward = both(grasp, placed) + held_up(t, s, 0.025) * (1 + 5 * clear)
    return np.where(error < 0.05, _SOLVED, reward), error <= 0.07


def _swept(t: Trajectory, s: Start, target: np.ndarray, snug: float, level: float) -> Scores:
    error = length(t.obj - target)
    caged = both(pads_astride(t, 0.02, 0.05), lined_up(t, s, level))
    grasp = (caged + np.where(caged > 0.95, pads_astride(t, 0.02, snug), 0.0)) / 2
    reward = 2 * grasp + 6 * both(grasp, progress(t.obj, s.obj, target, 0.05))
    return np.where(error < 0.05, _SOLVED, reward), error <= 0.05


def sweep(t: Trajectory, s: Start) -> Scores:
    return _swept(t, s, s.target, snug=0.03, level=0.005)


def sweep_into(t: Trajectory, s: Start) -> Scores:
    at_own_height = np.where([True, True, False], s.target, t.obj)
    return _swept(t, s, at_own_height, snug=0.025, level=0.01)


def door_open(t: Trajectory, s: Start) -> Scores:
    offset = t.hand - t.obj + (0.05, 0.0, 0.0)
    beyond = length(offset[..., :2]) - 0.12
    # A funnel around the handle, which the hand should stay above.
    floor = np.where(beyond > 0, 0.04 * np.log(np.where(beyond > 0, beyond, 1.0)) + 0.4, 0.0)
    above = near(np.maximum(floor - t.hand[..., 2], 0.0), 0.01, floor / 2)
    ready = both(above, near(length(offset - (0.05, 0.03, -0.01)), 0.06, 0.5))
    angle = -t.extra["hinge"][..., 0]
    opened = 0.2 * (angle > np.pi / 90) + 0.8 * near(2 * np.pi / 3 - angle, 0.5, np.pi / 3)
    reward = 2 * both(ready, (t.grip.clip(-1, 1) + 1) / 2) + 8 * opened
    success = abs(t.obj[..., 0] - s.target[0]) <= 0.08
    return np.where(success, _SOLVED, reward), success


def door_close(t: Trajectory, s: Start) -> Scores:
    error = length(t.obj - s.target)
    shut = near_gaussian(error, 0.05, length(s.obj - s.target))
    followed = near_gaussian(length(t.tcp - s.target), 0.0125, length(s.hand - t.obj) + 0.1)
    return np.where(error < 0.05, _SOLVED, 3 * followed + 6 * shut), error <= 0.08


def drawer_open(t: Trajectory, s: Start) -> Scores:
    error, scale = length(t.obj - s.target), np.array([3.0, 3.0, 1.0])
    first = length((s.target - s.tcp + (0.0, 0.2, 0.0)) * scale)
    at_handle = near(length((t.obj - t.hand) * scale), 0.01, first)
    return 5 * (at_handle + near(error, 0.02, 0.2)), error <= 0.03


def drawer_close(t: Trajectory, s: Start) -> Scores:
    error = length(t.obj - s.target)
    shut = near(error, 0.05, abs(length(s.obj - s.target) - 0.05))
    at_handle = near_gaussian(length(t.obj - t.tcp), 0.005, abs(length(s.obj - s.tcp) - 0.005))
    reward = 10 * both(both(at_handle, t.grip.clip(0, 1)), shut)
    return np.where(error <= 0.065, _SOLVED, reward), error <= 0.065


def button_press_topdown(t: Trajectory, s: Start) -> Scores:
    gap, error = length(t.obj - t.tcp), abs(s.target[2] - t.obj[..., 2])
    ready = both(1 - t.opening, near(gap, 0.01, length(t.obj - s.tcp)))
    return 5 * ready + 5 * (gap <= 0.03) * near(error, 0.005, s.remembered), error <= 0.024


def window_open(t: Trajectory, s: Start) -> Scores:
    error = abs(t.obj[..., 0] - s.target[0])
    slid = near(error, 0.05, abs(abs(s.obj[0] - s.target[0]) - 0.05))
    at_handle = near(length(t.obj - t.tcp), 0.02, abs(length(s.remembered - s.tcp) - 0.02))
    return 10 * both(at_handle, slid), error <= 0.05


def lever_pull(t: Trajectory, s: Start) -> Scores:
    shoulder, scale = np.array([0.0, 0.055, 0.07]), np.array([4.0, 1.0, 4.0])
    first = length((s.tcp + shoulder - s.remembered) * scale)
    under = near(length((t.hand + shoulder - t.obj) * scale), 0.02, first)
    reward = 10 * both(under, progress(t.obj, s.remembered, s.target, 0.04))
    return reward, abs(t.extra["hinge"][..., 0] + np.pi / 2) <= np.pi / 24
