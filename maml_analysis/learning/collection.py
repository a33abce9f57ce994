"""One iteration's episodes: every task adapts, in jobs on the workers."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from maml_analysis.learning.experience import Experience
from maml_analysis.learning.parameters import Params, distance, select
from maml_analysis.learning.sampling import TaskGroup
from maml_analysis.learning.trajectories import Trajectories
from maml_analysis.scores import improvement
from maml_analysis.workers.pool import Workers


class Collected(NamedTuple):
    experience: Experience
    scores: dict[str, np.ndarray]
    """One value for each task."""
    trajectories: list[Trajectories]
    """The same episodes as each batch, if the method has a critic."""


def collect(
    groups: Sequence[TaskGroup], params: Params, episodes: Sequence[int], workers: Workers
) -> Collected:
    """Play each count of `episodes` on every task, with an inner step between, in task order."""
    parts = workers.run([partial(_explore, group, params, episodes) for group in groups])
    experiences, scores, trajectories = zip(*parts, strict=True)
    return Collected(
        Experience.join(experiences),
        {name: np.concatenate([part[name] for part in scores]) for name in scores[0]},
        [Trajectories.join(step) for step in zip(*trajectories, strict=True)],
    )


def _explore(group: TaskGroup, meta_params: Params, episodes: Sequence[int]) -> Collected:
    method, inputs = group.method, group.policy.network.inputs
    params = start = group.start(meta_params)
    rollouts, moves = [group.explore(params, episodes[0], 0)], []
    for step, count in enumerate(episodes[1:], 1):
        old, params = params, method.adapt(params, rollouts[-1].batch)
        moves.append({k: params[k] - old[k] for k in select(params, method.groups)})
        rollouts.append(group.explore(params, count, step))
    declared = group.family.scores
    before, after = (rollouts[end].episodes.mean_scores(declared) for end in (0, -1))
    scores = {
        **{f"pre_{name}": values for name, values in before.items()},
        **{f"post_{name}": values for name, values in after.items()},
        "gain": improvement(declared.first, before, after),
        "episode_length": rollouts[-1].episodes.mean_length(),
        "inner_step_size": distance(start, params).numpy(),
    }
    for_critic = rollouts if method.critic else []
    trajectories = [
        Trajectories.of(r.episodes, group.tasks, group.family, inputs) for r in for_critic
    ]
    return Collected(Experience([r.batch for r in rollouts], moves), scores, trajectories)
