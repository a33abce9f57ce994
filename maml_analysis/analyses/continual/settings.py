"""The settings of the continual analysis."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from maml_analysis.config.analyses import AnalysisSettings
from maml_analysis.config.base import Count, NonNegative, Several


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
