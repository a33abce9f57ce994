"""Things on a hinge or a rail: doors, locks, drawers, windows, faucets, a dial and a lever."""

from collections.abc import Callable, Mapping

import numpy as np

from maml_analysis.envs.metaworld.rewards.task_class import (
    Source,
    TaskClass,
    Thing,
    body,
    geom,
    joint,
    site,
)
from maml_analysis.envs.metaworld.rewards.terms import (
    SOLVED,
    Number,
    Scores,
    Start,
    Trajectory,
    above,
    both,
    closing_in,
    funnel,
    length,
    near,
    near_gaussian,
    progress,
)


def door_open(t: Trajectory, s: Start) -> Scores:
    offset = t.hand - t.obj + (0.05, 0.0, 0.0)
    floor = funnel(offset, 0.12, 0.04, 0.4)
    ready = both(
        above(t.hand, floor, floor / 2), near(length(offset - (0.05, 0.03, -0.01)), 0.06, 0.5)
    )
    angle = -t.extra["hinge"][..., 0]
    opened = 0.2 * (angle > np.pi / 90) + 0.8 * near(2 * np.pi / 3 - angle, 0.5, np.pi / 3)
    reward = 2 * both(ready, (t.grip.clip(-1, 1) + 1) / 2) + 8 * opened
    success = abs(t.obj[..., 0] - s.target[0]) <= 0.08
    return np.where(success, SOLVED, reward), success


def door_close(t: Trajectory, s: Start) -> Scores:
    error = length(t.obj - s.target)
    shut = near_gaussian(error, 0.05, length(s.obj - s.target))
    followed = near_gaussian(length(t.tcp - s.target), 0.0125, length(s.hand - t.obj) + 0.1)
    return np.where(error < 0.05, SOLVED, 3 * followed + 6 * shut), error <= 0.08


def door_lock(t: Trajectory, s: Start) -> Scores:
    error, gap = abs(s.target[2] - t.obj[..., 2]), length((t.obj - t.extra["left_pad"]) * _AT_LOCK)
    # The stock code's "initial" pad position is a live view, so the gap is its own margin.
    return 2 * both(t.opening, near(gap, 0.01, gap)) + 8 * near(error, 0.005, 0.1), error <= 0.02


def door_unlock(t: Trajectory, s: Start) -> Scores:
    error = abs(s.target[0] - t.obj[..., 0])
    first = length((s.tcp + _SHOULDER - t.extra["lock"]) * _AT_LOCK)  # A live view as well.
    ready = near(length((t.hand + _SHOULDER - t.obj) * _AT_LOCK), 0.02, first)
    return 2 * ready + 8 * near(error, 0.005, 0.1), error <= 0.02


def drawer_open(t: Trajectory, s: Start) -> Scores:
    error, scale = length(t.obj - s.target), np.array([3.0, 3.0, 1.0])
    first = length((s.target - s.tcp + (0.0, 0.2, 0.0)) * scale)
    at_handle = near(length((t.obj - t.hand) * scale), 0.01, first)
    return 5 * (at_handle + near(error, 0.02, 0.2)), error <= 0.03


def drawer_close(t: Trajectory, s: Start) -> Scores:
    error = length(t.obj - s.target)
    shut = closing_in(error, length(s.obj - s.target), 0.05)
    at_handle = closing_in(length(t.obj - t.tcp), length(s.obj - s.tcp), 0.005, near_gaussian)
    reward = 10 * both(both(at_handle, t.grip.clip(0, 1)), shut)
    return np.where(error <= 0.065, SOLVED, reward), error <= 0.065


def _window(t: Trajectory, s: Start, first: np.ndarray, tail: Callable[..., Number]) -> Scores:
    error = abs(t.obj[..., 0] - s.target[0])
    at_handle = closing_in(length(t.obj - t.tcp), length(s.remembered - s.tcp), 0.02, tail)
    return 10 * both(at_handle, closing_in(error, abs(first[0] - s.target[0]), 0.05)), error <= 0.05


def window_open(t: Trajectory, s: Start) -> Scores:
    return _window(t, s, s.obj, near)


def window_close(t: Trajectory, s: Start) -> Scores:
    return _window(t, s, s.remembered, near_gaussian)


def faucet_close(t: Trajectory, s: Start) -> Scores:
    error = length(t.obj - s.target)
    at_handle = closing_in(length(t.obj - t.tcp), length(s.obj - s.tcp), 0.01, near_gaussian)
    reward = 4 * at_handle + 6 * closing_in(error, length(s.obj - s.target), 0.07)
    return np.where(error <= 0.07, SOLVED, reward), error <= 0.07


def faucet_open(t: Trajectory, s: Start) -> Scores:
    return faucet_close(t._replace(obj=t.obj + np.array([-0.04, 0.0, 0.03])), s)


def dial_turn(t: Trajectory, s: Start) -> Scores:
    error, gap = length(t.obj - s.target), length(t.obj - t.tcp + (0.05, 0.02, 0.09))
    there = closing_in(gap, length(s.remembered - s.tcp), 0.005, near_gaussian)
    turned = closing_in(error, length(s.remembered - s.target), 0.07)
    return 10 * both(both(there, t.grip.clip(0, 1)), turned), error <= 0.07


def _on_dials_rim(extra: Mapping[str, np.ndarray]) -> np.ndarray:
    angle = extra["hinge"]
    return 0.05 * np.concatenate([np.sin(angle), -np.cos(angle), 0 * angle], axis=-1)


def lever_pull(t: Trajectory, s: Start) -> Scores:
    scale = np.array([4.0, 1.0, 4.0])
    first = length((s.tcp + _SHOULDER - s.remembered) * scale)
    under = near(length((t.hand + _SHOULDER - t.obj) * scale), 0.02, first)
    reward = 10 * both(under, progress(t.obj, s.remembered, s.target, 0.04))
    return reward, abs(t.extra["hinge"][..., 0] + np.pi / 2) <= np.pi / 24


_SHOULDER, _AT_LOCK = np.array([0.0, 0.055, 0.07]), np.array([0.25, 1.0, 0.5])
_WINDOW = "window_handle_pos_init"

CLASSES = {
    "door-open": TaskClass(door_open, geom("handle"), extra={"hinge": joint("doorjoint")}),
    "door-close": TaskClass(door_close, geom("handle")),
    "door-lock": TaskClass(door_lock, site("lockStartLock", "door_link")),
    "door-unlock": TaskClass(
        door_unlock,
        site("lockStartUnlock", "door_link"),
        extra={"lock": Source("body", "lock_link")},
    ),
    "drawer-open": TaskClass(drawer_open, body("drawer_link", (0.0, -0.16, 0.0))),
    "drawer-close": TaskClass(
        drawer_close, Thing(Source("body", "drawer_link"), None, (0.0, -0.16, 0.05))
    ),
    "window-open": TaskClass(window_open, site("handleOpenStart"), remembered=_WINDOW),
    "window-close": TaskClass(window_close, site("handleCloseStart"), remembered=_WINDOW),
    "faucet-open": TaskClass(faucet_open, site("handleStartOpen", "faucetBase", (0.0, 0.0, -0.01))),
    "faucet-close": TaskClass(
        faucet_close, site("handleStartClose", "faucetBase", (0.0, 0.0, -0.01))
    ),
    "dial-turn": TaskClass(
        dial_turn,
        body("dial")._replace(offset=_on_dials_rim),
        extra={"hinge": joint("knob_Joint_1")},
        remembered="dial_push_position",
    ),
    "lever-pull": TaskClass(
        lever_pull,
        Thing(Source("site", "leverStart"), Source("geom", "objGeom", "xmat")),
        extra={"hinge": joint("LeverAxis")},
        remembered="_lever_pos_init",
    ),
}
