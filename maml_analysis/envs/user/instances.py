"""The instances of a user's environment that one process holds, and the tasks that they share."""

import sys
import weakref
from collections import deque
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from gymnasium import Env

from maml_analysis.envs.family import Task
from maml_analysis.errors import InputError
from maml_analysis.seeding import generator
from maml_analysis.user_code.calling import reporting_faults, seeded_globals
from maml_analysis.user_code.identity import Definitions, definitions_in, packed, unpacked
from maml_analysis.user_code.loading import Code, modules_of

_imports: deque[tuple[Path, Definitions]] = deque(maxlen=64)


class Instances:
    """They are made when first needed, and closed when nothing refers to them any more."""

    def __init__(self, code: Code) -> None:
        self.code, self._make = code, code.load()
        self.definitions = definitions_in(code.namespace)
        _imports.append((code.file, self.definitions))
        self._made: list[Any] = []
        weakref.finalize(self, _close, self._made)

    def __reduce__(self) -> tuple[Any, ...]:
        return _in_this_worker, (self.code,)

    def first(self, count: int) -> list[Any]:
        while len(self._made) < count:
            # The same seed each time, since any instance may serve any episode.
            with seeded_globals(generator(0)), reporting_faults(self.code.name, "while being made"):
                env = self._make()
            if any(env is other for other in self._made):
                raise InputError(f"{self.code.name} must return a new environment at each call")
            self._made.append(env)
        return self._made[:count]

    def task(self, params: Any) -> Task:
        """A task that these instances drew."""
        task = _UserTask("task", params)
        task.instances = self
        return task

    def adopt(self, task: Task) -> Task:
        """The same task, if it was made with another import of the user's file."""
        if getattr(task, "instances", None) is self:
            return task
        modules = (sys.modules[name] for name in modules_of([self.code.file]))
        senders: list[Definitions] = [definitions_in(vars(module)) for module in modules]
        senders += [definitions for file, definitions in _imports if file == self.code.file]
        known = [{k: v for k, v in each.items() if k in self.definitions} for each in senders]
        return self.task(unpacked(packed(task.params, self.definitions, *known), self.definitions))


class _UserTask(Task):
    instances: Instances

    def __repr__(self) -> str:
        return repr(Task(*self))

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrived, (self.instances, packed(self.params, self.instances.definitions))


def _arrived(instances: Instances, content: bytes) -> Task:
    return instances.task(unpacked(content, instances.definitions))


@lru_cache(maxsize=2)
def _in_this_worker(code: Code) -> Instances:
    """Kept from job to job, since making an environment can be slow."""
    return Instances(code)


def _close(envs: list[Any]) -> None:
    for env in envs:
        with suppress(Exception):  # The work is done, and must not be lost to a faulty `close`.
            env.close()


def attribute_of(env: Any, name: str) -> Any:
    """An attribute of the environment or of any wrapper around it, or None."""
    if isinstance(env, Env) and env.has_wrapper_attr(name):
        return env.get_wrapper_attr(name)
    return getattr(env, name, None)
