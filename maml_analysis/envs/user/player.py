"""Single episodes of a user's environment under actions that are fixed beforehand."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from maml_analysis.envs.tasks import Task
from maml_analysis.envs.user.instances import Instances
from maml_analysis.envs.user.simulation import Rules, UserSimulation
from maml_analysis.errors import InputError
from maml_analysis.seeding import generator
from maml_analysis.user_code.calling import seeded_globals

_HOLDS = (1, 10, 10**9)
"""For how many steps an action is kept. Held ones reach what jittering does not."""
SHORT, _WHOLE_EPISODES = 200, (5, 7, 8)
"""The steps that most episodes of a trial are cut to, and the seeds in a search that are not."""
IDLE = -1
"""In place of the actions' seed: the middle of the box, or the first choice."""
_STEPS_IN_A_SEARCH, _FEWEST_EPISODES, _MOST_EPISODES = 1200, 9, 90


class Played(NamedTuple):
    seen: np.ndarray
    """[step + 1]: one number that stands for each observation."""
    rewards: np.ndarray
    is_truncated: bool
    """Whether the environment itself said so."""
    reports_success: bool

    def equals(self, other: "Played") -> bool:
        return np.array_equal(self.seen, other.seen) and np.array_equal(self.rewards, other.rewards)

    def moves_apart_from(self, other: "Played") -> bool:
        shared = min(len(self.seen), len(other.seen))
        return not np.array_equal(self.seen[:shared], other.seen[:shared])

    def repeats(self, other: "Played") -> bool:
        """Up to rounding."""
        pairs = zip(self[:2], other[:2], strict=True)
        return self.seen.shape == other.seen.shape and all(
            np.allclose(a, b, rtol=1e-6, atol=1e-9 * np.abs(a).max(initial=0)) for a, b in pairs
        )


@dataclass(frozen=True)
class Player:
    instances: Instances
    rules: Rules

    def instance(self, task: Task, number: int = 0) -> Any:
        return self.instances.at(number, self.rules.tasks.arguments(task.params))

    def play(
        self, task: Task, steps: int, seed: int = 0, actions: int | None = None, instance: int = 0
    ) -> Played:
        """`actions` seeds those, in place of the episode's `seed`."""
        chosen = self._actions(steps, seed if actions is None else actions)
        env = self.instance(task, instance)
        with seeded_globals(generator(seed)), self._in_the_same_spaces(env, task):
            world = UserSimulation(self.rules, [env], [task], [generator(seed)], steps)
            weights = generator(0).uniform(1, 2, world.observations.size)
            seen = [world.observations.ravel() @ weights]
            while world.running.all() and len(seen) <= steps:
                world.step(len(seen) - 1, chosen[len(seen) - 1, None, None])
                seen.append(world.observations.ravel() @ weights)
            world.check_physics()
        rewards = world.rewards[0, 0, : len(seen) - 1]
        return Played(np.array(seen), rewards, bool(world.truncated.all()), world.reports_success)

    def difference(self, first: Task, second: Task, steps: int) -> tuple[Played, Played] | None:
        """Episodes in which they differ, if ever other seeds and actions find any soon enough."""
        spent = 0
        for seed in range(_MOST_EPISODES):
            if seed >= _FEWEST_EPISODES and spent >= _STEPS_IN_A_SEARCH:
                break
            length = steps if seed in _WHOLE_EPISODES else min(steps, SHORT)
            pair = self.play(first, length, seed), self.play(second, length, seed, instance=1)
            if not pair[0].equals(pair[1]):
                return pair
            spent += len(pair[0].rewards)
        return None

    @contextmanager
    def _in_the_same_spaces(self, env: Any, task: Task) -> Iterator[None]:
        usual = self.rules.spaces
        try:
            yield
        finally:  # An observation of the wrong shape is then only a symptom.
            pairs = {"observation_space": usual.observations, "action_space": usual.actions}
            for name, ours in () if usual.is_unchecked else pairs.items():
                if (theirs := getattr(env, name)) != ours:
                    cause = f"its {name} is {ours}, and {theirs} in the task {task.params!r:.80}"
                    advice = "One policy serves all tasks: give them all the largest space"
                    raise InputError(f"{self.rules.tasks.owner}: {cause}. {advice}")

    def _actions(self, steps: int, seed: int) -> np.ndarray:
        """[step, ...], as a policy would give them."""
        rng, space, hold = (
            generator(abs(seed), "actions"),
            self.rules.spaces.actions,
            _HOLDS[seed % 3],
        )
        if isinstance(space, spaces.Box):
            low, high = (np.asarray(side, dtype=float).ravel() for side in (space.low, space.high))
            is_bounded = np.maximum(-low, high) < 1e30
            low, high = np.where(is_bounded, low, -1), np.where(is_bounded, high, 1)
            noise = rng.normal(size=(steps, len(low))) * (seed != IDLE)
            return np.asarray((high + low + (high - low) * noise)[np.arange(steps) // hold] / 2)
        if options := self.rules.spaces.action_options:
            drawn = rng.integers(options, size=(steps, len(options)))
        else:
            drawn = rng.integers(spaces.flatdim(space), size=steps)
        return np.asarray(drawn[np.arange(steps) // hold] * (seed != IDLE))
