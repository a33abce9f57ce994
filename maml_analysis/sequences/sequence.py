"""Which tasks a continual analysis meets, and in which orders."""

import json
from collections import Counter
from collections.abc import Sequence
from math import factorial, prod
from typing import Any, NamedTuple

from maml_analysis.config.base import LIMITS
from maml_analysis.envs.abilities import UsersOwn, WholeClasses
from maml_analysis.envs.tasks import Task
from maml_analysis.errors import InputError
from maml_analysis.instruments.analysed_run import AnalysedRun
from maml_analysis.seeding import derive_seed, generator
from maml_analysis.sequences.settings import ContinualSettings

_Run = AnalysedRun[ContinualSettings]
_EASY_CLASSES = ("window-open", "button-press", "faucet-open", "handle-press", "drawer-close")
"""A test of plasticity is short, so its class must be one that is learned at once."""


class SequenceTask(NamedTuple):
    """The two differ for a whole class, which is scored on other goals than it is learned on."""

    learned_on: Task
    scored_on: Task


def task_sequence(analysed: _Run) -> list[SequenceTask]:
    settings = analysed.settings
    if settings.tasks:
        return [
            _whole_class(analysed, name) or _fixed(named_task(analysed, name))
            for name in settings.tasks
        ]
    family, classes = analysed.family, len(analysed.classes)
    # A validation sequence is as long as the one that it stands in for.
    stands_in = analysed.split == "validation" and not settings.classes
    length = len(family.classes(family.usual_split)) if stands_in else classes
    drawn = analysed.requested_tasks(length if length > 1 else 5)
    # With one class, as in ML1, a sequence is of its goals.
    return [(classes > 1 and _whole_class(analysed, task.name)) or _fixed(task) for task in drawn]


def goal_draws(analysed: _Run, tasks: Sequence[SequenceTask]) -> list[list[SequenceTask]]:
    """For each of `goals` passes, a task of the same class at each place. None comes twice."""
    settings, names = analysed.settings, [task.scored_on.name for task in tasks]
    if len(set(names)) < 2 or any(name not in names for name in settings.tasks or ()):
        raise InputError("goals needs a sequence of several classes, which names no goal itself")
    count, seed = settings.goals or 1, derive_seed(settings.seed, "analysis")
    decks = {
        name: iter(analysed.family.sample_tasks(count * times, seed, analysed.split, [name]))
        for name, times in Counter(names).items()
    }
    return [[_fixed(next(decks[name])) for name in names] for _ in range(count)]


def _fixed(task: Task) -> SequenceTask:
    return SequenceTask(task, task)


def _whole_class(analysed: _Run, name: Any) -> SequenceTask | None:
    """Inner steps adapt to one goal. PPO learns a class, unless a goal of it is named."""
    is_class = isinstance(name, str) and name[:1].isalpha() and ":" not in name
    family = analysed.family
    if analysed.settings.learner != "ppo" or not is_class or not isinstance(family, WholeClasses):
        return None
    scored = "validation" if analysed.split == "validation" else "test"
    return SequenceTask(*(family.whole_class(name, split) for split in ("train", scored)))


def orders(analysed: _Run, tasks: Sequence[SequenceTask]) -> dict[int, list[int]]:
    """Distinct orders, and so fewer than were asked for if the tasks have no more.

    Each is under an id, which seeds its episodes. No two training seeds share one.
    The orders are drawn afresh for each training seed, so that the seeds' spread covers theirs too.
    A sequence that the user listed comes first as it is, and so does the drawn one for seed 0.
    """
    settings, run_seed, names = analysed.settings, analysed.config.seed, list(map(repr, tasks))
    usual = 2 if analysed.family.costly else 3
    count = settings.orders or (1 if settings.tasks or settings.learner == "ppo" else usual)
    possible = factorial(len(names)) // prod(map(factorial, Counter(names).values()))
    rng = generator(settings.seed, "orders", *([run_seed] if run_seed else []))
    found = {tuple(names): list(range(len(names)))} if settings.tasks or not run_seed else {}
    while len(found) < min(count, possible):
        order = rng.permutation(len(names)).tolist()
        found.setdefault(tuple(names[index] for index in order), order)
    return dict(enumerate(found.values(), start=run_seed * count))


def fresh_task(analysed: _Run, order_id: int, sequence: list[SequenceTask]) -> SequenceTask:
    """A task outside the sequence, where the family has one."""
    met = [repr(task.scored_on) for task in sequence]
    if any(task.learned_on is not task.scored_on for task in sequence):
        easy = [found for name in _EASY_CLASSES if (found := _whole_class(analysed, name))]
        return next((task for task in easy if repr(task.scored_on) not in met), easy[0])
    seed = derive_seed(analysed.settings.seed, "fresh", order_id)
    drawn = [
        analysed.family.sample_tasks(1, seed + attempt, analysed.split, analysed.settings.classes)[
            0
        ]
        for attempt in range(5)
    ]
    return _fixed(next((task for task in drawn if repr(task) not in met), drawn[0]))


def named_task(analysed: AnalysedRun[Any], name: Any) -> Task:
    """A `Task`; parameters, as a list or its JSON; or a class with an optional `:goal` number."""
    family = analysed.family
    if isinstance(name, Task):
        return family.adopt(name)
    if not isinstance(name, str):
        return family.task_from(name)
    try:
        return family.task_from(json.loads(name))
    except json.JSONDecodeError:
        task_class, _, goal = name.partition(":")
    if isinstance(family, UsersOwn) and task_class not in family.classes(analysed.split):
        return analysed.family.task_from(name)
    if task_class not in family.classes(analysed.split) and task_class in family.classes("train"):
        raise InputError(f"{task_class} is a training class: add --split train")
    if goal and not (goal.isdecimal() and int(goal) < LIMITS["n_tasks"]):
        raise InputError(f"the goal in {name!r} must be a whole number below {LIMITS['n_tasks']:,}")
    seed = derive_seed(analysed.settings.seed, "analysis")
    return family.sample_tasks(int(goal or 0) + 1, seed, analysed.split, [task_class])[-1]
