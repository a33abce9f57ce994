"""A policy as the analyses' learner: its experience is episodes, and its inputs their states."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from maml_analysis.envs.episodes import Episodes
from maml_analysis.instruments.analysed_run import AnalysedRun, Control, Options, Step
from maml_analysis.instruments.controls import shuffled
from maml_analysis.learning.batch import Batch
from maml_analysis.learning.parameters import Params
from maml_analysis.learning.policy import ActionMap
from maml_analysis.learning.sampling import Rollout, TaskGroup


class AnalysedPolicy(AnalysedRun[Options]):
    offers = frozenset({"a gradient", "a distribution of actions", "episodes"})

    def support(self, group: TaskGroup, params: Params, step: int, *stream: int | str) -> Batch:
        return group.support(params, self.adapt_episodes, step, *stream)

    def scores(self, group: TaskGroup, params: Params) -> dict[str, np.ndarray]:
        episodes = scored_rollout(self, group, params).episodes
        return episodes.mean_scores(self.declared) | {"episode_length": episodes.mean_length()}

    def probe_inputs(self, group: TaskGroup, params: Params | None) -> list[np.ndarray]:
        if params is None:
            episodes = _at_random(group, self.settings.eval_episodes)
        else:
            episodes = scored_rollout(self, group, params).episodes
        return [
            own[mask] for own, mask in zip(self.inputs_of(episodes), episodes.mask, strict=True)
        ]

    def inputs_of(self, episodes: Episodes) -> np.ndarray:
        return episodes.observations

    def controls(
        self, group: TaskGroup, start: Params, steps: Sequence[Step]
    ) -> dict[str, Control]:
        return {"shuffled": shuffled(group, start, steps)}


def scored_rollout(analysed: AnalysedRun[Any], group: TaskGroup, params: Params) -> Rollout:
    """Episodes that nothing adapts on. Their noise is the same for any parameters."""
    settings = analysed.settings
    mean_actions = settings.actions == "mean"
    return group.roll_out(params, settings.eval_episodes, "score", mean_actions=mean_actions)


def _at_random(group: TaskGroup, episodes: int) -> Episodes:
    """Uniform choices, or standard normal actions, which are mapped to any box."""
    family, distribution = group.family, group.policy.distribution
    rngs, level = group.generators("at random"), np.zeros((episodes, family.action_size))
    to_box = ActionMap.to_box(*box) if (box := family.action_box) else None

    def act(_: np.ndarray) -> np.ndarray:
        noise = np.stack([distribution.noise(rng, level.shape) for rng in rngs])
        actions = distribution.sample(level + 0 * noise, noise)
        return to_box(actions) if to_box else actions

    return family.rollout(group.tasks, act, episodes, group.seeds)
