"""Settings of a task family. Left unset, each takes the family's own value."""

import ast
import json
import re
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from maml_analysis.config.base import (
    Count,
    Index,
    Location,
    NonNegative,
    Positive,
    Real,
    Settings,
    Several,
)

UNCHECKED = "unchecked"
"""The conventions of a user's environment that is taken as it comes: see docs/run-format.md."""


def _low_then_high(bounds: tuple[float, ...]) -> tuple[float, ...]:
    if len(bounds) != 2 or bounds[0] > bounds[1]:
        raise ValueError("expected two numbers, low then high")
    return bounds


Bounds = Annotated[Several[Real], AfterValidator(_low_then_high)]


def _pairs(value: Any) -> Any:
    """A mapping; or its `name=value` pairs, or its JSON, as text."""
    if not isinstance(value, str | list | tuple):
        return value
    words = [value] if isinstance(value, str) else list(map(str, value))
    if "".join(words).lstrip().startswith("{"):
        return json.loads(" ".join(words))
    pairs = [part.partition("=") for word in words for part in re.split(r"[,\s]+(?=[\w.]+=)", word)]
    if not all(equals for _, equals, _ in pairs) or len({p[0] for p in pairs}) < len(pairs):
        raise ValueError("expected name=value, once for each name")
    return {name.strip(): _literal(text.strip()) for name, _, text in pairs}


def _literal(text: str) -> Any:
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError):
            return parse(text)
    return text


def _as_stored(arguments: dict[str, Any]) -> dict[str, Any]:
    """As they will come back from the run folder, so that a resume sees the same."""
    try:
        return dict(json.loads(json.dumps(arguments, allow_nan=False)))
    except (TypeError, ValueError):
        plain = "numbers, text, lists and mappings. Bind other objects with functools.partial"
        raise ValueError(f"they are stored with the run, so they must be {plain}") from None


_Range = Annotated[Bounds, BeforeValidator(lambda x: x.replace(":", " ") if type(x) is str else x)]
Ranges = Annotated[dict[str, _Range], BeforeValidator(_pairs)]
Arguments = Annotated[dict[str, Any], BeforeValidator(_pairs), AfterValidator(_as_stored)]


class FamilySettings(Settings):
    vary: Ranges | None = None
    """Make tasks by drawing attributes of a Gymnasium environment, as in g=2:12 m=0.5:2."""
    test_vary: Ranges | None = None
    """Other ranges for the test split, as in g=12:15."""
    env_kwargs: Arguments | None = None
    """Arguments of your environment or of a Gymnasium id, as in size=5."""
    max_path_length: Count | None = None
    """Steps in an episode, at most."""
    task_range: Bounds | None = None
    """Low and high end of the goal's coordinates or speed."""
    action_scale: Positive | None = None
    """What actions are multiplied by (navigation, locomotion)."""
    control_step: Positive | None = None
    """Simulated seconds between actions (locomotion)."""
    reset_noise: NonNegative | None = None
    """Multiplies the noise on the first state (locomotion)."""
    alive_bonus: Real | None = None
    """Reward for each step the ant stays within its height range."""
    conventions: Literal["paper", "pytorch-maml-rl", "unchecked"] | None = None
    """Whose observations, action limits and control step (navigation, bandits, locomotion)."""
    one_hot: bool | None = None
    """Append a one-hot of the task's class to observations (Meta-World)."""
    show_goal: bool | None = None
    """Fill the goal into the last three observed numbers (Meta-World)."""
    stock_stepping: bool | None = None
    """Use Meta-World's own step function. Slower, with the same results."""
    benchmark_seed: Index | None = None
    """The seed of Meta-World's goals, independent of the run's seed."""
    validation_classes: Annotated[Several[str], Field(min_length=1)] | None = None
    """Training classes to hold out, as the validation split (ML10, ML45)."""
    reward_version: Literal["v2"] | None = None
    """Meta-World's reward functions, for the record."""
    data: Location | None = None
    """An .npz file, or folders of images (few-shot); or a copy of Omniglot."""
    ways: Count | None = None
    """Classes in a task (few-shot, omniglot); by default 5."""
    shots: Count | None = None
    """Samples of each class to adapt on; by default 1, and 5 points of a sinusoid."""
    queries: Count | None = None
    """Samples of each class in a scored batch; by default 1 image, 5 vectors or 10 points."""
    image_size: Annotated[Count, Field(le=512)] | None = None
    """Resize images to a square of this side. By default files get at most 32, and arrays stay."""
    reveal_task: bool | None = None
    """Show the task's parameters to the policy, as the oracle baselines do."""

    def family_settings(self) -> dict[str, Any]:
        return self.model_dump(include=set(FamilySettings.model_fields), exclude_none=True)
