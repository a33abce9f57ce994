"""The physics of one Meta-World step: the stock step's bits, with less work.

A stock step is five physics steps and a forward pass. The observation needs only that pass's
kinematics. Its solution warm-starts the next step, so it cannot be dropped, but it can wait until
then, and that step's first substep can use its contacts, inertia and velocities again.
"""

import mujoco
import numpy as np

STATE = int(mujoco.mjtState.mjSTATE_INTEGRATION)
_AFTER_VELOCITIES = int(mujoco.mjtStage.mjSTAGE_VEL)
_SUBSTEPS = 5


class Arm:
    """Each step updates `state` in place, and leaves that state's positions in the world."""

    def __init__(self, model: mujoco.MjModel, world: mujoco.MjData) -> None:
        self._model, self._world, self._motors = model, world, world.ctrl
        self._target, self._target_body = world.mocap_pos[0], world.body("mocap").xpos

    def first_step(self, state: np.ndarray, target: np.ndarray, grip: float) -> None:
        mujoco.mj_setState(self._model, self._world, state, STATE)
        self._command(target, grip)
        self._finish(state, _SUBSTEPS)

    def step(self, state: np.ndarray, target: np.ndarray, grip: float) -> None:
        model, world = self._model, self._world
        mujoco.mj_setState(model, world, state, STATE)
        mujoco.mj_forward(model, world)
        self._command(target, grip)
        # The target collides with nothing: moving it changes only the weld that pulls the hand.
        mujoco.mj_makeConstraint(model, world)
        mujoco.mj_referenceConstraint(model, world)
        mujoco.mj_forwardSkip(model, world, _AFTER_VELOCITIES, 1)
        mujoco.mj_Euler(model, world)
        self._finish(state, _SUBSTEPS - 1)

    def _command(self, target: np.ndarray, grip: float) -> None:
        self._target[:] = self._target_body[:] = target
        self._motors[0], self._motors[1] = grip, -grip

    def _finish(self, state: np.ndarray, substeps: int) -> None:
        mujoco.mj_step(self._model, self._world, substeps)
        mujoco.mj_getState(self._model, self._world, state, STATE)
        mujoco.mj_kinematics(self._model, self._world)
