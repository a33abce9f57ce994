"""Which tasks a continual analysis meets, and in which orders."""

import json
from typing import Any

from maml_analysis.analyses.subject import Subject
from maml_analysis.config.analyses import ContinualSettings
from maml_analysis.envs.family import Task
from maml_analysis.errors import InputError
from maml_analysis.seeding import derive_seed, generator

_Subject = Subject[ContinualSettings]


def task_sequence(subject: _Subject) -> list[Task]:
    settings = subject.settings
    if settings.tasks:
        return [named_task(subject, name) for name in settings.tasks]
    classes = len(subject.classes)
    return subject.requested_tasks(classes if classes > 1 else 5)


def orders(subject: _Subject, tasks: int) -> list[list[int]]:
    """The order as drawn, then shuffled ones."""
    usual = 2 if subject.family.costly else 3
    count = subject.settings.orders or (1 if subject.settings.tasks else usual)
    rng = generator(subject.settings.seed, "orders")
    return [list(range(tasks)), *(rng.permutation(tasks).tolist() for _ in range(count - 1))]


def fresh_task(subject: _Subject, order: int, sequence: list[Task]) -> Task:
    """A task outside the sequence, where the family has one."""
    seed = derive_seed(subject.settings.seed, "fresh", order)
    drawn = [
        subject.family.sample_tasks(1, seed + attempt, subject.split, subject.settings.classes)[0]
        for attempt in range(5)
    ]
    return next((task for task in drawn if repr(task) not in map(repr, sequence)), drawn[0])


def named_task(subject: Subject[Any], name: Any) -> Task:
    """A `Task`; parameters, as a list or its JSON; or a class with an optional `:goal` number."""
    family = subject.family
    if isinstance(name, Task):
        return name
    if not isinstance(name, str):
        return family.task_from(name)
    try:
        return family.task_from(json.loads(name))
    except json.JSONDecodeError:
        task_class, _, goal = name.partition(":")
    if task_class not in family.classes(subject.split) and task_class in family.classes("train"):
        raise InputError(f"{task_class} is a training class: add --split train")
    if goal and not goal.isdecimal():
        raise InputError(f"the goal in {name!r} must be a whole number")
    seed = derive_seed(subject.settings.seed, "analysis")
    return family.sample_tasks(int(goal or 0) + 1, seed, subject.split, [task_class])[-1]
