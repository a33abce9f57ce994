"""Settings of a task family. Left unset, each takes the family's own value."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator

from maml_analysis.config.base import Count, Index, NonNegative, Positive, Real, Settings, Several


def _low_then_high(bounds: tuple[float, ...]) -> tuple[float, ...]:
    if len(bounds) != 2 or bounds[0] > bounds[1]:
        raise ValueError("expected two numbers, low then high")
    return bounds


Bounds = Annotated[Several[Real], AfterValidator(_low_then_high)]


class FamilySettings(Settings):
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
    conventions: Literal["paper", "pytorch-maml-rl"] | None = None
    """Whose observations, action limits and control step (navigation, bandits, locomotion)."""
    one_hot: bool | None = None
    """Append a one-hot of the task's class to observations (Meta-World)."""
    stock_stepping: bool | None = None
    """Use Meta-World's own step function for every class. Slower, with the same results."""
    benchmark_seed: Index | None = None
    """The seed of Meta-World's goals, apart from the run's seed."""
    reward_version: Literal["v2"] | None = None
    """Meta-World's reward functions, for the record."""
    reveal_task: bool | None = None
    """Show the task's parameters to the policy, as the oracle baselines do."""

    def family_settings(self) -> dict[str, Any]:
        return self.model_dump(include=set(FamilySettings.model_fields), exclude_none=True)


def names_code(env: str) -> bool:
    """Whether `env` is a user's `file.py:callable` or `module:callable`."""
    return ":" in env
