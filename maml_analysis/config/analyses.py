"""The settings that analyses share. A class's docstring is its command's description."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from maml_analysis.config.base import (
    Count,
    Index,
    LayerName,
    Location,
    NonNegative,
    Settings,
    Several,
)
from maml_analysis.config.family import Bounds, Ranges
from maml_analysis.user_code.reference import as_named

OwnCode = Annotated[str, PlainValidator(as_named)]
"""Only the user gives an analysis's settings, so code that they name is trusted."""
Measures = Annotated[Several[OwnCode], Field(min_length=1)]
HILL_CLIMB = "hill-climb"
OF_ADAPTING = (
    *("adapt_steps", "adapt_layers", "adapt_batch_size", "adapt_path_length"),
    *("adapt_with", "step_scale", "halve_rate"),
)
NAMING_CODE = ("network", "inner", "outer", "baseline", "other_network")
"""The settings that only repeat a run's own code, and so decide nothing."""


def _tag(value: Any) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9.-]{0,39}", tag := str(value)):
        raise ValueError("a tag is at most 40 small letters, digits, dots and dashes")
    if re.fullmatch(r"train|iter\d+", tag):
        raise ValueError("--split and --checkpoint add that to file names. Choose another tag")
    return tag


class AnalysisSettings(Settings):
    predicts_the_task: ClassVar[bool] = False

    checkpoint: Index | None = None
    """The iteration to analyse; by default the last saved."""
    split: Literal["train", "validation", "test"] | None = None
    """Where tasks come from; by default the test split. Choose settings on validation."""
    n_tasks: Count | None = None
    """Tasks, spread evenly over the classes; by default 20 (Meta-World: 10, or 2 a class)."""
    classes: Annotated[Several[str], Field(min_length=1)] | None = None
    """Draw from these task classes only."""
    goals_per_class: Count | None = None
    """Draw this many tasks of each class, in place of --n-tasks."""
    adapt_steps: Count | None = None
    """Inner steps on each task; by default as many as in training."""
    adapt_layers: Annotated[Several[LayerName], Field(min_length=1)] | None = None
    """Adapt only these layers, or body, head or all; by default those that the run trained for."""
    adapt_with: Literal["hill-climb", "nearest-mean"] | None = None
    """In place of the run's inner step: a search by return, or a label by the nearest class."""
    adapt_batch_size: Count | None = None
    """Episodes for each inner step; by default as many as in training."""
    adapt_path_length: Index | None = None
    """End the inner steps' episodes after this many steps, 0 for never; by default the run's."""
    eval_episodes: Count = 10
    """Fresh episodes, or batches of queries, that each score is the mean of."""
    step_scale: NonNegative = 1.0
    """Multiplies every inner step; 0 changes nothing."""
    halve_rate: bool = True
    """Halve the inner rate beyond the steps trained for, as the MAML paper does. On by default."""
    actions: Literal["sampled", "mean"] = "sampled"
    """How actions are chosen in scored episodes, and in a search's. A gradient step samples."""
    seed: Index = 0
    """Seeds the tasks and episodes. Runs analysed with one seed meet the same tasks."""
    env: OwnCode | None = None
    """Another family of the same sizes; or the run's own code, to allow importing it."""
    network: OwnCode | None = None
    """The run's own network, to allow importing it."""
    inner: OwnCode | None = None
    """The run's own inner step, to allow importing it."""
    outer: OwnCode | None = None
    """The run's own outer step. An analysis does not need it."""
    baseline: OwnCode | None = None
    """The run's own baseline, to allow importing it."""
    test_vary: Ranges | None = None
    """Other ranges of the varied attributes for the test split, as in g=12:15."""
    max_path_length: Count | None = None
    """Steps in an episode, if not the run's."""
    task_range: Bounds | None = None
    """Low and high end of the goals, to test outside the training range."""
    benchmark_seed: Index | None = None
    """The seed of Meta-World's goals. Another than the run's gives goals that it has never met."""
    shots: Count | None = None
    """Labelled samples of each class to adapt on, if not the run's."""
    data: Location | None = None
    """The run's labelled data, if it has moved; or other data of the same shape, to test on."""
    stock_stepping: bool | None = None
    """Use Meta-World's own step function."""
    score: str | None = None
    """The score that the summary and figures are about; by default the family's main one."""
    tag: Annotated[str, BeforeValidator(_tag)] | None = None
    """Added to the file names, to keep this result beside one with other settings."""
    workers: Count | None = None
    """Cores to use; by default all. Results do not depend on it."""
    out: Location | None = None
    """The folder to write to; by default the run's analysis/ folder."""

    @property
    def latest(self) -> int | None:
        """The iteration at which the run is opened. None is the last saved."""
        return self.checkpoint

    def usual_episodes(self, trial_episodes: int) -> int:
        """Those that a policy with memory adapts on. The scored one is then a trial's last."""
        return max(trial_episodes - 1, 1)

    def family_overrides(self) -> dict[str, Any]:
        names = {"max_path_length", "task_range", "benchmark_seed", "stock_stepping", "test_vary"}
        names |= {"shots", "data"}
        return self.model_dump(include=names, exclude_none=True)

    @model_validator(mode="after")
    def _one_way_to_count(self) -> Self:
        if self.n_tasks and self.goals_per_class:
            raise ValueError("give n_tasks or goals_per_class, not both")
        return self


def _checkpoint(value: Any) -> int | str:
    if value in ("all", "last"):
        return str(value)
    if isinstance(value, bool) or not str(value).isdecimal():
        raise ValueError("expected an iteration, last or all")
    return int(value)


_Checkpoints = Annotated[Several[Annotated[Any, PlainValidator(_checkpoint)]], Field(min_length=1)]


class OverTrainingSettings(AnalysisSettings):
    checkpoint: _Checkpoints | None = None  # type: ignore[assignment]
    """The iterations to analyse, as in 0 100 last, or all; by default the last saved."""

    @property
    def latest(self) -> int | None:
        is_named = any(isinstance(each, str) for each in self.checkpoint or ())
        return None if is_named else max(self.checkpoint or [], default=None)

    def iterations(self, saved: Sequence[int]) -> list[int]:
        """Those that it asks for, of a run with these checkpoints."""
        meaning: dict[Any, Sequence[Any]] = {"all": saved, "last": saved[-1:]}
        return sorted(
            {k for each in self.checkpoint or ["last"] for k in meaning.get(each, [each])}
        )


class LayerSettings(AnalysisSettings):
    layers: Several[LayerName] | None = None
    """The layers to measure; by default all."""
    n_states: Count = 1000
    """States in a probe set, at most."""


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
