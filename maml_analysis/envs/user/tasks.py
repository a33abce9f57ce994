"""Tasks that the environment draws and sets by methods of its own."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from maml_analysis.envs.user.instances import attribute_of
from maml_analysis.envs.user.varied import numeric_attributes
from maml_analysis.errors import InputError


@dataclass(frozen=True)
class OwnTasks:
    """`sample_tasks(n)`, which may take `split`; and `set_task(task)` or `reset_task(task)`."""

    owner: str

    def check(self, env: Any) -> None:
        if not callable(attribute_of(env, "sample_tasks")):
            raise InputError(
                f"{self.owner} has no method sample_tasks, and meta-learning needs many tasks. "
                "Vary its attributes, as in --vary NAME=LOW:HIGH, or give it sample_tasks(n) and "
                f"set_task(task). {numeric_attributes(getattr(env, 'unwrapped', env))}"
            )
        self.setter(env)

    def setter(self, env: Any) -> Callable[[Any], Any]:
        for name in ("set_task", "reset_task"):
            if callable(method := attribute_of(env, name)):
                return method
        raise InputError(f"{self.owner}: the environment has no method set_task or reset_task")

    def draw(self, env: Any, n: int, rng: np.random.Generator, split: str) -> Sequence[Any]:
        sample = attribute_of(env, "sample_tasks")
        takes_split = "split" in inspect.signature(sample).parameters
        # One that knows only two splits may well take any other word for the test split.
        if split == "validation" and split not in _listed_splits(env):
            split = "train"
        return list(sample(n, split=split) if takes_split else sample(n))

    def arguments(self, params: Any) -> dict[str, Any]:
        """Those of the constructor that an instance for this task needs."""
        return {}

    def apply(self, env: Any, params: Any) -> None:
        self.setter(env)(params)

    def check_applied(self, env: Any, params: Any) -> None:
        pass


def _listed_splits(env: Any) -> Sequence[Any]:
    listed = attribute_of(env, "splits")
    return listed if isinstance(listed, list | tuple) else ()
