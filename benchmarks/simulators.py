"""Rollouts on one core, policy included, against stock stepping and against bare physics."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import mujoco
import numpy as np

from benchmarks.bare_arm import bare_seconds
from benchmarks.measuring import ML10, Row, alternating, learner, seconds
from maml_analysis.envs.episodes import Simulation
from maml_analysis.envs.locomotion.robots import physics_stages
from maml_analysis.envs.metaworld.fast import goal_of
from maml_analysis.learning.groups import group_tasks
from maml_analysis.learning.parameters import Params
from maml_analysis.learning.sampling import TaskGroup
from maml_analysis.workers.pool import Workers
from tests.stock_metaworld import expert_action

_EPISODES = 10


def rows() -> Iterator[Row]:
    with Workers(1):
        yield from _metaworld()
        for env in ("cheetah-dir", "ant-dir"):
            yield _locomotion(env)


def _metaworld() -> Iterator[Row]:
    _, method, family, params = learner(ML10 | {"env": "ml45"})
    tasks = family.sample_tasks(45) + family.sample_tasks(5, split="test")
    groups = group_tasks(method, family, tasks, _EPISODES, 0)
    each = [_class_times(group, group.start(params)) for group in groups]
    (fast, stock, bare), (busy, busy_stock, _) = np.mean(each, axis=0) * 1e6
    work, detail = "Meta-World rollouts, all 50 classes", f"{fast:.0f} µs a step against"
    yield Row(f"{work}, against stock", stock / fast, "x", 4, detail=f"{detail} {stock:.0f}")
    yield Row("the same, over bare physics", fast / bare, "x", None, 1.25, f"{detail} {bare:.0f}")
    detail = f"{busy:.0f} µs a step against {busy_stock:.0f}"
    yield Row("under noisy experts, against stock", busy_stock / busy, "x", 3, detail=detail)


def _class_times(group: TaskGroup, params: Params) -> list[list[float]]:
    """Seconds a step: ours, the stock one and bare physics, under random and expert actions."""
    (task,), (rng,) = group.tasks, group.generators()
    goal = goal_of(task.name, tuple(task.params))

    def expert(observations: np.ndarray) -> np.ndarray:
        actions = [expert_action(task.name, own, goal).clip(-1, 1) for own in observations[0]]
        return np.array([actions]) + rng.normal(0, 0.3, (_EPISODES, 4))

    random = rng.standard_normal((_EPISODES, group.family.max_path_length, 4))
    skilled = group.family.rollout([task], expert, _EPISODES).actions[0]
    stock = replace(group, family=replace(group.family, stock_stepping=True))
    return [
        [
            _our_steps(group, params, actions) / actions[..., 0].size,
            _stock_steps(stock, actions[:3]) / actions[:3, :, 0].size,
            bare_seconds(group, actions) / actions[..., 0].size if actions is random else np.nan,
        ]
        for actions in (random, skilled)
    ]


def _our_steps(group: TaskGroup, params: Params, actions: np.ndarray) -> float:
    """A whole rollout. It is charged for a policy, whose answers go unused."""
    actor, script = group.policy.network.actor(params), iter(actions.swapaxes(0, 1))

    def act(observations: np.ndarray) -> np.ndarray:
        actor(observations)
        return next(script)[None]

    return seconds(lambda: group.family.rollout(group.tasks, act, len(actions)))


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
