"""Starting a task with a race between a new head and the best earlier one.

The earlier head that does best at once can still be worse than none, so both learn until one is
ahead. Every episode comes out of the task's budget, and is in its learning curve. A race halves the
speed of learning, so it must be short: a dead end that shows later is left to the plateau's cure.
"""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.special import bdtr

from maml_analysis.envs.episodes import Episodes
from maml_analysis.learning.critic import CriticState
from maml_analysis.learning.learners import Learner, Stream, Update
from maml_analysis.learning.method import Method
from maml_analysis.learning.parameters import Params
from maml_analysis.learning.ppo_learner import Budget, PpoLearner, Trainee
from maml_analysis.learning.remedies.applying import Applied
from maml_analysis.learning.sampling import TaskGroup
from maml_analysis.scores import Scores

FEWEST_UPDATES = 10
_TRYING, _RACING = 0.1, 0.1
"""Shares of a task's updates, at most."""
_RECENT, BY_CHANCE = 4, 0.05
"""The rivals are judged by so many updates, and by a two-sided sign test at this level."""


@dataclass
class Race(Learner):
    """The learner of one task. Once it has learned, the last fields say how the race went."""

    ppo: PpoLearner
    heads: Sequence[Params]
    """Of the earlier tasks, in their order."""
    begin: Callable[[Params], tuple[Params, Applied]]
    """The start with another head, and a remedy of its own."""
    method: Method = field(init=False)
    rival: int = field(init=False)
    has_rival_won: bool = field(init=False)
    steps: int = field(init=False)

    def __post_init__(self) -> None:
        self.method = self.ppo.method

    @property
    def updates(self) -> int:
        return self.ppo.updates

    def learn(
        self, task: TaskGroup, params: Params, critic: CriticState, remedy: Applied, stream: Stream
    ) -> Iterator[Update]:
        ppo, scores = self.ppo, task.family.scores
        new, budget = Trainee(ppo.exploring(params), critic, remedy, {}), ppo.budget(task)
        tried = yield from self._try_out(task, new, budget, stream)
        params, remedy = self.begin(self.heads[self.rival])
        rivals: Sequence[Trainee] = [new, Trainee(ppo.exploring(params), critic, remedy, {})]
        recent: deque[np.ndarray] = deque(maxlen=_RECENT)
        for number in range(tried + 1, tried + int(_RACING * self.updates) + 1):
            half = max(budget.episodes(number) // 2, 1)
            # With the same goals and noise, so that their episodes come in pairs.
            played, rivals = zip(
                *(ppo.update(task, own, half, stream, number) for own in rivals), strict=True
            )
            budget.spend(both := Episodes.joined(played))
            recent.append(outcomes(played[1], played[0], scores))
            pairs = np.concatenate(recent)
            self.has_rival_won, self.steps = bool(pairs.sum() > 0), budget.spent
            leader = rivals[self.has_rival_won]
            yield Update(both, leader.params, leader.critic, leader.remedy)
            if is_decided(pairs):
                break
        yield from ppo.go_on(task, leader, budget, stream, number + 1)

    def _try_out(
        self, task: TaskGroup, new: Trainee, budget: Budget, stream: Stream
    ) -> Generator[Update, None, int]:
        """Choose the `rival`, by the same few episodes of each head, in the place of some updates.

        Where there is not an episode for each, the earliest heads are left out.
        """
        batch = budget.episodes(1)
        room = int(_TRYING * self.updates) * batch
        places = range(len(self.heads))[-room:]
        each = min(math.ceil(batch / 4), room // len(places))
        updates = math.ceil(len(places) * each / batch) if len(places) > 1 else 0
        played, first = {}, task.family.scores.first
        for some in np.array_split(places, updates) if updates else ():
            for place in some.tolist():
                params = self.ppo.exploring(new.params | self.heads[place])
                played[place] = self.ppo.play(task, params, each, "try", *stream).episodes
            episodes = Episodes.joined([played[place] for place in some])
            budget.spend(episodes)
            yield Update(episodes, new.params, new.critic, new.remedy)
        merits = {k: first.sign * own.scored(first).mean() for k, own in played.items()}
        self.rival = max(reversed(places), key=lambda place: merits.get(place, 0))
        return updates


def outcomes(ours: Episodes, theirs: Episodes, scores: Scores) -> np.ndarray:
    """[episode]: 1 for a win, -1 for a loss, 0 for a draw. By the main score, then the first."""
    main, first = (
        np.sign(score.sign * (ours.scored(score) - theirs.scored(score))[0])
        for score in (scores.main, scores.first)
    )
    return np.where(np.abs(main) == 1, main, first)


def is_decided(pairs: np.ndarray) -> bool:
    wins, losses = (pairs > 0).sum(), (pairs < 0).sum()
    return bool(2 * bdtr(min(wins, losses), wins + losses, 0.5) <= BY_CHANCE)
