"""The settings of each analysis. A class's docstring is its command's description."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from maml_analysis.config.base import Count, Index, Location, NonNegative, Settings, Several
from maml_analysis.config.family import Bounds

Measures = Annotated[Several[Any], Field(min_length=1)]
"""Names, or from Python also functions."""


def _tag(value: Any) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9.-]{0,39}", tag := str(value)):
        raise ValueError("a tag is at most 40 small letters, digits, dots and dashes")
    if re.fullmatch(r"train|iter\d+", tag):
        raise ValueError("--split and --checkpoint add that to file names. Choose another tag")
    return tag


class AnalysisSettings(Settings):
    checkpoint: Index | None = None
    """The iteration to analyse; by default the last saved."""
    split: Literal["train", "test"] | None = None
    """Where tasks come from; by default the test split."""
    n_tasks: Count | None = None
    """Tasks, spread evenly over the classes; by default 20 (Meta-World: 10, or 2 a class)."""
    classes: Annotated[Several[str], Field(min_length=1)] | None = None
    """Draw from these task classes only."""
    goals_per_class: Count | None = None
    """Draw this many tasks of each class, in place of --n-tasks."""
    adapt_steps: Count | None = None
    """Inner steps on each task; by default as many as in training."""
    adapt_batch_size: Count | None = None
    """Episodes for each inner step; by default as many as in training."""
    eval_episodes: Count = 10
    """Fresh episodes that each score is the mean of."""
    step_scale: NonNegative = 1.0
    """Multiplies every inner step; 0 changes nothing."""
    halve_rate: bool = True
    """Halve the inner rate beyond the steps trained for, as the MAML paper does. On by default."""
    actions: Literal["sampled", "mean"] = "sampled"
    """How actions are chosen in scored episodes. Adaptation always samples."""
    seed: Index = 0
    """Seeds the tasks and episodes. Runs analysed with one seed meet the same tasks."""
    env: str | None = None
    """Another family of the same sizes; or the run's own code, to allow importing it."""
    max_path_length: Count | None = None
    """Steps in an episode, if not the run's."""
    task_range: Bounds | None = None
    """Low and high end of the goals, to test outside the training range."""
    stock_stepping: bool | None = None
    """Use Meta-World's own step function for every class."""
    tag: Annotated[str, BeforeValidator(_tag)] | None = None
    """Added to the file names, to keep this result beside one with other settings."""
    workers: Count | None = None
    """Cores to use; by default all. Results do not depend on it."""
    out: Location | None = None
    """The folder to write to; by default the run's analysis/ folder."""

    def family_overrides(self) -> dict[str, Any]:
        names = {"max_path_length", "task_range", "stock_stepping"}
        return self.model_dump(include=names, exclude_none=True)

    @model_validator(mode="after")
    def _one_way_to_count(self) -> Self:
        if self.n_tasks and self.goals_per_class:
            raise ValueError("give n_tasks or goals_per_class, not both")
        return self


class AdaptationSettings(AnalysisSettings):
    """Return and success after 0..k inner steps on held-out tasks."""

    n_tasks: Count | None = None
    """Tasks to draw, spread evenly over the classes; by default 40 (20 in Meta-World)."""
    adapt_steps: Index | None = 3
    """Inner steps on each task."""
    step_scales: Several[NonNegative] | None = None
    """Try these step scales on training tasks, and use the best after one step."""
    metaworld_protocol: bool = False
    """Meta-World's documented protocol: 40 goals a class, one step on 10 episodes, 3 scored."""

    @model_validator(mode="before")
    @classmethod
    def _protocol_defaults(cls, values: dict[str, Any]) -> dict[str, Any]:
        if not values.get("metaworld_protocol"):
            return values
        goals = {} if values.get("n_tasks") else {"goals_per_class": 40}
        sizes = {"adapt_steps": 1, "adapt_batch_size": 10, "eval_episodes": 3}
        return goals | sizes | {"max_path_length": 500} | values


class LayerSettings(AnalysisSettings):
    layers: Several[str] | None = None
    """The layers to measure; by default all."""
    n_states: Count = 1000
    """States in a probe set, at most."""


class RepChangeSettings(LayerSettings):
    """How each layer's representation changes with each inner step, beside three controls."""

    adapt_steps: Count | None = 3
    """Inner steps on each task."""
    measures: Measures = ("cca", "cka_linear", "relative_change", "mean_shift_share")
    """Any of docs/measures.md, and kl for the whole policy."""
    states: Literal["initial", "adapted", "both"] = "initial"
    """Whose episodes the probe states come from: the policy before adapting, after, or both."""


class AttributionSettings(AnalysisSettings):
    """Which layers earn the gain of adapting: Shapley values and the freezing test."""


class ThroughTrainingSettings(LayerSettings):
    """How representations and the gain of adapting change over the checkpoints."""

    measures: Measures = ("cka_linear", "relative_change")
    """Any of docs/measures.md."""


class BetweenRunsSettings(LayerSettings):
    """The similarity of every layer of one run or checkpoint to every layer of another."""

    other: Location | None = None
    """The second run; by default the same run."""
    other_checkpoint: Index | None = None
    """The second run's iteration; by default its last saved."""
    measures: Measures = ("cka_linear",)
    """Any of docs/measures.md."""

    @model_validator(mode="after")
    def _names_the_other(self) -> Self:
        if self.other is None and self.other_checkpoint is None:
            raise ValueError("name what to compare with: --other RUN, or --other-checkpoint N")
        return self


class ProbeSettings(LayerSettings):
    """How well a linear model reads the task from each adapted layer."""

    n_tasks: Count | None = None
    """Independent adaptations; by default 100 (50 in Meta-World)."""
    n_states: Count = 32
    """States in the probe set that all adaptations share."""
    target: Literal["params", "class"] | None = None
    """What to predict; by default the class if the tasks have several."""


def _one_or_more(tasks: Any) -> Any:
    """Text lists classes, unless it holds one task's parameters."""
    is_params = isinstance(tasks, str) and tasks.lstrip().startswith(("[", "{"))
    return (
        [tasks] if is_params else tasks.replace(",", " ").split() if type(tasks) is str else tasks
    )


class ContinualSettings(AnalysisSettings):
    """Adapt to tasks in sequence, and score all of them after each."""

    n_tasks: Annotated[Count, Field(le=1000)] | None = None
    """Tasks in the sequence; by default one of each class, or 5."""
    adapt_steps: Count | None = 3
    """Inner steps on each task."""
    tasks: Annotated[tuple[Any, ...], BeforeValidator(_one_or_more), Field(min_length=1)] | None = (
        None
    )
    """The sequence itself: [0.4,-0.4], a class, or door-close-v3:2 for the third drawn."""
    protocol: Annotated[Several[Literal["sequential", "reset"]], Field(min_length=1)] = (
        "sequential",
    )
    """One learner through all tasks, or each task from the meta-policy; or both."""
    orders: Count | None = None
    """Orders, drawn afresh for each training seed. By default 3; Meta-World 2; --tasks 1."""
    normalize: bool = False
    """Also give the metrics of returns divided by each task's largest magnitude."""
    remedy: Literal["none", "ewc", "rehearsal"] = "none"
    """A penalty against forgetting, under the sequential protocol."""
    penalty: NonNegative = 10.0
    """The remedy's weight."""

    @model_validator(mode="after")
    def _remedy_can_act(self) -> Self:
        if self.remedy != "none" and self.adapt_steps == 1:
            raise ValueError("a remedy does not act on a task's first step: raise adapt_steps")
        if self.remedy != "none" and "sequential" not in self.protocol:
            raise ValueError("a remedy acts under the sequential protocol only")
        return self


class RenderSettings(AnalysisSettings):
    """Show the policy before and after adapting, side by side."""

    n_tasks: Count | None = None
    """Tasks to show; by default 1 (4 in navigation)."""
    format: Literal["gif", "mp4"] = "gif"
    """The video's format. Navigation is drawn as a figure."""
    size: Annotated[Count, Field(ge=32, le=1024)] = 256
    """Height and width of each side, in pixels."""
    out: Location | None = None
    """The folder or file to write; by default the run's analysis/ folder."""


ANALYSES: dict[str, type[AnalysisSettings]] = {
    "adaptation": AdaptationSettings,
    "rep_change": RepChangeSettings,
    "attribution": AttributionSettings,
    "continual": ContinualSettings,
    "through_training": ThroughTrainingSettings,
    "between_runs": BetweenRunsSettings,
    "probe": ProbeSettings,
}
