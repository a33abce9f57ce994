"""Rollouts on one core, policy included, against stock stepping and against bare physics."""

import copy
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import mujoco
import numpy as np

from benchmarks.measuring import ML10, Row, alternating, learner, seconds
from maml_analysis.envs.family import Simulation
from maml_analysis.envs.locomotion.robots import physics_stages
from maml_analysis.learning.parameters import Params
from maml_analysis.learning.sampling import TaskGroup, group_tasks
from maml_analysis.workers import Workers


def rows() -> Iterator[Row]:
    with Workers(1):
        yield from _metaworld()
        for env in ("cheetah-dir", "ant-dir"):
            yield _locomotion(env)


def _metaworld() -> Iterator[Row]:
    _, method, family, params = learner(ML10)
    tasks = family.sample_tasks(10) + family.sample_tasks(5, split="test")
    times = np.zeros(3)
    for group in group_tasks(method, family, tasks, 10, 0):
        times += _class_times(group, group.start(params))
    fast, stock, bare = times / (15 * 10 * family.max_path_length) * 1e6
    detail = f"{fast:.0f} µs a step against"
    yield Row(
        "ML10 rollouts, against stock stepping",
        stock / fast,
        "x",
        4,
        detail=f"{detail} {stock:.0f}",
    )
    yield Row(
        "ML10 rollouts, over bare physics",
        fast / bare,
        "x",
        at_most=1.3,
        detail=f"{detail} {bare:.0f}",
    )


def _class_times(group: TaskGroup, params: Params) -> list[float]:
    actions = group.roll_out(params, 10).episodes.actions[0]
    stock = replace(group, family=replace(group.family, stock_stepping=True))
    return alternating(
        lambda: seconds(lambda: group.roll_out(params, 10)),
        lambda: _stock_steps(stock, actions),
        lambda: _bare_arm(group, actions),
        repeats=3,
    )


def _started(group: TaskGroup, episodes: int) -> Simulation:
    return group.family.start(group.tasks, episodes, group.generators())


def _stock_steps(group: TaskGroup, actions: np.ndarray) -> float:
    """Steps alone: the stock side is charged for neither its resets nor a policy."""
    simulation = _started(group, len(actions))
    steps = range(actions.shape[1])
    viewer = simulation.physics()[0].vis.global_
    viewer.bvactive = 1  # As Meta-World loads the model.
    taken = seconds(lambda: [simulation.step(t, actions[None, :, t]) for t in steps])
    viewer.bvactive = 0
    return taken


def _bare_arm(group: TaskGroup, actions: np.ndarray) -> float:
    """The time inside mj_step and mj_forward, for the same actions one episode after another."""
    model, first = _started(group, 1).physics()
    total = 0.0
    for episode in actions:
        world = copy.copy(first)
        for action in episode:
            moved = world.mocap_pos[0] + 0.01 * action[:3].clip(-1, 1)
            world.mocap_pos[0] = moved.clip((-0.5, 0.4, 0.05), (0.5, 1.0, 0.5))
            world.ctrl = action[3], -action[3]
            began = time.perf_counter()
            mujoco.mj_step(model, world, 5)
            mujoco.mj_forward(model, world)
            total += time.perf_counter() - began
    return total


def _locomotion(env: str) -> Row:
    config, method, family, params = learner({"env": env})
    episodes = config.adapt_batch_size
    group = group_tasks(method, family, family.sample_tasks(20), episodes, 0)[0]
    start = group.start(params)
    rolled = group.roll_out(start, episodes).episodes
    controls = (rolled.actions * config.action_scale).clip(-1, 1)
    scripts = [
        list(controls[lane][rolled.mask[lane]]) for lane in np.ndindex(rolled.mask.shape[:2])
    ]
    model, first = _started(group, 1).physics()

    def bare(stages: list[Callable[..., None]]) -> None:
        for script in scripts:
            world = copy.copy(first)
            motors = world.ctrl
            for control in script:
                motors[:] = control
                for stage in stages:
                    stage(model, world)

    works = (
        partial(group.roll_out, start, episodes),
        partial(bare, physics_stages(family.robot, 1, paper=True)),
        partial(bare, [mujoco.mj_step]),
    )
    times = alternating(*(partial(seconds, work) for work in works), repeats=7)
    ours, physics, step = np.array(times) / rolled.mask.sum() * 1e6
    detail = f"{ours:.1f} µs a step against {physics:.1f}; `mj_step` alone takes {step:.1f}"
    return Row(
        f"{env} rollouts, over bare physics", ours / physics, "x", at_most=1.4, detail=detail
    )
