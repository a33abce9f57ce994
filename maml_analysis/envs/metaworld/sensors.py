"""Reading a Meta-World simulation, and building many episodes' observations at once."""

from itertools import accumulate, pairwise

import mujoco
import numpy as np

from maml_analysis.envs.metaworld.rewards.task_class import Source, TaskClass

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
    def __init__(self, task_class: TaskClass, world: mujoco.MjData) -> None:
        self._things = [thing for thing in (task_class.obj, task_class.second) if thing]
        sources = _ARM | dict(task_class.extra)
        for number, thing in enumerate(self._things):
            sources[f"position{number}"] = thing.position
            if thing.rotation:
                sources[f"rotation{number}"] = thing.rotation
        views = [
            getattr(getattr(world, kind)(name), quantity)
            for kind, name, quantity in sources.values()
        ]
        edges = list(accumulate(map(len, views), initial=0))
        self._columns = dict(zip(sources, (slice(*pair) for pair in pairwise(edges)), strict=True))
        self._memory, self._places = _within_one_array(views)
        self.size = edges[-1]

    def read_into(self, reading: np.ndarray) -> None:
        self._memory.take(self._places, out=reading, mode="clip")

    def split(self, readings: np.ndarray) -> dict[str, np.ndarray]:
        return {name: readings[..., columns] for name, columns in self._columns.items()}

    def write_frame(self, readings: np.ndarray, observations: np.ndarray) -> None:
        """Set the hand, the gripper's opening (not yet capped at 1), and the objects' poses."""
        at = self._columns
        gap = readings[:, at["right_claw"]] - readings[:, at["left_claw"]]
        observations[:, :3] = readings[:, at["hand"]]
        np.divide(np.sqrt(np.vecdot(gap, gap)), 0.1, out=observations[:, 3])
        for number, (_, turns, offset) in enumerate(self._things):
            pose = observations[:, 4 + 7 * number : 11 + 7 * number]
            shift = offset(self.split(readings)) if callable(offset) else offset
            np.add(readings[:, at[f"position{number}"]], shift, out=pose[:, :3])
            if turns:
                rotation = readings[:, at[f"rotation{number}"]]
                pose[:, 3:] = quaternions(rotation) if rotation.shape[1] == 9 else rotation


def is_gripped(model: mujoco.MjModel, world: mujoco.MjData, geom: str) -> bool:
    """Whether both pads press on `geom`. The forces need a whole forward pass."""
    mujoco.mj_forward(model, world)
    pairs, forces = world.contact.geom, world.efc_force[world.contact.efc_address]
    on_geom = (pairs == model.geom(geom).id).any(axis=1)
    pads = (model.geom(name).id for name in ("leftpad_geom", "rightpad_geom"))
    return all(forces[on_geom & (pairs == pad).any(axis=1)].sum() > 0 for pad in pads)


def _within_one_array(views: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """A view that spans `views`, and where their entries lie in it: a world is one allocation."""
    first = min(views, key=lambda view: view.ctypes.data)
    starts = [(view.ctypes.data - first.ctypes.data) // first.itemsize for view in views]
    places = np.concatenate([at + np.arange(len(v)) for at, v in zip(starts, views, strict=True)])
    return np.lib.stride_tricks.as_strided(first, (places.max() + 1,)), places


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
    pivots = matrices.take((0, 4, 8, 0), axis=1)
    pivots[:, 3] += pivots[:, 1]
    pivots[:, 3] += pivots[:, 2]
    outer = (matrices @ _OUTER_PRODUCT + _IDENTITY).reshape(-1, 4)
    rows = outer.take(pivots.argmax(axis=1) + np.arange(0, len(outer), 4), axis=0)
    return rows / np.sqrt(np.vecdot(rows, rows))[:, None]
