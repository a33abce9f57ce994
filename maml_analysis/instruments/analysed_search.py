"""A policy that adapts by hill-climbing. Its episodes depend on the step's size and layers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from maml_analysis.errors import InputError
from maml_analysis.instruments.analysed_policy import AnalysedPolicy
from maml_analysis.instruments.analysed_run import AnalysedRun, Options
from maml_analysis.learning.hill_climb import HillClimb, Search
from maml_analysis.learning.parameters import Params, select
from maml_analysis.learning.sampling import TaskGroup


@dataclass(frozen=True)
class AnalysedSearch(AnalysedPolicy[Options]):
    tensors: Sequence[str] | None = None
    """Perturb only these, and not all that the adapting groups have."""

    @property
    def episodes_at_once(self) -> int:
        return self.settings.eval_episodes

    def _gathered(
        self,
        group: TaskGroup,
        params: Params,
        step: int,
        stream: Sequence[int | str],
        groups: Sequence[str] | None,
    ) -> Search:
        inner, scale = self.method.inner, self.scale_of(step)
        assert isinstance(inner, HillClimb)
        adapting = select(params, self.method.groups if groups is None else groups)
        names = list(adapting) if self.tensors is None else self.tensors
        return inner.search(group, params, self.adapt_episodes, names, scale, step, *stream)

    def first_step(self, group: TaskGroup, start: Params) -> Callable[[float], Params]:
        once = self.with_settings(adapt_steps=1)
        return lambda scale: once.with_settings(step_scale=scale).adapted(group, start)

    def episodes_for_scales(self, count: int) -> float:
        return count * self.episodes_per_step


def searching(analysed: AnalysedRun[Options]) -> AnalysedSearch[Options]:
    """The same run, with hill-climbing in place of its inner step. What suits that step does not
    carry over: no rate is halved, and a variant is judged by a whole episode."""
    if analysed.config.is_labelled or analysed.config.has_memory:
        cause = "its state" if analysed.config.has_memory else "to labels"
        raise InputError(
            f"hill-climb is for a policy's weights, and {analysed.method.label} adapts {cause}"
        )
    if analysed.adapt_episodes < 2:
        cause = "plays the policy itself and then its variants, so a step needs 2 episodes or more"
        raise InputError(f"hill-climb {cause}, not {analysed.adapt_episodes}")
    settings = analysed.settings
    usual = {"halve_rate": False, "adapt_path_length": 0}
    usual = {key: value for key, value in usual.items() if key not in settings.model_fields_set}
    inner = HillClimb(mean_actions=settings.actions == "mean")
    method = replace(
        analysed.method, inner=inner, adapt_path_length=settings.adapt_path_length or 0
    )
    changed = replace(analysed, method=method, settings=settings.with_usual(usual))
    return AnalysedSearch(**vars(changed))
