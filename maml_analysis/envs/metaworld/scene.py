"""Stock Meta-World environments that share one model for each class.

A task lives in the model's body and site positions, so those are written back before each use.
"""

import pickle
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import loky
import metaworld
import mujoco
import numpy as np
import psutil
from metaworld.env_dict import ALL_V3_ENVIRONMENTS

from maml_analysis.envs.tasks import Task
from maml_analysis.errors import InputError


@dataclass(frozen=True)
class Layout:
    """The part of a model that a task changes."""

    model: mujoco.MjModel
    body_pos: np.ndarray
    site_pos: np.ndarray

    @classmethod
    def of(cls, model: mujoco.MjModel) -> Self:
        return cls(model, model.body_pos.copy(), model.site_pos.copy())

    def apply(self) -> None:
        self.model.body_pos[:] = self.body_pos
        self.model.site_pos[:] = self.site_pos


# A model takes 25 MB, and a quarter of a second to load. ML10's always stay, and more if half of a
# core's share of the memory holds them.
@lru_cache(maxsize=max(15, psutil.virtual_memory().total // loky.cpu_count() // 50_000_000))
def template(name: str) -> tuple[type, Layout]:
    """The class's environment type, made to build on one shared model, and that model as loaded."""
    stock = ALL_V3_ENVIRONMENTS[name]
    pristine = Layout.of(stock().model)
    # Else every collision pass clears a viewer's flag for each of 130,000 bounding boxes.
    pristine.model.vis.global_.bvactive = 0

    class OnSharedModel(stock):  # type: ignore[valid-type,misc]
        draws = 0

        def _initialize_simulation(self) -> tuple[mujoco.MjModel, mujoco.MjData]:
            pristine.apply()
            return pristine.model, mujoco.MjData(pristine.model)

        def reset(self, *arguments: Any, **options: Any) -> Any:
            self.draws = 0
            return super().reset(*arguments, **options)

        def _get_state_rand_vec(self) -> Any:
            # A reset redraws until object and goal are apart, which a fixed vector may never be.
            self.draws += 1
            if self.draws > 100:
                raise InputError(f"{name} rejects the goal {self._last_rand_vec}: object too near")
            return super()._get_state_rand_vec()

    return OnSharedModel, pristine


def reset_env(task: Task, goal_visible: bool) -> tuple[Any, np.ndarray]:
    """A new environment in the task's first state, and its first observation."""
    kind, _ = template(task.name)
    env = kind(reward_function_version="v2")
    rand_vec = np.array(task.params, dtype=float)
    if rand_vec.shape != env._random_reset_space.shape or not np.isfinite(rand_vec).all():
        size = env._random_reset_space.shape[0]
        raise InputError(f"a task of {task.name} is {size} finite numbers, not {task.params}")
    data = {
        "env_cls": ALL_V3_ENVIRONMENTS[task.name],
        "rand_vec": rand_vec,
        "partially_observable": not goal_visible,
    }
    env.set_task(metaworld.Task(task.name, pickle.dumps(data)))
    return env, env.reset()[0]
