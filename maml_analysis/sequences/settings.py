"""The settings of the continual analysis."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from maml_analysis.config.analyses import AnalysisSettings, OwnCode
from maml_analysis.config.base import (
    Count,
    Fraction,
    NonNegative,
    Positive,
    Settings,
    Several,
    with_underscores,
)
from maml_analysis.config.family import Arguments
from maml_analysis.config.family_names import VALIDATION_CLASSES
from maml_analysis.errors import InputError

REVISION = 1
"""Raise it when the same settings come to give other numbers. Work on disk then starts again."""
_CW10 = (
    *("hammer", "push-wall", "faucet-close", "push-back", "stick-pull", "handle-press-side"),
    *("push", "shelf-place", "window-close", "peg-unplug-side"),
)
SEQUENCES: dict[str, dict[str, Any]] = {
    "short": {
        "tasks": ("button-press-topdown", "door-open", "plate-slide", "door-close"),
        "steps_per_task": 160_000,
    },
    "cw10": {"tasks": _CW10, "steps_per_task": 600_000},
    "cw20": {"tasks": 2 * _CW10, "steps_per_task": 600_000},
}
"""Meta-World's classes. cw10 and cw20 are those of Continual World (Wolczyk et al. 2021)."""
_THEIR_PROTOCOL = {
    "learner": "ppo",
    "heads": "per-task",
    "reveal_task": True,
    "max_path_length": 200,
}


def other_classes(classes: Sequence[str]) -> tuple[str, ...]:
    """A sequence of the same shape, of validation classes that neither it nor a named one has."""
    names = [name.removesuffix("-v3") for name in classes]
    taken = {*names, *(name for each in SEQUENCES.values() for name in each["tasks"])}
    free, distinct = (
        [name for name in VALIDATION_CLASSES if name not in taken],
        [*dict.fromkeys(names)],
    )
    if len(free) < len(distinct):
        raise InputError(f"only {len(free)} other classes are left to tune on, not {len(distinct)}")
    return tuple(free[distinct.index(name)] for name in names)


class PpoSettings(Settings):
    """The same from any run, so that starting points can be compared."""

    batch_steps: Count = 2000
    outer_lr: Positive = 7e-4
    ppo_epochs: Count = 6
    minibatches: Count = 8
    ppo_clip_ratio: Positive = 0.2
    max_grad_norm: NonNegative = 1.0
    gae_lambda: Fraction = 0.9
    critic_lr: Positive = 1e-3
    critic_epochs: Count = 4
    reset_moments: bool = True
    # By default, these three are on in Meta-World only.
    noise_correlation: Annotated[float, Field(ge=0, lt=1)] | None = None
    critic_first: bool | None = None
    patience: Annotated[int, Field(ge=0)] | None = None
    # These say what is maximised, and are the run's own unless given.
    gamma: Fraction | None = None
    entropy_bonus: NonNegative | None = None
    saturation_penalty: NonNegative | None = None


def _checked_for_ppo(given: dict[str, Any]) -> dict[str, Any]:
    return PpoSettings.parse(with_underscores(given)).model_dump(exclude_unset=True)


def _one_or_more(tasks: Any) -> Any:
    """Text lists classes, unless it holds one task's parameters."""
    is_params = isinstance(tasks, str) and tasks.lstrip().startswith(("[", "{"))
    return (
        [tasks] if is_params else tasks.replace(",", " ").split() if type(tasks) is str else tasks
    )


class ContinualSettings(AnalysisSettings):
    """Learn tasks in sequence, and score all of them on the way."""

    n_tasks: Annotated[Count, Field(le=1000)] | None = None
    """Tasks in the sequence; by default one of each class, or 5."""
    adapt_steps: Count | None = 3
    """Inner steps on each task."""
    tasks: Annotated[tuple[Any, ...], BeforeValidator(_one_or_more), Field(min_length=1)] | None = (
        None
    )
    """The sequence itself: [0.4,-0.4], a class, or door-close-v3:2 for the third drawn."""
    sequence: Literal["short", "cw10", "cw20"] | None = None
    """Meta-World classes by PPO, with the goal shown, a head for each and 200-step episodes."""
    learner: Literal["inner", "ppo"] = "inner"
    """How a task is learned: by the run's inner steps, or by PPO on all layers."""
    steps_per_task: Count | None = None
    """PPO's environment steps on each task; by default 100,000, or a named sequence's own."""
    ppo_settings: Annotated[Arguments, AfterValidator(_checked_for_ppo)] = {}  # noqa: RUF012
    """As in outer_lr=0.001. See docs/continual.md."""
    probe_steps: Count | None = None
    """PPO's steps in a test of plasticity, recovery or layers; a tenth, at most 20,000."""
    heads: Literal["shared", "per-task"] = "shared"
    """Whether each task has a head and a critic of its own."""
    head_start: Literal["best", "previous", "fresh"] = "fresh"
    """A task's own head: new, the last one, or the winner of a race."""
    reveal_task: bool = False
    """Show Meta-World's goal, in the three numbers that are otherwise zero."""
    protocol: Annotated[Several[Literal["sequential", "reset"]], Field(min_length=1)] = (
        "sequential",
    )
    """One learner through all tasks, or each task from the meta-policy; or both."""
    orders: Count | None = None
    """Orders, drawn afresh for each training seed. By default 3; Meta-World 2; --tasks or ppo 1."""
    goals: Annotated[Count, Field(le=50)] | None = None
    """Go through the classes this many times in one order, each time with other goals of them."""
    curve_points: Count | None = None
    """Times that all tasks are scored during each one; by default 1, or 4 under ppo."""
    transfer: bool | None = None
    """Also learn each task alone, for transfer_auc. By default under ppo, except in Meta-World."""
    transfer_layers: bool = False
    """Also begin each task with each subset of the layers kept, for their shares of transfer."""
    sparse: bool = False
    """For long sequences: score a task only at the start, when just learned, and at the end."""
    normalize: bool = False
    """Also give the metrics of returns divided by each task's largest magnitude."""
    remedy: OwnCode = "none"
    """none, l2, ewc, mas, si, packnet, rehearsal, shrink-perturb, redo, continual-backprop, or your
    own as file.py:name."""
    penalty: NonNegative | None = None
    """The remedy's strength; by default its own. 0 turns it off."""

    def usual_episodes(self, trial_episodes: int) -> int:
        """A state that is carried on may need longer than an empty one."""
        return 2 * trial_episodes

    @model_validator(mode="before")
    @classmethod
    def _with_the_sequences_own(cls, given: dict[str, Any]) -> dict[str, Any]:
        name = given.get("sequence")
        if not isinstance(name, str) or name not in SEQUENCES:
            return given
        for key in given.keys() & {"tasks", "n_tasks", "goals_per_class", "classes"}:
            raise ValueError(f"give sequence or {key}, not both")
        own = SEQUENCES[name]
        if given.get("split") == "validation":
            own = own | {"tasks": other_classes(own["tasks"])}
        return _THEIR_PROTOCOL | own | given

    @model_validator(mode="after")
    def _can_act(self) -> Self:
        if self.remedy != "none" and "sequential" not in self.protocol:
            raise ValueError("a remedy acts under the sequential protocol only")
        if self.head_start != "fresh" and self.heads != "per-task":
            raise ValueError(f"head_start {self.head_start} needs heads per-task")
        if self.head_start == "best" and self.learner != "ppo":
            raise ValueError("head_start best is a race, which only the ppo learner runs")
        if "sequential" not in self.protocol and (
            self.transfer_layers or self.head_start != "fresh"
        ):
            raise ValueError(
                "head_start and transfer_layers act under the sequential protocol only"
            )
        if self.sparse and self.curve_points:
            raise ValueError("give sparse or curve_points, not both")
        if self.goals and (self.orders or self.learner == "ppo"):
            raise ValueError("goals is for the inner learner, in one order. Choose that by tasks")
        if self.sequence and self.learner != "ppo":
            raise ValueError(
                "a named sequence is of whole classes, which only the ppo learner learns"
            )
        return self
