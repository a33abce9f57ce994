"""The two robots, and many copies of one stepped side by side."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from importlib.resources import files
from itertools import compress

import mujoco
import numpy as np

_TORSO = 1
_GYMNASIUM_TIMESTEP = 0.01


@dataclass(frozen=True)
class Robot:
    xml: str
    motors: int
    observation_size: int
    control_step: float
    """The MAML paper's, taken as one physics step."""
    control_cost: float
    stance: tuple[float, ...] | None = None
    """The paper's first pose, where it is not the model's."""
    walks_in_3d: bool = False
    """Whether it feels contacts and its orientation, pays for contacts, and can fall."""


CHEETAH = Robot("half_cheetah.xml", 6, 20, control_step=0.01, control_cost=0.05)
ANT = Robot(
    "ant.xml",
    8,
    125,
    control_step=0.02,
    control_cost=0.005,
    stance=(0, 0, 0.55, 1, 0, 0, 0, 0, 1, 0, -1, 0, -1, 0, 1),
    walks_in_3d=True,
)


@lru_cache(maxsize=4)
def load_model(xml: str, timestep: float) -> mujoco.MjModel:
    model = mujoco.MjModel.from_xml_path(str(files("gymnasium") / "envs/mujoco/assets" / xml))
    model.opt.timestep = timestep
    return model


def physics_stages(robot: Robot, substeps: int, paper: bool) -> list[Callable[..., None]]:
    """The MuJoCo calls that take one control step and bring what is sensed up to date."""
    if paper and substeps == 1 and not robot.walks_in_3d:
        # An Euler step splits in two, and the first half of the next one is all that is needed.
        return [mujoco.mj_step2, mujoco.mj_step1, mujoco.mj_subtreeVel]
    contacts = [mujoco.mj_rnePostConstraint] if robot.walks_in_3d else []
    centre = [mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_comVel, mujoco.mj_subtreeVel]
    return [mujoco.mj_step] * substeps + contacts + (centre if paper else [])


class Robots:
    """One robot for each generator in `rngs`. Arrays have one row for each.

    With `paper`, `centre` and `speed` are those of the centre of mass. Otherwise they follow
    Gymnasium: the torso's position as the last physics step left it, and a difference of positions.
    """

    def __init__(
        self,
        robot: Robot,
        control_step: float,
        reset_noise: float,
        paper: bool,
        rngs: Sequence[np.random.Generator],
    ) -> None:
        self._robot, self._control_step, self._paper = robot, control_step, paper
        is_long = control_step > robot.control_step
        substeps = round(control_step / _GYMNASIUM_TIMESTEP) if is_long else 1
        self.model = load_model(robot.xml, control_step / substeps)
        self.worlds = [self._reset(rng, reset_noise) for rng in rngs]
        self._stages = physics_stages(robot, substeps, paper)

        # Views into each world: concatenating them reads all worlds in one call.
        self._controls = [world.ctrl for world in self.worlds]
        self._sensors = [view for world in self.worlds for view in self._sensor_views(world)]
        self._read()

    def _reset(self, rng: np.random.Generator, noise: float) -> mujoco.MjData:
        world = mujoco.MjData(self.model)
        if self._paper:
            world.qpos = self._robot.stance or self.model.qpos0
            world.qpos += noise * 0.01 * rng.normal(size=self.model.nq)
        else:
            world.qpos += noise * rng.uniform(-0.1, 0.1, size=self.model.nq)
        world.qvel = noise * 0.1 * rng.normal(size=self.model.nv)
        mujoco.mj_forward(self.model, world)
        return world

    def _sensor_views(self, world: mujoco.MjData) -> list[np.ndarray]:
        """qpos, qvel, (contact forces, the torso's rotation,) centre, and the centre's velocity."""
        felt = [world.cfrc_ext.ravel(), world.xmat[_TORSO]] if self._robot.walks_in_3d else []
        centre = world.subtree_com if self._paper else world.xpos
        return [world.qpos, world.qvel, *felt, centre[_TORSO], world.subtree_linvel[_TORSO, :1]]

    def _read(self) -> None:
        self._readings = np.concatenate(self._sensors).reshape(len(self.worlds), -1)
        self.centre = self._readings[:, -4:-1]
        self.speed = self._readings[:, -1]
        first = self.model.nq + self.model.nv
        self._contacts = self._readings[:, first:-13] if self._robot.walks_in_3d else self.speed[:0]
        self._contacts.clip(-1.0, 1.0, out=self._contacts)

    def _progress(self) -> np.ndarray:
        return self.centre[:, 0] if self._robot.walks_in_3d else self._readings[:, 0]

    def advance(self, controls: np.ndarray, which: Sequence[bool]) -> None:
        """Apply `controls` [robot, motor] for one control step, where `which` is true."""
        model, before = self.model, self._progress()
        lanes = zip(self.worlds, self._controls, controls, strict=True)
        for world, motors, control in compress(lanes, which):
            motors[...] = control
            for stage in self._stages:
                stage(model, world)
        self._read()
        if not self._paper:
            self.speed = (self._progress() - before) / self._control_step

    def observe(self) -> np.ndarray:
        """The cheetah does not see its root's x; the ant sees all of `qpos`."""
        return self._readings[:, -1 - self._robot.observation_size : -1]

    def cost(self, controls: np.ndarray) -> np.ndarray:
        effort: np.ndarray = self._robot.control_cost * np.square(controls).sum(axis=1)
        if self._robot.walks_in_3d:
            effort += 0.0005 * np.square(self._contacts).sum(axis=1)
        return effort

    def upright(self) -> np.ndarray:
        if not self._robot.walks_in_3d:
            return np.ones(len(self.worlds), dtype=bool)
        height = self._readings[:, 2]
        return (height >= 0.2) & (height <= 1.0)
