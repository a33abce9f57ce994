"""A policy that adapts by hill-climbing. Its episodes depend on the step's size and layers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from maml_analysis.errors import InputError
from maml_analysis.instruments.analysed_policy import AnalysedPolicy
from maml_analysis.instruments.analysed_run import AnalysedRun, Options, Step
from maml_analysis.learning.hill_climb import HillClimb
from maml_analysis.learning.parameters import Params, group_of, select
from maml_analysis.learning.sampling import TaskGroup


class AnalysedSearch(AnalysedPolicy[Options]):
    @property
    def episodes_at_once(self) -> int:
        return self.settings.eval_episodes

    def adapting(
        self,
        group: TaskGroup,
        params: Params,
        *stream: int | str,
        groups: Sequence[str] | None = None,
    ) -> Iterator[Step]:
        names = list(select(params, self.method.groups if groups is None else groups))
        return self.climbing(group, params, names, *stream)

    def climbing(
        self, group: TaskGroup, params: Params, names: Sequence[str], *stream: int | str
    ) -> Iterator[Step]:
        """With only the tensors `names` perturbed."""
        inner, groups = self.method.inner, set(map(group_of, names))
        assert isinstance(inner, HillClimb)
        for step in range(self.steps):
            scale = self.scale_of(step)
            found = inner.search(group, params, self.adapt_episodes, names, scale, step, *stream)
            params = self.method.adapt(params, found, step_scale=scale, groups=groups)
            yield Step(found, scale, params)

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
