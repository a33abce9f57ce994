"""The instances of a user's environment that one process holds, and the tasks that they share."""

import copy
import inspect
import sys
import uuid
import weakref
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import gymnasium
from gymnasium import Env
from gymnasium.envs.registration import EnvSpec, load_env_creator

from maml_analysis.config.family_names import EXAMPLES
from maml_analysis.envs.tasks import Task
from maml_analysis.errors import InputError, unknown_name
from maml_analysis.seeding import generator
from maml_analysis.user_code.calling import reporting_faults, seeded_globals
from maml_analysis.user_code.identity import Definitions, definitions_in, packed, unpacked
from maml_analysis.user_code.loading import UNKNOWN, Code, modules_of
from maml_analysis.user_code.reference import Reference, short_name
from maml_analysis.user_code.sources import is_installed

ANY_OTHER = "**"
"""Among a constructor's parameters, if it takes keywords that it does not name."""
_imports: deque[tuple[Path | None, Definitions]] = deque(maxlen=64)


@dataclass(frozen=True, eq=False)
class Recipe:
    """How to make an instance: from a user's code, or from Gymnasium's record of an id."""

    name: str
    code: Code | None
    spec: EnvSpec | None
    arguments: Mapping[str, Any]
    token: uuid.UUID = field(default_factory=uuid.uuid4)

    @classmethod
    def of(cls, name: str, arguments: Mapping[str, Any]) -> Self:
        code = name.code if isinstance(name, Reference) else None
        wanted = short_name(name)
        if code and isinstance(code.target, EnvSpec):
            return cls(str(name), code, code.target, arguments)
        if code and (code.file is None or wanted.isidentifier()):
            return cls(str(name), code, None, arguments)
        if code:  # As in Gymnasium, `module:Id-v0` imports the module that registers the id.
            _ = code.namespace
        # The record travels to the workers, which may never see the id registered.
        by_name = {key.lower(): spec for key, spec in gymnasium.registry.items()}
        if wanted.lower() not in by_name:
            raise unknown_name("family or Gymnasium id", wanted, [*EXAMPLES, *gymnasium.registry])
        return cls(str(name), code, by_name[wanted.lower()], arguments)

    @property
    def digest(self) -> str | None:
        if self.code or not self.spec:
            return self.code.digest if self.code else None
        entry = self.spec.entry_point
        with suppress(InputError):
            code = (
                Code.named(entry, Path.cwd()) if isinstance(entry, str) else Code.holding("", entry)
            )
            return None if code.file and is_installed(code.file) else code.digest
        return None

    def as_reference(self) -> Reference | None:
        """An id that the user's program registered, together with its record."""
        if self.code or not self.spec or str(self.spec.entry_point).startswith("gymnasium."):
            return None
        reference = Reference(self.name, self.spec)
        reference.code = Code(self.name, self.digest or UNKNOWN, target=self.spec)
        return reference

    @property
    def parameters(self) -> dict[str, Any]:
        """The constructor's that can be named, each with the value that it would get."""
        maker = self.spec.entry_point if self.spec else self.code and self.code.load()
        maker = load_env_creator(maker) if isinstance(maker, str) else maker
        own = inspect.signature(maker).parameters.values() if callable(maker) else ()
        given = {**(self.spec.kwargs if self.spec else {}), **self.arguments}
        named = (
            each for each in own if each.kind in (each.KEYWORD_ONLY, each.POSITIONAL_OR_KEYWORD)
        )
        rest = dict.fromkeys(ANY_OTHER for each in own if each.kind is each.VAR_KEYWORD)
        return {each.name: given.get(each.name, each.default) for each in named} | rest

    def make(self, changes: Mapping[str, Any]) -> Any:
        arguments = {**self.arguments, **changes}
        if self.spec:
            return gymnasium.make(self.spec, **{"disable_env_checker": True, **arguments})
        made = self.code and self.code.load()
        if not callable(made):
            cause = "each episode needs an instance of its own"
            raise InputError(f"give the class of {self.name}, or a function that makes it: {cause}")
        return made(**copy.deepcopy(arguments))

    def __hash__(self) -> int:
        return hash(self.token)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Recipe) and self.token == other.token


class Instances:
    """They are made when first needed, and closed when nothing refers to them any more."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self.rollouts = recipe, 0
        self.first_episode: Any = None
        """One to play again now and then, with its task."""
        self._file = recipe.code.file if recipe.code else None
        self.definitions = (
            definitions_in(recipe.code.namespace) if recipe.code and self._file else {}
        )
        _imports.append((self._file, self.definitions))
        self._made: dict[int, tuple[Mapping[str, Any], Any]] = {}
        weakref.finalize(self, _close, self._made)

    def __reduce__(self) -> tuple[Any, ...]:
        return _in_this_worker, (self.recipe,)

    def first(self, count: int) -> list[Any]:
        """As they are, for whatever does not depend on the task."""
        return [self._made[n][1] if n in self._made else self.at(n, {}) for n in range(count)]

    def at(self, place: int, changes: Mapping[str, Any]) -> Any:
        """One whose constructor had these arguments too. It displaces one that had others."""
        if place in self._made and self._made[place][0] != changes:
            _close({place: self._made.pop(place)})
        if place not in self._made:
            self._made[place] = changes, self._new(changes)
        return self._made[place][1]

    @contextmanager
    def spare(self, changes: Mapping[str, Any]) -> Iterator[Any]:
        env = self._new(changes)
        try:
            yield env
        finally:
            _close({0: (changes, env)})

    def renew(self) -> None:
        """Close those that may have played."""
        _close(self._made)

    def _new(self, changes: Mapping[str, Any]) -> Any:
        # The same seed each time, since any instance may serve any episode.
        with seeded_globals(generator(0)), reporting_faults(self.recipe.name, "while being made"):
            env = self.recipe.make(changes)
        if any(env is other for _, other in self._made.values()):
            raise InputError(f"{self.recipe.name} must return a new environment at each call")
        return env

    def task(self, params: Any) -> Task:
        """A task that these instances drew."""
        task = _UserTask("task", params)
        task.instances = self
        return task

    def adopt(self, task: Task) -> Task:
        """The same task, if it was made with another import of the user's file."""
        if getattr(task, "instances", None) is self or self._file is None:
            return task
        modules = (sys.modules[name] for name in modules_of([self._file]))
        senders: list[Definitions] = [definitions_in(vars(module)) for module in modules]
        senders += [definitions for file, definitions in _imports if file == self._file]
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
def _in_this_worker(recipe: Recipe) -> Instances:
    """Kept from job to job, since making an environment can be slow."""
    return Instances(recipe)


def _close(made: dict[int, tuple[Mapping[str, Any], Any]]) -> None:
    while made:
        with suppress(Exception):  # The work is done, and must not be lost to a faulty `close`.
            made.popitem()[1][1].close()


def attribute_of(env: Any, name: str) -> Any:
    """An attribute of the environment or of any wrapper around it, or None."""
    if isinstance(env, Env) and env.has_wrapper_attr(name):
        return env.get_wrapper_attr(name)
    return getattr(env, name, None)
