"""Episodes of the policy before and after adapting, as pictures or as paths on the plane."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from maml_analysis import figures
from maml_analysis.analyses.analysis import Drawing
from maml_analysis.config.analyses import RenderSettings
from maml_analysis.envs.camera import Camera
from maml_analysis.envs.episodes import Simulation
from maml_analysis.figures import Canvas
from maml_analysis.instruments.analysed_policy import scored_rollout
from maml_analysis.instruments.analysed_run import AnalysedRun
from maml_analysis.learning.parameters import Params
from maml_analysis.learning.sampling import TaskGroup

_FRAMES_PER_SECOND = 20


class Clip(NamedTuple):
    caption: str
    frames: list[np.ndarray]
    seconds_per_frame: float


def _before_and_after(
    analysed: AnalysedRun[RenderSettings], default_tasks: int
) -> list[tuple[TaskGroup, dict[str, Params]]]:
    pairs, tasks = [], analysed.draw_tasks()
    is_counted = analysed.settings.n_tasks or analysed.settings.goals_per_class
    for number, task in enumerate(tasks if is_counted else tasks[:default_tasks]):
        (group,) = analysed.groups([task], f"render {number}")
        start = group.start(analysed.params)
        pairs.append((group, {"before": start, "after": analysed.adapted(group, start)}))
    return pairs


def paths(analysed: AnalysedRun[RenderSettings]) -> pd.DataFrame:
    """Navigation's episodes, one row a step."""
    analysed.settings.warn_if_given(["format", "size"], "navigation's figure")
    parts = []
    for task, (group, policies) in enumerate(_before_and_after(analysed, 4)):
        goal = dict(zip(("goal_x", "goal_y"), group.tasks[0].params, strict=True))
        for when, params in policies.items():
            episodes = scored_rollout(analysed, group, params).episodes
            episode, time = episodes.mask[0].nonzero()
            points = episodes.observations[episodes.mask]
            steps = {"episode": episode, "time": time, "x": points[:, 0], "y": points[:, 1]}
            parts.append(pd.DataFrame({"task": task, "when": when} | steps | goal))
    return pd.concat(parts).assign(split=analysed.split, checkpoint=analysed.checkpoint)


def clips(analysed: AnalysedRun[RenderSettings]) -> list[list[Clip]]:
    """For each task, one episode before adapting and one after, under the same noise."""
    analysed.settings.warn_if_given(["eval_episodes"], "a video, which shows one episode")
    return [
        [_film(analysed, group, params, when) for when, params in policies.items()]
        for group, policies in _before_and_after(analysed, 1)
    ]


def _film(
    analysed: AnalysedRun[RenderSettings], group: TaskGroup, params: Params, when: str
) -> Clip:
    frames: list[np.ndarray] = []
    times: list[float] = []

    def watch(simulation: Simulation) -> None:
        model, world = simulation.physics()
        if not times or world.time - times[-1] >= 1 / _FRAMES_PER_SECOND - 1e-9:
            times.append(world.time)
            frames.append(camera.picture(model, world))

    mean_actions = analysed.settings.actions == "mean"
    with Camera(analysed.settings.size) as camera:
        rollout = group.roll_out(params, 1, "score", mean_actions=mean_actions, watch=watch)
    scored = rollout.episodes.mean_scores(analysed.declared)
    outcome = ", ".join(
        f"{score.name} {('yes' if value else 'no') if score.is_rate else f'{value:.0f}'}"
        for score in analysed.declared
        if not math.isnan(value := scored[score.name].item())
    )
    caption = f"{group.tasks[0].name} {when} adapting\n{outcome}"
    return Clip(caption, frames, times[1] - times[0] if len(times) > 1 else 1 / _FRAMES_PER_SECOND)


def _draw_paths(paths: pd.DataFrame, canvas: Canvas) -> Figure:
    panels = canvas.panels(2, height=3.0)
    for panel, when in zip(panels, ("before", "after"), strict=True):
        for number, (_, task) in enumerate(paths[paths["when"] == when].groupby("task")):
            colour = figures.PALETTE[number % len(figures.PALETTE)]
            for _, episode in task.groupby("episode"):
                panel.plot(episode["x"], episode["y"], color=colour, alpha=0.35, linewidth=0.6)
            goal = task[["goal_x", "goal_y"]].iloc[0]
            panel.plot(*goal, "*", color=colour, markersize=12, markeredgecolor="black", zorder=3)
        reach = 1.5 * paths[["goal_x", "goal_y"]].abs().to_numpy().max() + 0.1
        limits = (-reach, reach)
        panel.set(
            title=f"{when} adapting", xlabel="x", ylabel="y", xlim=limits, ylim=limits, aspect=1
        )
    figures.key(panel, "goal", marker="*", markersize=9, color="white", markeredgecolor="black")
    return canvas.finish()


FIGURES = {"render": Drawing("render", _draw_paths, "Paths before and after adapting.")}
