"""Learning one task, and scoring a policy on one."""

import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from maml_analysis.envs.episodes import Episodes
from maml_analysis.envs.tasks import Task
from maml_analysis.instruments.analysed_policy import scored_rollout
from maml_analysis.instruments.analysed_run import AnalysedRun, Row
from maml_analysis.learning.critic import CriticState
from maml_analysis.learning.groups import task_group
from maml_analysis.learning.learners import Learner, Stream
from maml_analysis.learning.parameters import Params, as_one_task, copied
from maml_analysis.learning.remedies.applying import Applied
from maml_analysis.learning.remedies.remedy import Remedy
from maml_analysis.learning.sampling import Rollout, TaskGroup
from maml_analysis.scores import Scores
from maml_analysis.seeding import derive_seed
from maml_analysis.sequences.sequence import SequenceTask
from maml_analysis.sequences.setup import Setup
from maml_analysis.store.checkpoints import parameters_digest
from maml_analysis.workers.pool import check_cancelled

_UPDATES_REMEMBERED, _STATES_OF_AN_UPDATE, _NUMBERS_OF_AN_UPDATE = 8, 512, 2_000_000


class SeededTask(NamedTuple):
    """One task of a sequence, with the noise that it is learned and scored under."""

    learning: TaskGroup
    scoring: TaskGroup

    @classmethod
    def of(cls, setup: Setup, task: SequenceTask, number: int, stream: str = "episodes") -> Self:
        # By its name, a task has the same noise in any sequence, and is learned alone only once.
        key = repr(task.scored_on) if setup.is_long else number
        analysed, seed = setup.analysed, derive_seed(setup.settings.seed, stream, key)
        return cls(
            *(task_group(analysed.method, analysed.family, [t], [seed], number) for t in task)
        )

    @property
    def task(self) -> Task:
        return self.scoring.tasks[0]


def numbers_of(episodes: Episodes, scores: Scores) -> Row:
    """Each score, and then the standard error of those that are no rate."""
    row = {name: values.item() for name, values in episodes.mean_scores(scores).items()}
    for score in (score for score in scores if not score.is_rate):
        values = episodes.scored(score)[0]
        error = values.std(ddof=1) / math.sqrt(len(values)) if len(values) > 1 else math.nan
        row[f"{score.name}_error"] = float(error)
    return row


class Scorer:
    """The same task and parameters give the same episodes, so they are played once."""

    def __init__(self, analysed: AnalysedRun) -> None:
        self._analysed = analysed
        self._known: dict[tuple[int, str], Row] = {}

    def __call__(self, seeded: SeededTask, params: Params) -> Row:
        if (key := _key(seeded, params)) not in self._known:
            self.rollout(seeded, params)
        return self._known[key]

    def rollout(self, seeded: SeededTask, params: Params) -> Rollout:
        rollout = scored_rollout(self._analysed, seeded.scoring, as_one_task(params))
        self._known[_key(seeded, params)] = numbers_of(rollout.episodes, self._analysed.declared)
        return rollout


def _key(seeded: SeededTask, params: Params) -> tuple[int, str]:
    return seeded.scoring.seeds[0], parameters_digest(params)


class Learned(NamedTuple):
    params: Params
    critic: CriticState
    states: Tensor
    """[N, :]: some that the last updates learned from, in random order."""
    curve: list[Row]
    """The task's score before each update."""
    env_steps: int
    remedy: Applied
    retries: int


def learn(
    learner: Learner,
    seeded: SeededTask,
    params: Params,
    critic: CriticState,
    remedy: Remedy,
    stream: Stream,
    score: Scorer | None = None,
    watch: Callable[[int, Params], None] = lambda number, params: None,
) -> Learned:
    """`watch` sees the parameters after each update, with its number from 1.

    The curve is by `score`; or else by the learner's own episodes, which cost nothing more.
    """
    applied = Applied(remedy)
    params = applied.before_task(params)
    (rng,) = seeded.learning.generators("remembered", *stream)
    recent: deque[np.ndarray] = deque(maxlen=_UPDATES_REMEMBERED)
    curve, env_steps, retries, declared = [], 0, 0, seeded.learning.family.scores
    for update in learner.learn(seeded.learning, params, critic, applied, stream):
        check_cancelled()
        curve.append(score(seeded, params) if score else numbers_of(update.episodes, declared))
        episodes, params, critic, applied, is_a_new_try = update
        retries += is_a_new_try
        states = episodes.observations[episodes.mask]
        count = min(_STATES_OF_AN_UPDATE, _NUMBERS_OF_AN_UPDATE // states.shape[1] + 1)
        recent.append(states[rng.permutation(len(states))[:count]])
        env_steps += len(states)
        watch(len(curve), params)
    seen = rng.permutation(np.concatenate(recent))
    dtype = learner.method.policy.network.inputs.dtype
    kept = torch.from_numpy(seen.astype(dtype) if seen.dtype.kind == "f" else seen)
    return Learned(copied(params), copied(critic), kept, curve, env_steps, applied, retries)
