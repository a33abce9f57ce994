"""Meta-World's physics, and nothing else."""

import copy
import time

import mujoco
import numpy as np

from maml_analysis.envs.metaworld.scene import reset_env
from maml_analysis.learning.sampling import TaskGroup


def bare_seconds(group: TaskGroup, actions: np.ndarray) -> float:
    """The time inside mj_step and mj_forward for actions [episode, time, 4] on the group's task."""
    model, first = group.family.start(group.tasks, 1, group.generators()).physics()
    stock = reset_env(group.tasks[0], goal_visible=False)[0]
    total = 0.0
    for episode in actions:
        world = copy.copy(first)
        for action in episode:
            moved = world.mocap_pos[0] + 0.01 * action[:3].clip(-1, 1)
            world.mocap_pos[0] = moved.clip(stock.mocap_low, stock.mocap_high)
            world.ctrl = action[3], -action[3]
            began = time.perf_counter()
            mujoco.mj_step(model, world, 5)
            mujoco.mj_forward(model, world)
            total += time.perf_counter() - began
    return total
