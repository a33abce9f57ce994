"""Where a user's tasks come from: the environment's own methods, or its varied attributes."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from maml_analysis.envs.user.instances import attribute_of
from maml_analysis.errors import InputError, nearest_name

Ranges = Mapping[str, tuple[float, ...]]


@dataclass(frozen=True)
class OwnTasks:
    """`sample_tasks(n)`, which may take `split`; and `set_task(task)` or `reset_task(task)`."""

    owner: str

    def check(self, env: Any) -> None:
        if not callable(attribute_of(env, "sample_tasks")):
            raise InputError(
                f"{self.owner} has no method sample_tasks, and meta-learning needs many tasks. "
                "Vary its attributes, as in --vary NAME=LOW:HIGH, or give it sample_tasks(n) and "
                f"set_task(task). {_listing(getattr(env, 'unwrapped', env))}"
            )
        self._setter(env)

    def _setter(self, env: Any) -> Callable[[Any], Any]:
        for name in ("set_task", "reset_task"):
            if callable(method := attribute_of(env, name)):
                return method
        raise InputError(f"{self.owner}: the environment has no method set_task or reset_task")

    def draw(self, env: Any, n: int, rng: np.random.Generator, split: str) -> Sequence[Any]:
        sample = attribute_of(env, "sample_tasks")
        takes_split = "split" in inspect.signature(sample).parameters
        return list(sample(n, split=split) if takes_split else sample(n))

    def apply(self, env: Any, params: Any) -> None:
        self._setter(env)(params)

    def check_applied(self, env: Any, params: Any) -> None:
        pass


@dataclass(frozen=True)
class VariedAttributes:
    """A task is a value of each attribute, drawn uniformly. `a.b.2` stands for `env.a.b[2]`."""

    owner: str
    train: Ranges
    test: Ranges

    @property
    def names(self) -> list[str]:
        return list(self.train)

    def check(self, env: Any) -> None:
        for name in self.names:
            self._find(env, name)

    def draw(self, env: Any, n: int, rng: np.random.Generator, split: str) -> Sequence[Any]:
        ranges = {**self.train, **(self.test if split == "test" else {})}
        low, high = np.transpose([ranges[name] for name in self.names])
        return list(rng.uniform(low, high, (n, len(low))).tolist())

    def apply(self, env: Any, params: Any) -> None:
        if np.shape(params) != (len(self.names),):
            raise InputError(
                f"a task of {self.owner} is a value for each of {self.names}: {params}"
            )
        for name, value in zip(self.names, params, strict=True):
            holder, key = self._find(env, name)
            if isinstance(key, int) or isinstance(holder, dict):
                holder[key] = value
            else:
                setattr(holder, key, value)

    def check_applied(self, env: Any, params: Any) -> None:
        """After `reset`."""
        for name, value in zip(self.names, params, strict=True):
            if not np.isclose(_item(*self._find(env, name)), value, rtol=1e-6):
                raise InputError(f"{self.owner} does not keep the value of {name} through a reset")

    def _find(self, env: Any, name: str) -> tuple[Any, Any]:
        """What holds the number, and its name or index there."""
        first, *rest = keys = [int(key) if key.isdecimal() else key for key in name.split(".")]
        # The innermost that has it, since that is where `step` reads it.
        layers = [env]
        while hasattr(layers[-1], "env") and hasattr(layers[-1], "unwrapped"):
            layers.append(layers[-1].env)
        holder = next((each for each in layers[::-1] if hasattr(each, str(first))), layers[-1])
        for depth, key in enumerate(keys):
            try:
                value = _item(holder, key)
            except (AttributeError, LookupError, TypeError):
                nearest = nearest_name(key, _numbers_of(holder))
                hint = f" Did you mean {nearest!r}?" if nearest else ""
                raise InputError(
                    f"{self.owner} has no attribute {name!r}.{hint} {_listing(holder)}"
                ) from None
            holder = value if depth < len(rest) else holder
        if not _is_number(value):
            hint = (
                f"Name an element, as in {name}.0" if hasattr(value, "__len__") else _listing(value)
            )
            raise InputError(f"{name} of {self.owner} is not a number. {hint}")
        return holder, keys[-1]


def _item(holder: Any, key: Any) -> Any:
    return holder[key] if isinstance(key, int) or isinstance(holder, dict) else getattr(holder, key)


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _numbers_of(holder: Any) -> list[str]:
    members = holder.items() if isinstance(holder, dict) else inspect.getmembers_static(holder)
    return [str(name) for name, value in members if _is_number(value) and str(name)[:2] != "__"]


def _listing(holder: Any) -> str:
    return f"Its numeric attributes: {', '.join(_numbers_of(holder)) or 'none'}."
