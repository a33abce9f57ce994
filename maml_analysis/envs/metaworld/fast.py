"""Episodes of one task with only physics in the loop. Rewards wait for the whole trajectory."""

from functools import lru_cache
from typing import NamedTuple

import mujoco
import numpy as np

from maml_analysis.envs.family import Task
from maml_analysis.envs.metaworld.classes import CLASSES
from maml_analysis.envs.metaworld.scene import Layout, reset_env, template
from maml_analysis.envs.metaworld.sensors import Sensors
from maml_analysis.envs.metaworld.terms import Start, Trajectory

_STATE = mujoco.mjtState.mjSTATE_INTEGRATION
_FRAME = 18
"""An observation is this many numbers for now, as many for the step before, and the goal."""
_SUBSTEPS, _METRES_PER_ACTION = 5, 0.01


class _Reset(NamedTuple):
    """What a stock reset leaves behind. It holds no model, so caching it costs a few KB."""

    body_pos: np.ndarray
    site_pos: np.ndarray
    state: np.ndarray
    observation: np.ndarray
    observation_bounds: tuple[np.ndarray, np.ndarray]
    mocap_bounds: tuple[np.ndarray, np.ndarray]
    start: Start


@lru_cache(maxsize=1024)
def _reset(name: str, params: tuple[float, ...], goal_visible: bool) -> _Reset:
    env, observation = reset_env(Task(name, params), goal_visible)
    layout, space = Layout.of(env.model), env.sawyer_observation_space
    state = np.empty(mujoco.mj_stateSize(env.model, _STATE))
    mujoco.mj_getState(env.model, env.data, state, _STATE)
    # In basketball the target is a view of a site, which settles at the next forward pass.
    mujoco.mj_forward(env.model, env.data)
    remembered = CLASSES[name].remembered
    start = Start(
        target=np.array(env._target_pos),
        obj=np.array(env.obj_init_pos),
        tcp=np.array(env.init_tcp),
        hand=np.array(env.hand_init_pos),
        remembered=np.array(getattr(env, remembered) if remembered else np.nan),
    )
    bounds = (space.low, space.high), (env.mocap_low, env.mocap_high)
    return _Reset(layout.body_pos, layout.site_pos, state, observation, *bounds, start)


class FastEpisodes:
    def __init__(self, task: Task, episodes: int, horizon: int, goal_visible: bool) -> None:
        self._reset = reset = _reset(task.name, tuple(np.ravel(task.params)), goal_visible)
        self._class = CLASSES[task.name]
        model = template(task.name)[1].model
        self.layout = Layout(model, reset.body_pos, reset.site_pos)
        self.worlds = [mujoco.MjData(model) for _ in range(episodes)]
        for world in self.worlds:
            mujoco.mj_setState(model, world, reset.state, _STATE)
        self._inputs = [(world, world.mocap_pos[0], world.ctrl) for world in self.worlds]
        self._mocap = np.stack([world.mocap_pos[0] for world in self.worlds])
        self._sensors = Sensors(self._class, self.worlds)
        self.observations = np.tile(reset.observation, (episodes, 1))
        self._unclipped = self.observations.copy()
        self._unclipped[:, 2 * _FRAME :] = reset.start.target if goal_visible else 0.0
        self._readings = np.zeros((episodes, horizon, self._sensors.size))
        self._seen = np.zeros((episodes, horizon, 7))
        self._grips = np.zeros((episodes, horizon))

    def step(self, time: int, actions: np.ndarray) -> None:
        model = self.layout.model
        self.layout.apply()
        self._mocap += actions[:, :3].clip(-1, 1) * _METRES_PER_ACTION
        self._mocap.clip(*self._reset.mocap_bounds, out=self._mocap)
        fingers = actions[:, 3:] * (1.0, -1.0)
        for episode, (world, mocap, controls) in enumerate(self._inputs):
            mocap[:] = self._mocap[episode]
            controls[:] = fingers[episode]
            mujoco.mj_step(model, world, _SUBSTEPS)
            mujoco.mj_forward(model, world)
        self._readings[:, time] = readings = self._sensors.read()
        self._unclipped[:, _FRAME : 2 * _FRAME] = self._unclipped[:, :_FRAME]
        self._sensors.write_frame(readings, self._unclipped)
        self.observations = self._unclipped.clip(*self._reset.observation_bounds)
        self._seen[:, time], self._grips[:, time] = self.observations[:, :7], actions[:, 3]

    def scores(self) -> tuple[np.ndarray, np.ndarray]:
        parts = self._sensors.split(self._readings)
        trajectory = Trajectory(
            hand=self._seen[..., :3],
            opening=self._seen[..., 3],
            obj=self._seen[..., 4:],
            grip=self._grips,
            tcp=(parts["right_tip"] + parts["left_tip"]) / 2,
            left_pad_y=parts["left_pad"][..., 1],
            right_pad_y=parts["right_pad"][..., 1],
            extra=parts,
        )
        return self._class.score(trajectory, self._reset.start)
