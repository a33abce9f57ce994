"""A few-shot learner as the analyses' learner. Its tasks' groups give it labelled batches."""

from dataclasses import replace

import numpy as np

from maml_analysis.config.analyses import AnalysisSettings
from maml_analysis.envs.family import Family
from maml_analysis.envs.labelled import LabelledFamily
from maml_analysis.errors import InputError
from maml_analysis.instruments.analysed_policy import AnalysedPolicy
from maml_analysis.instruments.analysed_run import Options
from maml_analysis.learning.method import Method
from maml_analysis.learning.parameters import Params
from maml_analysis.learning.sampling import TaskGroup
from maml_analysis.learning.supervised.batches import batches_of
from maml_analysis.learning.supervised.group import LabelledGroup
from maml_analysis.learning.supervised.heads import NearestMeanStep, check_linear_head

_OF_EPISODES = ("adapt_batch_size", "adapt_path_length", "actions")


class AnalysedLabelled(AnalysedPolicy[Options]):
    offers = frozenset({"a gradient", "a distribution of actions"})

    @property
    def adapt_episodes(self) -> int:
        return 1

    def probe_inputs(self, group: TaskGroup, params: Params | None) -> list[np.ndarray]:
        """The queries, batch after batch. No learner has chosen them."""
        assert isinstance(group, LabelledGroup)
        queries = batches_of(group.family, group.tasks, self.settings.eval_episodes)[1:]
        return list(np.concatenate([each.observations for each in queries], axis=1))


def for_labels(settings: AnalysisSettings, family: Family) -> AnalysisSettings:
    """The papers do not halve the rate here. Class means take one step, which has no size."""
    settings.warn_if_given(_OF_EPISODES, family.name)
    usual: dict[str, object] = (
        {} if "halve_rate" in settings.model_fields_set else {"halve_rate": False}
    )
    if settings.adapt_with:
        settings.warn_if_given(["adapt_layers", "step_scale"], settings.adapt_with)
        usual |= {"adapt_steps": 1, "step_scale": 1.0, "adapt_layers": None}
    return settings.with_usual(usual)


def by_nearest_means(method: Method, family: Family) -> Method:
    if not family.discrete or not isinstance(family, LabelledFamily):
        raise InputError(f"nearest-mean needs labelled classes, which {family.name} does not have")
    check_linear_head(network := method.policy.network, "nearest-mean")
    return replace(method, inner=NearestMeanStep(), groups=(network.head,))
