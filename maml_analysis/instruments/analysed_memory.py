"""A policy with memory as the analyses' learner. One episode is a step, and changes its state."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from maml_analysis.config.analyses import AnalysisSettings
from maml_analysis.envs.episodes import Episodes
from maml_analysis.envs.tasks import Task
from maml_analysis.errors import InputError
from maml_analysis.instruments.analysed_policy import AnalysedPolicy
from maml_analysis.instruments.analysed_run import Control, Options, Step
from maml_analysis.learning.parameters import Params
from maml_analysis.learning.recurrent.group import recorded
from maml_analysis.learning.recurrent.lanes import HIDDEN
from maml_analysis.learning.sampling import TaskGroup
from maml_analysis.seeding import derive_seed

_OF_GRADIENTS = ("step_scale", "step_scales", "halve_rate")
_MOST_DRAWS = 50


class AnalysedMemory(AnalysedPolicy[Options]):
    offers = frozenset({"a distribution of actions", "episodes"})

    @property
    def adapt_episodes(self) -> int:
        return 1

    def inputs_of(self, episodes: Episodes) -> np.ndarray:
        return recorded(self.policy, episodes)

    def controls(
        self, group: TaskGroup, start: Params, steps: Sequence[Step]
    ) -> dict[str, Control]:
        """The state after as many episodes of another task; and the task's own with its units at
        zero, which leaves only the last step's feedback."""
        others = replace(group, tasks=list(map(self._another, group.tasks, group.seeds)))
        theirs = [step.params for step in self.adapting(others, start, "other")]
        erased = [step.params | {HIDDEN: start[HIDDEN]} for step in steps]
        return {"other_task": Control(theirs, theirs), "erased": Control(erased, erased)}

    def _another(self, task: Task, seed: int) -> Task:
        seeds = (derive_seed(seed, "other", draw) for draw in range(_MOST_DRAWS))
        for each in seeds:
            (other,) = self.family.sample_tasks(1, each, self.split)
            # Among few tasks, one that must differ would tell a probe which the own is.
            if self.settings.predicts_the_task or repr(other) != repr(task):
                return other
        raise InputError(
            f"the control needs another task's state, and {self.family.name} has one task"
        )


def for_memory(settings: AnalysisSettings, trial_episodes: int) -> AnalysisSettings:
    """A step is one episode. Given the size of others' steps, it plays as many as they would."""
    settings.warn_if_given(_OF_GRADIENTS, "a policy with memory")
    usual: dict[str, Any] = {"step_scale": 1.0, "halve_rate": False}
    usual |= {"step_scales": None} if hasattr(settings, "step_scales") else {}
    if settings.adapt_batch_size:
        steps = 1 if settings.adapt_steps is None else settings.adapt_steps
        usual["adapt_steps"] = steps * settings.adapt_batch_size
    elif "adapt_steps" not in settings.model_fields_set:
        usual["adapt_steps"] = settings.usual_episodes(trial_episodes)
    return settings.with_usual(usual)
