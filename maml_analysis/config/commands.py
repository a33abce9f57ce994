"""The settings of the commands that neither train nor analyse one run."""

from typing import Literal

from maml_analysis.config.base import Count, Location, NonNegative, PartName, Settings
from maml_analysis.config.family import Arguments, Ranges


class ImportSettings(Settings):
    """Turn a pytorch-maml-rl or exploring_meta folder, or a learn2learn state dict, into a run."""

    out: Location
    """The run folder to make."""
    env: PartName | None = None
    """The family it was trained on, where its files do not say."""
    algo: str | None = None
    """The method it was trained with, such as anil-trpo."""
    activation: Literal["relu", "tanh"] | None = None
    """The hidden layers' nonlinearity, where its files do not say."""
    inner_lr: NonNegative | None = None
    """The inner rate, for log-probabilities summed over action dimensions."""
    conventions: Literal["paper", "pytorch-maml-rl"] | None = None
    """Whose observations and action limits its environment had."""
    vary: Ranges | None = None
    """The attributes of a Gymnasium environment that make its tasks, as in g=2:12."""
    test_vary: Ranges | None = None
    """Other ranges for the test split."""
    env_kwargs: Arguments | None = None
    """Arguments of your environment or of a Gymnasium id, as in size=5."""
    max_path_length: Count | None = None
    """Steps in an episode, at most."""


class StudyPlace(Settings):
    out: Location | None = None
    """The study's folder; by default its own, or runs/NAME. Only what is missing there is done."""
    workers: Count | None = None
    """Cores to use; by default all."""
    scheduler: str | None = None
    """The address of a Dask scheduler to run on."""


class StudyExecution(StudyPlace):
    """Train and analyse everything that a study file lists, and write its report."""

    dry_run: bool = False
    """List the work and its environment steps, and do none of it."""
