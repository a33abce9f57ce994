"""Turning MuJoCo's silent self-resets into errors."""

from collections.abc import Iterable, Iterator
from types import ModuleType

import mujoco

from maml_analysis.errors import NumericalError

_UNSTABLE = {
    mujoco.mjtWarning.mjWARN_BADQPOS: "position",
    mujoco.mjtWarning.mjWARN_BADQVEL: "velocity",
    mujoco.mjtWarning.mjWARN_BADQACC: "acceleration",
    mujoco.mjtWarning.mjWARN_BADCTRL: "control",
}

# Without a handler MuJoCo writes MUJOCO_LOG.TXT into the working folder.
if mujoco.get_mju_user_warning() is None:
    mujoco.set_mju_user_warning(lambda message: None)


def worlds_in(holder: object, depth: int = 2) -> Iterator[mujoco.MjData]:
    """Those among its attributes, and among theirs."""
    for value in getattr(holder, "__dict__", {}).values():
        if isinstance(value, mujoco.MjData):
            yield value
        elif depth and not isinstance(value, type | ModuleType):
            yield from worlds_in(value, depth - 1)


def check_stable(worlds: Iterable[mujoco.MjData], name: str, advice: str = "") -> None:
    for world in worlds:
        counts = world.warning.number
        for warning, quantity in _UNSTABLE.items():
            if counts[int(warning)]:
                cause = f"the simulation of {name} met a non-finite or huge {quantity}"
                raise NumericalError(cause + advice)
