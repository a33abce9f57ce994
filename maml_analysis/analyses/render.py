"""Episodes of the policy before and after adapting, as pictures or as paths on the plane."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from maml_analysis import report
from maml_analysis.analyses.analysis import Drawing
from maml_analysis.config.analyses import RenderSettings
from maml_analysis.envs.camera import Camera
from maml_analysis.envs.family import Simulation
from maml_analysis.instruments.subject import Subject
from maml_analysis.learning.parameters import Params
from maml_analysis.learning.sampling import TaskGroup
from maml_analysis.report import Canvas

_FRAMES_PER_SECOND = 20


class Clip(NamedTuple):
    caption: str
    frames: list[np.ndarray]
    seconds_per_frame: float


def _before_and_after(
    subject: Subject[RenderSettings], default_tasks: int
) -> list[tuple[TaskGroup, dict[str, Params]]]:
    pairs, tasks = [], subject.draw_tasks()
    is_counted = subject.settings.n_tasks or subject.settings.goals_per_class
    for number, task in enumerate(tasks if is_counted else tasks[:default_tasks]):
        (group,) = subject.groups([task], f"render {number}")
        start = group.start(subject.params)
        pairs.append((group, {"before": start, "after": subject.adapted(group, start)}))
    return pairs


def paths(subject: Subject[RenderSettings]) -> pd.DataFrame:
    """Navigation's episodes, one row a step."""
    subject.settings.warn_if_given(["format", "size"], "navigation's figure")
    parts = []
    for task, (group, policies) in enumerate(_before_and_after(subject, 4)):
        goal = dict(zip(("goal_x", "goal_y"), group.tasks[0].params, strict=True))
        for when, params in policies.items():
            episodes = subject.score(group, params)
            (episode, time), points = (
                episodes.mask[0].nonzero(),
                episodes.observations[episodes.mask],
            )
            steps = {"episode": episode, "time": time, "x": points[:, 0], "y": points[:, 1]}
            parts.append(pd.DataFrame({"task": task, "when": when} | steps | goal))
    return pd.concat(parts).assign(split=subject.split, checkpoint=subject.checkpoint)


def clips(subject: Subject[RenderSettings]) -> list[list[Clip]]:
    """For each task, one episode before adapting and one after, under the same noise."""
    subject.settings.warn_if_given(["eval_episodes"], "a video, which shows one episode")
    return [
        [_film(subject, group, params, when) for when, params in policies.items()]
        for group, policies in _before_and_after(subject, 1)
    ]


def _film(subject: Subject[RenderSettings], group: TaskGroup, params: Params, when: str) -> Clip:
    frames: list[np.ndarray] = []
    times: list[float] = []

    def watch(simulation: Simulation) -> None:
        model, world = simulation.physics()
        if not times or world.time - times[-1] >= 1 / _FRAMES_PER_SECOND - 1e-9:
            times.append(world.time)
            frames.append(camera.picture(model, world))

    mean_actions = subject.settings.actions == "mean"
    with Camera(subject.settings.size) as camera:
        rollout = group.roll_out(params, 1, "score", mean_actions=mean_actions, watch=watch)
    success = rollout.episodes.success_rate().item()
    outcome = "" if math.isnan(success) else ", solved" if success else ", not solved"
    earned = rollout.episodes.mean_return().item()
    caption = f"{group.tasks[0].name} {when} adapting\nreturn {earned:.0f}{outcome}"
    return Clip(caption, frames, times[1] - times[0] if len(times) > 1 else 1 / _FRAMES_PER_SECOND)


def _draw_paths(paths: pd.DataFrame, canvas: Canvas) -> Figure:
    panels = canvas.panels(2, height=3.0)
    for panel, when in zip(panels, ("before", "after"), strict=True):
        for number, (_, task) in enumerate(paths[paths["when"] == when].groupby("task")):
            colour = report.PALETTE[number % len(report.PALETTE)]
            for _, episode in task.groupby("episode"):
                panel.plot(episode["x"], episode["y"], color=colour, alpha=0.35, linewidth=0.6)
            goal = task[["goal_x", "goal_y"]].iloc[0]
            panel.plot(*goal, "*", color=colour, markersize=12, markeredgecolor="black", zorder=3)
        reach = 1.5 * paths[["goal_x", "goal_y"]].abs().to_numpy().max() + 0.1
        limits = (-reach, reach)
        panel.set(
            title=f"{when} adapting", xlabel="x", ylabel="y", xlim=limits, ylim=limits, aspect=1
        )
    report.key(panel, "goal", marker="*", markersize=9, color="white", markeredgecolor="black")
    return canvas.finish()


FIGURES = {"render": Drawing("render", _draw_paths, "Paths before and after adapting.")}
