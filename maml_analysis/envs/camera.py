"""Off-screen pictures of a MuJoCo simulation."""

import copy
import importlib
import os
import sys
from contextlib import ExitStack
from typing import Any

import mujoco
import numpy as np

from maml_analysis.errors import InputError

_NO_GL = (
    "rendering needs an OpenGL library. On Debian or Ubuntu, install libegl1 and libgl1-mesa-dri; "
    "or install libosmesa6 and set MUJOCO_GL=osmesa"
)


class Camera(ExitStack):
    """A context that follows the robot, or looks at Meta-World's table. It serves one model."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self._size = size
        self._renderer: Any = None

    def picture(self, model: mujoco.MjModel, world: mujoco.MjData) -> np.ndarray:
        """[size, size, 3] bytes."""
        if self._renderer is None:
            self._renderer = self._open(model)
        follows = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_CAMERA, "track") >= 0
        # A copy, because bringing the picture up to date must not disturb the episode.
        world = copy.copy(world)
        mujoco.mj_forward(model, world)
        self._renderer.update_scene(world, "track" if follows else "corner")
        self._renderer.scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = False
        pixels: np.ndarray = self._renderer.render()
        # The corner camera is mounted upside down.
        return pixels if follows else pixels[::-1, ::-1]

    def _open(self, model: mujoco.MjModel) -> Any:
        model.vis.global_.offwidth = model.vis.global_.offheight = self._size
        backend = os.environ.get("MUJOCO_GL") or ("egl" if sys.platform == "linux" else None)
        try:
            # MuJoCo chose its backend when it was imported; without a display that one cannot work.
            if backend in ("egl", "osmesa"):
                chosen = importlib.import_module(f"mujoco.{backend}")
                importlib.import_module("mujoco.gl_context").GLContext = chosen.GLContext  # type: ignore[attr-defined]
            return self.enter_context(mujoco.Renderer(model, self._size, self._size))
        except Exception as error:
            raise InputError(f"{_NO_GL} ({error})") from None
