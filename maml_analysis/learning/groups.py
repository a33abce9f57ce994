"""Tasks, split into jobs."""

import math
from collections.abc import Sequence

from maml_analysis.envs.family import Family
from maml_analysis.envs.labelled import LabelledFamily
from maml_analysis.envs.tasks import Task
from maml_analysis.learning.method import Method
from maml_analysis.learning.recurrent.group import MemoryGroup
from maml_analysis.learning.sampling import TaskGroup
from maml_analysis.learning.supervised.group import LabelledGroup
from maml_analysis.seeding import derive_seed


def task_group(
    method: Method, family: Family, tasks: Sequence[Task], seeds: Sequence[int], first: int = 0
) -> TaskGroup:
    if isinstance(family, LabelledFamily):
        return LabelledGroup(method, family, tasks, seeds, first)
    kind = MemoryGroup if method.policy.network.has_memory else TaskGroup
    return kind(method, family, tasks, seeds, first)


def group_tasks(
    method: Method, family: Family, tasks: Sequence[Task], episodes: int, seed: int
) -> list[TaskGroup]:
    """Split tasks into jobs, by the family and the episode count but never by the worker count."""
    size = math.ceil(family.episodes_per_job / episodes)
    seeds = [derive_seed(seed, index) for index in range(len(tasks))]
    return [
        task_group(method, family, tasks[first : first + size], seeds[first : first + size], first)
        for first in range(0, len(tasks), size)
    ]
