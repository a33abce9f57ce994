"""Tasks that are values of an environment's attributes."""

import inspect
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from maml_analysis.envs.user.instances import ANY_OTHER, Instances
from maml_analysis.envs.user.source_code import derived_once, layers_of
from maml_analysis.envs.user.state import state_of
from maml_analysis.errors import EnvironmentFault, InputError, nearest_name

Ranges = Mapping[str, tuple[float, ...]]

_CARTPOLE = "gymnasium.envs.classic_control.cartpole"
_CARTPOLES_SUMS = ("total_mass", "polemass_length")
_COMPILED = ("geom_size", "geom_pos", "geom_quat")
"""MuJoCo's compiler works out bounding volumes and masses from these, and nothing else can."""


@dataclass(frozen=True)
class VariedAttributes:
    """A task is a value of each attribute, drawn uniformly. `a.b.2` stands for `env.a.b[2]`."""

    owner: str
    train: Ranges
    test: Ranges
    whole: frozenset[str] = frozenset()
    """Those that take whole numbers only."""
    constructed: frozenset[str] = frozenset()
    """Those that go to the constructor, which works out others from them."""
    is_consistent: bool = False
    """Whether what follows from an attribute is brought up to date."""

    @property
    def names(self) -> list[str]:
        return list(self.train)

    def check(self, env: Any) -> None:
        for name in self.names:
            if name not in self.constructed and _is_read_only(*self.find(env, name)):
                raise InputError(f"{name} of {self.owner} cannot be set. Vary what it follows from")

    def made_consistent(self, instances: Instances) -> Self:
        """With each attribute's kind, as far as it shows without an episode."""
        (env,), takes = instances.first(1), instances.recipe.parameters
        whole, constructed = set(), set()
        for name in self.names:
            if name in _CARTPOLES_SUMS and _is_cartpole(layers_of(env)[-1]):
                raise InputError(f"{name} follows from masscart, masspole and length: vary those")
            bounds, is_held = self.train[name], any(hasattr(k, name) for k in layers_of(env))
            is_taken = name in takes or (
                ANY_OTHER in takes and name.isidentifier() and _takes(instances, name, bounds)
            )
            is_held = is_held or not is_taken
            usual = _item(*self.find(env, name)) if is_held else takes.get(name)
            if isinstance(usual, Integral) and not any(bound % 1 for bound in bounds):
                whole.add(name)
            other = max(bounds, key=lambda bound: bound != usual)
            other = int(other) if name in whole else other
            if is_taken and not (is_held and self._is_just_kept(instances, name, other)):
                constructed.add(name)
        return replace(
            self, whole=frozenset(whole), constructed=frozenset(constructed), is_consistent=True
        )

    def _is_just_kept(self, instances: Instances, name: str, value: float) -> bool:
        """Whether setting it gives what the constructor would."""
        with instances.spare({}) as assigned, instances.spare({name: value}) as made:
            if _is_read_only(*(place := self.find(assigned, name))):
                return False
            _assign(*place, value)
            return _are_alike(assigned, made)

    def stale(self, env: Any) -> str | None:
        """In words, something that follows from an attribute, and that would not follow it."""
        inner = layers_of(env)[-1]
        for name in (name for name in self.names if name not in self.constructed):
            holder, _ = self.find(env, name)
            followers = derived_once(holder, name) if "." not in name else []
            if _is_cartpole(inner):
                followers = [each for each in followers if each not in _CARTPOLES_SUMS]
            if _model_in(inner, name) and name.split(".")[1] in _COMPILED:
                cause = f"MuJoCo works out bounding volumes from {name} only when it compiles"
                return f"{cause}. Vary a body's place, or compile the model anew in set_task"
            if followers := [k for k in followers if k not in self.names and "space" not in k]:
                cause = f"it works out {followers[0]} from {name} only when it is made"
                return f"{cause}. Let its constructor take {name}, or write set_task"
        return None

    def draw(self, env: Any, n: int, rng: np.random.Generator, split: str) -> Sequence[Any]:
        ranges = {**self.train, **(self.test if split == "test" else {})}
        low, high = np.transpose([ranges[name] for name in self.names])
        is_whole = np.array([name in self.whole for name in self.names])
        if is_whole.any() and (np.array([low, high])[:, is_whole] % 1).any():
            raise InputError(f"the range of {min(self.whole)} must be in whole numbers")
        drawn = rng.uniform(low, high + is_whole, (n, len(low)))
        return list(np.where(is_whole, np.floor(drawn), drawn).tolist())

    def halfway(self, chosen: Mapping[str, float]) -> list[float]:
        """The task with these values, and the others in the middle of their ranges."""
        totals = {name: sum(bounds) for name, bounds in self.train.items()}
        middle = {k: total // 2 if k in self.whole else total / 2 for k, total in totals.items()}
        return list({**middle, **chosen}.values())

    def _values(self, params: Any) -> dict[str, float]:
        if np.shape(params) != (len(self.names),):
            raise InputError(
                f"a task of {self.owner} is a value for each of {self.names}: {params}"
            )
        values = dict(zip(self.names, params, strict=True))
        for name in (name for name in self.whole if values[name] % 1):
            raise InputError(f"{name} of {self.owner} is a whole number, not {values[name]}")
        return values | {name: int(values[name]) for name in self.whole}

    def arguments(self, params: Any) -> dict[str, Any]:
        """Those of the constructor that an instance for this task needs."""
        return {k: value for k, value in self._values(params).items() if k in self.constructed}

    def _attributes(self, params: Any) -> dict[str, float]:
        return {k: value for k, value in self._values(params).items() if k not in self.constructed}

    def apply(self, env: Any, params: Any) -> None:
        inner, models = layers_of(env)[-1], {}
        for name, value in self._attributes(params).items():
            holder, key = self.find(env, name)
            if _item(holder, key) != value and (model := _model_in(inner, name)):
                models[id(model)] = model
            _assign(holder, key, value)
        if self.is_consistent and _is_cartpole(inner):
            inner.total_mass = inner.masspole + inner.masscart
            inner.polemass_length = inner.masspole * inner.length
        for model in models.values() if self.is_consistent else ():
            mujoco = sys.modules["mujoco"]
            mujoco.mj_setConst(model, mujoco.MjData(model))

    def check_applied(self, env: Any, params: Any) -> None:
        """After `reset`."""
        for name, value in self._attributes(params).items():
            if not np.isclose(kept := _item(*self.find(env, name)), value, rtol=1e-6):
                if isinstance(kept, np.integer) and value % 1:
                    raise InputError(f"{name} of {self.owner} is in an array of integers")
                raise InputError(f"{self.owner} does not keep the value of {name} through a reset")

    def find(self, env: Any, name: str) -> tuple[Any, Any]:
        """What holds the number, and its name or index there."""
        first, *rest = keys = [int(key) if key.isdecimal() else key for key in name.split(".")]
        # The innermost that has it, since that is where `step` reads it.
        layers = layers_of(env)
        holder = next((each for each in layers[::-1] if hasattr(each, str(first))), layers[-1])
        for depth, key in enumerate(keys):
            try:
                value = _item(holder, key)
            except (AttributeError, LookupError, TypeError):
                nearest = nearest_name(key, _numbers_of(holder))
                hint = f" Did you mean {nearest!r}?" if nearest else ""
                raise InputError(
                    f"{self.owner} has no attribute {name!r}.{hint} {numeric_attributes(holder)}"
                ) from None
            holder = value if depth < len(rest) else holder
        if not _is_number(value):
            is_an_array = hasattr(value, "__len__")
            hint = f"Name an element, as in {name}.0" if is_an_array else numeric_attributes(value)
            raise InputError(f"{name} of {self.owner} is not a number. {hint}")
        return holder, keys[-1]


def _takes(instances: Instances, name: str, bounds: Sequence[float]) -> bool:
    """Whether a constructor does anything with a keyword that it does not name."""
    low, high = ({name: bound if bound % 1 else int(bound)} for bound in bounds)
    with suppress(EnvironmentFault), instances.spare(low) as one, instances.spare(high) as other:
        return not _are_alike(one, other)
    return False


def _are_alike(*envs: Any) -> bool:
    ours, theirs = (state_of(layers_of(each)[-1]) for each in envs)
    kept_for_pickling = ("_ezpickle_args", "_ezpickle_kwargs", "metadata", "mujoco_renderer")
    return all(key in kept_for_pickling for _, key in ours.differences(theirs))


def _is_cartpole(env: Any) -> bool:
    return any(kind.__module__ == _CARTPOLE for kind in type(env).__mro__)


def _model_in(env: Any, name: str) -> Any:
    """The MuJoCo model that this path leads into, or None."""
    model, mujoco = getattr(env, name.partition(".")[0], None), sys.modules.get("mujoco")
    return model if mujoco and isinstance(model, mujoco.MjModel) else None


def _item(holder: Any, key: Any) -> Any:
    return holder[key] if isinstance(key, int) or isinstance(holder, dict) else getattr(holder, key)


def _is_read_only(holder: Any, key: Any) -> bool:
    found = getattr(type(holder), str(key), None)
    return isinstance(found, property) and found.fset is None


def _assign(holder: Any, key: Any, value: float) -> None:
    if isinstance(key, int) or isinstance(holder, dict):
        holder[key] = value
    else:
        setattr(holder, key, value)


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _numbers_of(holder: Any) -> list[str]:
    members = holder.items() if isinstance(holder, dict) else inspect.getmembers_static(holder)
    return [str(name) for name, value in members if _is_number(value) and str(name)[:2] != "__"]


def numeric_attributes(holder: Any) -> str:
    return f"Its numeric attributes: {', '.join(_numbers_of(holder)) or 'none'}."
