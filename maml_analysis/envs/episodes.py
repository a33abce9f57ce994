"""Episodes, finished and in progress."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from maml_analysis.errors import InputError
from maml_analysis.scores import RETURN, SUCCESS, Score, Scores


@dataclass(frozen=True)
class Episodes:
    """Whole episodes, shaped [task, episode, time, ...]. Entries outside `mask` are zero."""

    observations: np.ndarray
    """What each action was chosen from."""
    actions: np.ndarray
    """As the policy gave them, before any clipping."""
    rewards: np.ndarray
    successes: np.ndarray | None
    """Each step's own flag, or None where the family has no such notion."""
    mask: np.ndarray
    final_observations: np.ndarray | None = None
    """[task, episode, :]: after the last step, in the episodes that are `truncated`."""
    truncated: np.ndarray | None = None
    """[task, episode]: whether a time limit ended it, so that it could have gone on."""
    outcomes: Mapping[str, np.ndarray] = field(default_factory=dict)
    """[task, episode] for each score that the family measures itself."""

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The episodes of the same tasks, as one set."""

        def join(values: Sequence[Any]) -> Any:
            if isinstance(values[0], Mapping):
                return {key: join([each[key] for each in values]) for key in values[0]}
            return None if values[0] is None else np.concatenate(values, axis=1)

        return cls(**join([vars(part) for part in parts]))

    def returns(self) -> np.ndarray:
        """[task, episode], undiscounted."""
        return np.where(self.mask, self.rewards, 0.0).sum(axis=2)

    def mean_return(self) -> np.ndarray:
        """[task]: the undiscounted return, averaged over episodes."""
        return np.asarray(self.returns().mean(axis=1))

    def mean_length(self) -> np.ndarray:
        return np.asarray(self.mask.sum(axis=2).mean(axis=1))

    def success_rate(self) -> np.ndarray:
        """[task]: the share of episodes in which any step succeeded, or NaN."""
        return np.asarray(self.scored(SUCCESS).mean(axis=1))

    def scored(self, score: Score) -> np.ndarray:
        """[task, episode]. NaN where the family does not report it."""
        if score.name in self.outcomes:
            return self.outcomes[score.name]
        if score.name == RETURN.name:
            return self.returns()
        if self.successes is None:
            return np.full(self.mask.shape[:2], np.nan)
        return np.asarray((self.successes & self.mask).any(axis=2), dtype=float)

    def mean_scores(self, scores: Scores) -> dict[str, np.ndarray]:
        """[task] for each."""
        return {score.name: self.scored(score).mean(axis=1) for score in scores}


class Simulation(ABC):
    """Episodes in progress, all in step with each other."""

    observations: np.ndarray
    """[task, episode, :] for the coming step."""

    def __init__(self, tasks: int, episodes: int, horizon: int) -> None:
        self.rewards = np.zeros((tasks, episodes, horizon))
        self.successes = np.zeros((tasks, episodes, horizon), dtype=bool)
        self.running = np.ones((tasks, episodes), dtype=bool)
        self.truncated = np.zeros((tasks, episodes), dtype=bool)  # By a time limit of its own.
        self.outcomes: dict[str, np.ndarray] = {}

    @abstractmethod
    def step(self, time: int, actions: np.ndarray) -> None:
        """Advance the running episodes; update `observations`, `running` and the scores."""

    def rewards_at(self, time: int) -> np.ndarray:
        """[task, episode], straight after that step, even if `finish` would compute them."""
        return self.rewards[:, :, time]

    def finish(self) -> None:  # noqa: B027
        """Fill in scores that are computed over whole trajectories."""

    def physics(self) -> tuple[Any, Any]:
        """The MuJoCo model and data of the first episode, for rendering."""
        raise InputError("only navigation, locomotion and Meta-World can be rendered")
