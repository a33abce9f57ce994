"""Off-screen pictures of a MuJoCo simulation."""

import copy
import importlib
import os
import sys
from contextlib import ExitStack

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
        self._context: mujoco.MjrContext | None = None

    def picture(self, model: mujoco.MjModel, world: mujoco.MjData) -> np.ndarray:
        """[size, size, 3] bytes."""
        self._context = self._context or self._open(model)
        tracking = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_CAMERA, "track")
        view, scene = mujoco.MjvCamera(), mujoco.MjvScene(model, maxgeom=1000)
        if tracking >= 0:
            view.type, view.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, tracking
        else:
            view.lookat, view.distance, view.azimuth, view.elevation = (0, 0.7, 0.1), 1.3, -140, -25
        # A copy, because bringing the picture up to date must not disturb the episode.
        world = copy.copy(world)
        mujoco.mj_forward(model, world)
        everything = mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(model, world, mujoco.MjvOption(), None, view, everything, scene)
        scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = False
        viewport = mujoco.MjrRect(0, 0, self._size, self._size)
        pixels = np.empty((self._size, self._size, 3), dtype=np.uint8)
        mujoco.mjr_render(viewport, scene, self._context)
        mujoco.mjr_readPixels(pixels, None, viewport, self._context)
        return pixels[::-1]

    def _open(self, model: mujoco.MjModel) -> mujoco.MjrContext:
        model.vis.global_.offwidth = model.vis.global_.offheight = self._size
        # MuJoCo's own default on Linux needs a display.
        is_chosen = os.environ.get("MUJOCO_GL", "").strip() or sys.platform != "linux"
        try:
            module = mujoco if is_chosen else importlib.import_module("mujoco.egl")
            gl = module.GLContext(self._size, self._size)
            self.callback(gl.free)
            gl.make_current()
            context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_100)
        except Exception as error:  # Each backend fails in its own way.
            chosen = os.environ.get("MUJOCO_GL")
            cause = f"MUJOCO_GL={chosen} gave no picture. Without it, " if chosen else ""
            raise InputError(f"{cause}{_NO_GL} ({error})") from None
        self.callback(context.free)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, context)
        return context
