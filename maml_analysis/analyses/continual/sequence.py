"""Which tasks a continual analysis meets, and in which orders."""

import json
from typing import Any

from maml_analysis.analyses.continual.settings import ContinualSettings
from maml_analysis.config.base import LIMITS
from maml_analysis.envs.family import Task
from maml_analysis.errors import InputError
from maml_analysis.instruments.subject import Subject
from maml_analysis.seeding import derive_seed, generator

_Subject = Subject[ContinualSettings]


def task_sequence(subject: _Subject) -> list[Task]:
    settings = subject.settings
    if settings.tasks:
        return [named_task(subject, name) for name in settings.tasks]
    classes = len(subject.classes)
    return subject.requested_tasks(classes if classes > 1 else 5)


def orders(subject: _Subject, tasks: int) -> dict[int, list[int]]:
    """Each order under its id, which seeds its episodes. No two training seeds share an id.

    The orders are drawn afresh for each training seed, so that the seeds' spread covers theirs too.
    A sequence that the user listed comes first as it is, and so does the drawn one for seed 0.
    """
    settings, run_seed = subject.settings, subject.config.seed
    usual = 2 if subject.family.costly else 3
    count = settings.orders or (1 if settings.tasks else usual)
    rng = generator(settings.seed, "orders", *([run_seed] if run_seed else []))
    found = [list(range(tasks))] if settings.tasks or not run_seed else []
    found += [rng.permutation(tasks).tolist() for _ in range(count - len(found))]
    return dict(enumerate(found, start=run_seed * count))


def fresh_task(subject: _Subject, order_id: int, sequence: list[Task]) -> Task:
    """A task outside the sequence, where the family has one."""
    seed = derive_seed(subject.settings.seed, "fresh", order_id)
    drawn = [
        subject.family.sample_tasks(1, seed + attempt, subject.split, subject.settings.classes)[0]
        for attempt in range(5)
    ]
    return next((task for task in drawn if repr(task) not in map(repr, sequence)), drawn[0])


def named_task(subject: Subject[Any], name: Any) -> Task:
    """A `Task`; parameters, as a list or its JSON; or a class with an optional `:goal` number."""
    family = subject.family
    if isinstance(name, Task):
        return family.adopt(name)
    if not isinstance(name, str):
        return family.task_from(name)
    try:
        return family.task_from(json.loads(name))
    except json.JSONDecodeError:
        task_class, _, goal = name.partition(":")
    if task_class not in family.classes(subject.split) and task_class in family.classes("train"):
        raise InputError(f"{task_class} is a training class: add --split train")
    if goal and not (goal.isdecimal() and int(goal) < LIMITS["n_tasks"]):
        raise InputError(f"the goal in {name!r} must be a whole number below {LIMITS['n_tasks']:,}")
    seed = derive_seed(subject.settings.seed, "analysis")
    return family.sample_tasks(int(goal or 0) + 1, seed, subject.split, [task_class])[-1]
