"""`--inputs relative`: Meta-World's 39 numbers, as a small network can use them."""

import numpy as np

from maml_analysis.envs.features import Features

GOAL = slice(36, 39)
_MIDDLE = (0.0, 0.65, 0.12)
"""Of the workspace, in metres."""


def relative_features(size: int) -> Features:
    """Places in decimetres and speeds in centimetres a step, so that all are of order 1.

    Meta-World zeroes a hidden goal and a missing second object, and then so are their features.
    Any numbers after the 39, such as a one-hot of the class, pass unchanged.
    """
    pick = np.eye(size)
    hand, grip, first, turn, second = np.split(pick[:14], [3, 4, 7, 11])
    old_hand, old_grip, old_first = np.split(pick[18:25], [3, 4])
    goal = pick[GOAL]
    return Features.join(
        [
            Features.of(hand, _MIDDLE, 10),
            Features.of(grip, 0.6, 3),
            Features.of(first, _MIDDLE, 10),
            Features.of(turn),
            Features.of(first - hand, scale=10),
            # Once more, for the last centimetres of a grasp.
            Features.of(first - hand, scale=50, limit=2),
            Features.of(hand - old_hand, scale=100),
            Features.of(grip - old_grip, scale=20),
            Features.of(first - old_first, scale=100),
            Features.of(second - first, scale=10, needs=second),
            Features.of(goal, _MIDDLE, 10, needs=goal),
            Features.of(goal - hand, scale=10, needs=goal),
            Features.of(goal - first, scale=10, needs=goal),
            Features.of(pick[GOAL.stop :]),
        ]
    )
