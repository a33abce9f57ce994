"""Reading many Meta-World simulations at once, and building their observations."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import mujoco
import numpy as np

from maml_analysis.envs.metaworld.classes import Source, TaskClass

_ARM = {
    "hand": Source("body", "hand"),
    "right_claw": Source("body", "rightclaw"),
    "left_claw": Source("body", "leftclaw"),
    "right_pad": Source("body", "rightpad"),
    "left_pad": Source("body", "leftpad"),
    "right_tip": Source("site", "rightEndEffector"),
    "left_tip": Source("site", "leftEndEffector"),
}


class Sensors:
    def __init__(self, task_class: TaskClass, worlds: Sequence[mujoco.MjData]) -> None:
        self._class = task_class
        sources = _ARM | {"position": task_class.position} | dict(task_class.extra)
        if task_class.rotation:
            sources["rotation"] = task_class.rotation
        # Views into each world: concatenating them reads all worlds in one call.
        self._views = [
            getattr(getattr(world, kind)(name), quantity)
            for world in worlds
            for kind, name, quantity in sources.values()
        ]
        edges = list(accumulate((len(view) for view in self._views[: len(sources)]), initial=0))
        self._columns = dict(zip(sources, (slice(*pair) for pair in pairwise(edges)), strict=True))
        self.size = edges[-1]

    def read(self) -> np.ndarray:
        """[world, size]."""
        return np.concatenate(self._views).reshape(-1, self.size)

    def split(self, readings: np.ndarray) -> dict[str, np.ndarray]:
        return {name: readings[..., columns] for name, columns in self._columns.items()}

    def write_frame(self, readings: np.ndarray, observations: np.ndarray) -> None:
        """Set the hand, the gripper's opening, and the object's position and rotation."""
        parts = self.split(readings)
        gap = parts["right_claw"] - parts["left_claw"]
        observations[:, :3] = parts["hand"]
        observations[:, 3] = np.minimum(np.sqrt((gap * gap).sum(axis=1)) / 0.1, 1.0)
        observations[:, 4:7] = parts["position"] + self._class.offset
        if (rotation := parts.get("rotation")) is not None:
            observations[:, 7:11] = quaternions(rotation) if rotation.shape[1] == 9 else rotation


def _outer_product_map() -> np.ndarray:
    """The linear map from a flat rotation matrix to 4 q q' - I, for q = (x, y, z, w)."""
    basis = np.eye(9).reshape(9, 3, 3)
    trace = np.trace(basis, axis1=1, axis2=2)
    skew = basis - basis.mT
    outer = np.zeros((9, 4, 4))
    outer[:, :3, :3] = basis + basis.mT - trace[:, None, None] * np.eye(3)
    outer[:, 3, :3] = outer[:, :3, 3] = skew[:, (2, 0, 1), (1, 2, 0)]
    outer[:, 3, 3] = trace
    return outer.reshape(9, 16)


_OUTER_PRODUCT, _IDENTITY = _outer_product_map(), np.eye(4).ravel()


def quaternions(matrices: np.ndarray) -> np.ndarray:
    """[n, 9] -> [n, 4] as (x, y, z, w), by Shepperd's method.

    The pivot is chosen as SciPy does, which fixes the sign that Meta-World's observations have.
    """
    pivots = matrices[:, (0, 4, 8, 0)]
    pivots[:, 3] = matrices[:, 0] + matrices[:, 4] + matrices[:, 8]
    outer = (matrices @ _OUTER_PRODUCT + _IDENTITY).reshape(-1, 4, 4)
    rows = outer[np.arange(len(outer)), pivots.argmax(axis=1)]
    return rows / np.sqrt((rows * rows).sum(axis=1, keepdims=True))
