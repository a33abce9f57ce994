"""Picking an object up, and putting it somewhere."""

import numpy as np

from maml_analysis.envs.metaworld.rewards.task_class import (
    PUCK,
    Source,
    TaskClass,
    Thing,
    body,
    geom,
    site,
)
from maml_analysis.envs.metaworld.rewards.terms import (
    SOLVED,
    Number,
    Scores,
    Start,
    Trajectory,
    above,
    at_fingertips,
    both,
    caging,
    funnel,
    grasped,
    held_up,
    length,
    lined_up,
    near,
    outside_box,
    pads_astride,
    progress,
    squeezed,
    upright,
)


def pick_place(t: Trajectory, s: Start) -> Scores:
    error, placed = length(t.obj - s.target), progress(t.obj, s.obj, s.target, 0.05)
    grasp = grasped(t, both(pads_astride(t, 0.015, 0.05), lined_up(t, s, 0.005)))
    reward = both(grasp, placed) + held_up(t, s, 0.02) * (1 + 5 * placed)
    return np.where(error < 0.05, SOLVED, reward), error <= 0.07


def pick_place_wall(t: Trajectory, s: Start) -> Scores:
    error, scale = length(t.obj - s.target), np.array([1.0, 1.0, 3.0])
    top = np.array([s.target[0], 0.77, 0.25])
    over = near(length((t.obj - top) * scale), 0.05, length((s.obj - top) * scale))
    way = np.where(t.obj[..., 1] > 0.75, 4 + 3 * progress(t.obj, s.obj, s.target, 0.05), 4 * over)
    grasp = squeezed(t, caging(t, s, 0.015, 0.05, 0.005))
    reward = both(grasp, over) + held_up(t, s, 0.02, lift=0.015) * (1 + way)
    return np.where(error < 0.05, SOLVED, reward), error <= 0.07


def _carried(t: Trajectory, s: Start, caged: Number, placed: Number, reach: float) -> Number:
    """Holding the object up counts as a full grasp, and unlocks most of the reward."""
    held = held_up(t, s, reach)
    return both(np.where(held, 1.0, grasped(t, caged)), placed) + held * (1 + 5 * placed)


def basketball(t: Trajectory, s: Start) -> Scores:
    hoop, scale = np.append(s.target[:2], 0.3), np.array([1.0, 1.0, 2.0])
    error = length((t.obj - hoop) * scale)
    placed = near(error, 0.08, length((s.obj - hoop) * scale))
    caged = caging(t, s, 0.025, 0.06, 0.005)
    return np.where(error < 0.08, SOLVED, _carried(t, s, caged, placed, 0.035)), error <= 0.08


def peg_insert_side(t: Trajectory, s: Start) -> Scores:
    head, scale = t.extra["head"], np.array([1.0, 2.0, 2.0])
    error = length((head - s.target) * scale)
    clear = both(*(outside_box(head, t.extra[f"zero{n}"], t.extra[f"one{n}"]) for n in (1, 2)))
    placed = both(near(error, 0.07, length((s.remembered - s.target) * scale)), clear)
    caged = caging(t, s, 0.0075, 0.03, 0.005)
    return np.where(error <= 0.07, SOLVED, _carried(t, s, caged, placed, 0.08)), error <= 0.07


def shelf_place(t: Trajectory, s: Start) -> Scores:
    error, placed = length(t.obj - s.target), progress(t.obj, s.obj, s.target, 0.05)
    grasp = squeezed(t, caging(t, s, 0.02, 0.05, 0.01))
    x, y, _ = np.moveaxis(t.obj - s.target, -1, 0)
    height = t.obj[..., 2]
    too_low = (height > 0) & (height < 0.24) & (abs(x) < 0.15)
    in_front = too_low & (y > -0.15) & (y < 0)
    blocked = np.where(in_front, both((y + 0.15) / 0.15, (0.24 - height) / 0.24), 0.0)
    clear = np.where(too_low & (y > 0), 0.0, (placed - blocked).clip(0, 1))
    reward = both(grasp, placed) + held_up(t, s, 0.025) * (1 + 5 * clear)
    return np.where(error < 0.05, SOLVED, reward), error <= 0.07


def peg_unplug_side(t: Trajectory, s: Start) -> Scores:
    error, grasp = length(t.obj - s.target), grasped(t, caging(t, s, 0.025, 0.05, 0.005), 0.8)
    pulling = at_fingertips(t, 0.035) & (t.opening > 0.5) & (t.obj[..., 0] - s.obj[0] > 0.015)
    reward = 2 * grasp + pulling * (1 + 5 * progress(t.obj, s.obj, s.target, 0.05))
    return np.where(error <= 0.05, SOLVED, reward), error <= 0.07


def hand_insert(t: Trajectory, s: Start) -> Scores:
    error, placed = length(t.obj - s.target), progress(t.obj, s.obj, s.target, 0.05)
    grasp = grasped(t, caging(t, s, 0.015, 0.05, 0.005))
    reward = both(grasp, placed) + at_fingertips(t, 0.02) * (1 + 7 * placed)
    return np.where(error < 0.05, SOLVED, reward), error <= 0.05


def bin_picking(t: Trajectory, s: Start) -> Scores:
    error = length(t.obj - s.target)
    placed = near(error, 0.05, error[:, :1])  # The stock margin is noted at the first step.
    floor = np.minimum(*(funnel(t.hand - centre, 0.03, 0.02, 0.2) for centre in (s.obj, s.target)))
    held = (length(t.obj - t.hand) < 0.04) & (t.opening >= 0.43) & (t.obj[..., 2] - 0.02 > s.obj[2])
    reward = both(grasped(t, caging(t, s, 0.015, 0.05, 0.01), 0.7), placed)
    reward += held * (1 + 5 * both(above(t.hand, floor, 0.05), placed))
    return np.where(error < 0.05, SOLVED, reward), error <= 0.05


def pick_out_of_hole(t: Trajectory, s: Start) -> Scores:
    error, placed = length(t.obj - s.target), progress(t.obj, s.obj, s.target, 0.02)
    clear = above(t.tcp, funnel(t.tcp - s.obj, 0.03, 0.015, 0.15), 0.02)
    held = held_up(t, s, 0.04, lift=0.02) & (t.opening >= 0.33)
    reward = both(grasped(t, caging(t, s, 0.015, 0.02, 0.03), 0.1), placed)
    reward += held * (1 + 5 * both(placed, clear))
    return np.where(error < 0.05, SOLVED, reward), error <= 0.07


def box_close(t: Trajectory, s: Start) -> Scores:
    lid = t.obj + np.array([0.0, 0.0, 0.02])
    floor = funnel(t.hand - lid, 0.02, 0.04, 0.4)
    ready = both(above(t.hand, floor, floor / 2), near(length(t.hand - lid), 0.02, 0.5))
    placed = near(length((s.target - lid) * (1.0, 1.0, 3.0)), 0.05, 0.25)
    reward = 2 * both((t.grip.clip(-1, 1) + 1) / 2, ready)
    reward += 8 * (0.2 * (lid[..., 2] > 0.04) + 0.8 * placed)
    success = length(t.obj - s.target) < 0.08
    return np.where(success, SOLVED, reward) * upright(t, (0.707, 0, 0, 0.707), 0.2), success


_PEG_SITES = {
    "head": "pegHead",
    **{f"zero{n}": f"bottom_right_corner_collision_box_{n}" for n in (1, 2)},
    **{f"one{n}": f"top_left_corner_collision_box_{n}" for n in (1, 2)},
}

CLASSES = {
    "pick-place": TaskClass(pick_place, PUCK),
    "pick-place-wall": TaskClass(pick_place_wall, geom("objGeom")),
    "basketball": TaskClass(basketball, body("bsktball")),
    "shelf-place": TaskClass(shelf_place, PUCK),
    "peg-insert-side": TaskClass(
        peg_insert_side,
        Thing(Source("site", "pegGrasp"), Source("site", "pegGrasp", "xmat")),
        extra={key: Source("site", name) for key, name in _PEG_SITES.items()},
        remembered="peg_head_pos_init",
    ),
    "peg-unplug-side": TaskClass(peg_unplug_side, site("pegEnd", "plug1")),
    "hand-insert": TaskClass(hand_insert, body("obj")),
    "bin-picking": TaskClass(bin_picking, body("obj")),
    "pick-out-of-hole": TaskClass(pick_out_of_hole, body("obj")),
    "box-close": TaskClass(box_close, body("top_link")),
}
