"""Pressing a button, and pressing or pulling a handle."""

import numpy as np

from maml_analysis.envs.metaworld.rewards.task_class import TaskClass, body, site
from maml_analysis.envs.metaworld.rewards.terms import (
    SOLVED,
    Number,
    Scores,
    Start,
    Trajectory,
    at_fingertips,
    both,
    caging,
    closing_in,
    grasped,
    held_up,
    length,
    near,
    progress,
)


def _button(
    t: Trajectory, s: Start, axis: int, radius: float, travel: Number
) -> tuple[Number, ...]:
    """The fingertips' distance and their nearness, then the button's distance and its nearness."""
    gap, error = length(t.obj - t.tcp), abs(s.target[axis] - t.obj[..., axis])
    return gap, near(gap, radius, length(t.obj - s.tcp)), error, near(error, 0.005, travel)


def button_press_topdown(t: Trajectory, s: Start) -> Scores:
    gap, there, error, pressed = _button(t, s, 2, 0.01, s.remembered)
    return 5 * both(1 - t.opening, there) + 5 * (gap <= 0.03) * pressed, error <= 0.024


def button_press_topdown_wall(t: Trajectory, s: Start) -> Scores:
    gap, there, error, pressed = _button(t, s, 2, 0.01, s.remembered)
    return 5 * both(t.opening, there) + 5 * (gap <= 0.03) * pressed, error <= 0.024


def button_press(t: Trajectory, s: Start) -> Scores:
    gap, there, error, pressed = _button(t, s, 1, 0.05, s.remembered)
    return 2 * both(t.opening, there) + 8 * (gap <= 0.05) * pressed, error <= 0.02


def button_press_wall(t: Trajectory, s: Start) -> Scores:
    gap, there, error, pressed = _button(t, s, 1, 0.01, s.remembered)
    reaching, pressing = 2 * both((1 - t.opening) / 2, there), 4 + 2 * t.opening + 4 * pressed**2
    return np.where(gap > 0.07, reaching, pressing), error <= 0.03


def handle_press(t: Trajectory, s: Start) -> Scores:
    error = abs(t.obj[..., 2] - s.target[2])
    pressed = closing_in(error, abs(s.remembered[2] - s.target[2]), 0.02)
    there = closing_in(length(t.obj - t.tcp), length(s.remembered - s.tcp), 0.02)
    return np.where(error <= 0.02, SOLVED, 10 * both(there, pressed)), error <= 0.02


def handle_pull(t: Trajectory, s: Start) -> Scores:
    error = abs(t.obj[..., 2] - s.target[2])
    pulled = near(error, 0.05, abs(s.obj[2] - s.target[2]))
    # The stock code compares the handle's y with its first z.
    held = at_fingertips(t, 0.035) & (t.obj[..., 1] - 0.01 > s.obj[2])
    reward = both(grasped(t, caging(t, s, 0.022, 0.05, 0.01)), pulled) + held * (1 + 5 * pulled)
    return np.where(error < 0.05, SOLVED, reward), error <= 0.05


def handle_pull_side(t: Trajectory, s: Start) -> Scores:
    error, pulled = length(t.obj - s.target), progress(t.obj, s.obj, s.target, 0.05)
    grasp = grasped(t, caging(t, s, 0.032, 0.06, 0.01))
    reward = both(grasp, pulled) + held_up(t, s, 0.035) * (1 + 5 * pulled)
    return np.where(error < 0.05, SOLVED, reward), error <= 0.08


_ON_TOP, _IN_FRONT = body("button", (0.0, 0.0, 0.193)), body("button", (0.0, -0.193, 0.0))
_TRAVEL = "_obj_to_target_init"

CLASSES = {
    "button-press-topdown": TaskClass(button_press_topdown, _ON_TOP, remembered=_TRAVEL),
    "button-press-topdown-wall": TaskClass(button_press_topdown_wall, _ON_TOP, remembered=_TRAVEL),
    "button-press": TaskClass(button_press, _IN_FRONT, remembered=_TRAVEL),
    "button-press-wall": TaskClass(button_press_wall, _IN_FRONT, remembered=_TRAVEL),
    "coffee-button": TaskClass(button_press, site("buttonStart"), remembered="max_dist"),
    "handle-press": TaskClass(handle_press, site("handleStart"), remembered="_handle_init_pos"),
    "handle-press-side": TaskClass(
        handle_press, site("handleStart"), remembered="_handle_init_pos"
    ),
    "handle-pull": TaskClass(handle_pull, site("handleRight")),
    "handle-pull-side": TaskClass(handle_pull_side, site("handleCenter")),
}
