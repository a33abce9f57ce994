"""The trial of a user's environment: a few episodes that establish what training assumes.

It runs once, before a run or a study starts. docs/own-environment.md lists what it refuses.
"""

import platform
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from itertools import chain, product
from typing import Any

import numpy as np
import torch

from maml_analysis.envs.abilities import Trial
from maml_analysis.envs.tasks import Task
from maml_analysis.envs.user.differing import Flaw, across_ranges, of_attributes, of_own_tasks
from maml_analysis.envs.user.instances import attribute_of
from maml_analysis.envs.user.plain_data import leaves_of, numbers_in
from maml_analysis.envs.user.player import IDLE, SHORT, Played, Player
from maml_analysis.envs.user.state import digest_of
from maml_analysis.envs.user.varied import VariedAttributes
from maml_analysis.errors import EnvironmentFault, InputError, NumericalError, RunWarning

Draw = Callable[[int, str], list[Task]]
"""Two tasks, by a seed and a split."""

USUAL_LENGTH = 100
STATE_ADVICE = (
    "Results would then depend on the workers, and that state would not be saved. Set everything "
    "afresh in reset, and draw from self.np_random. Observations are scaled for you (--inputs), "
    "or by --input-offset and --input-scale"
)
_LONGEST_PROBE, _REMEMBERED = 2000, 30
_DRAWS = {"train": 100, "test": 20}


def tried(player: Player, draw: Draw, steps: int, doubts: Sequence[str]) -> Trial:
    """`steps` is the length of an episode. Under unchecked conventions, a flaw is only a doubt."""
    name, source, short = player.rules.tasks.owner, player.rules.tasks, min(steps, SHORT)
    train, test = ([t for seed in range(n) for t in draw(seed, k)] for k, n in _DRAWS.items())
    again = [task for seed in range(6) for task in draw(seed, "train")]
    leaves = (repr([list(leaves_of(task.params)) for task in own]) for own in (again, train[:12]))
    if not (is_seeded := len(set(leaves)) == 1):
        _warn_of_chance(name, "sample_tasks")
    distinct = {digest_of(task.params): task for task in train}
    tasks = list(distinct.values())
    repeats = _episodes_repeat(player, train[0], tasks[-1], short)
    ranges, whole = {}, frozenset[str]()
    if isinstance(source, VariedAttributes):
        ranges, whole = across_ranges(player, source), source.whole
    some = enumerate([*tasks[:6], *test[:2], *chain(*ranges.values())])
    played = [player.play(task, short if seed else steps, seed) for seed, task in some]
    flaws = [Flaw(text, False) for text in doubts]
    if len(tasks) == 1:
        flaws.append(Flaw("there is only one task, and so nothing to adapt to", False))
    elif isinstance(source, VariedAttributes):
        flaws += of_attributes(player, source, ranges, steps, repeats)
    else:
        flaws += of_own_tasks(player, source, tasks, steps, repeats)
    if tasks[1:] and any(digest_of(task.params) in distinct for task in test):
        cause = f", as {min(whole)} takes whole numbers" if whole else ""
        flaws.append(
            Flaw(f"the test tasks are not held out: training draws them too{cause}", False)
        )
    certain = [flaw for flaw in flaws if flaw.is_certain]
    if certain and not player.rules.spaces.is_unchecked:
        raise InputError(f"{name}: {certain[0].text}")
    for flaw in flaws:
        warnings.warn(f"{name}: {flaw.text}", RunWarning, stacklevel=1)
    return Trial(
        repeats,
        any(each.reports_success for each in played),
        tuple(f"in {name}, {flaw.text}" for flaw in flaws),
        tuple(sorted(whole)),
        steps,
        tuple(marks_of(player, draw, steps)) if repeats and is_seeded else (),
        this_machine(),
    )


def marks_of(player: Player, draw: Draw, steps: int, episodes: int = 8) -> Iterator[float]:
    """Numbers that change if the environment does: two of a whole episode, one of its tasks, and
    two each of the beginnings of `episodes`."""
    tasks = [task for seed in range(10) for split in _DRAWS for task in draw(seed, split)]
    yield from map(_mark, player.play(tasks[0], steps)[:2])
    numbers = np.array([x for task in tasks for x in numbers_in(task.params)], dtype=float)
    yield _mark(numbers[np.isfinite(numbers)])
    for number, task in enumerate(tasks[:episodes]):
        yield from map(_mark, player.play(task, min(steps, _REMEMBERED), seed=number)[:2])


@cache
def this_machine() -> str:
    """A hash of what may change the last digits of a simulation."""
    facts = platform.platform(), torch.backends.cpu.get_cpu_capability()
    versions = [version(name) for name in ("numpy", "gymnasium", "mujoco")]
    return digest_of([facts, versions]).hex()[:8]


def _mark(values: Any) -> float:
    """Uneven weights, so that values cannot change places unseen."""
    weights = 1 + np.arange(len(values)) * 0.618 % 1
    return float((np.abs(values) + values / 2) @ weights)


def _warn_of_chance(name: str, method: str) -> None:
    cause = f"{method} draws from neither self.np_random nor a global generator"
    warnings.warn(f"{name}: {cause}, so runs will not repeat", RunWarning, stacklevel=1)


def _episodes_repeat(player: Player, task: Task, other: Task, steps: int) -> bool:
    """One episode on two new instances, and on the first again after another."""
    name = player.rules.tasks.owner
    if attribute_of(player.instance(task), "update_running_mean"):
        cause = "has a wrapper that keeps running statistics from episode to episode"
        raise InputError(f"{name} {cause}. {STATE_ADVICE}")
    player.instances.renew()
    expected = player.play(task, steps)
    if not expected.repeats(player.play(task, steps, instance=1)):
        _warn_of_chance(name, "reset or step")
        return False
    player.play(other, steps, seed=1)
    check_repeats(name, expected, player.play(task, steps))
    return True


def check_repeats(name: str, first: Played, again: Played) -> None:
    if not first.repeats(again):
        cause = "keeps state that outlives reset: one task and seed gave two different episodes"
        raise InputError(f"{name} {cause}. {STATE_ADVICE}")


def whole_numbers(player: Player, source: VariedAttributes, steps: int) -> frozenset[str]:
    """Of the attributes that hold an integer, those that are not shown to take fractions.

    `goal = 0` may well stand for any number, and `frame_skip = 5` cannot.
    """

    def takes_fractions(name: str) -> bool:
        free = replace(source, whole=source.whole - {name})
        own = replace(player, rules=player.rules._replace(tasks=free))
        low, high = source.train[name]
        points = ((low + high) // 2 + fraction for fraction in (0.1, 0.3))
        first, second = (player.instances.task(source.halfway({name: x})) for x in points)
        try:
            found = own.difference(first, second, steps) if low < high else None
            return bool(found) and own.play(first, steps).repeats(own.play(first, steps))
        except (EnvironmentFault, InputError):
            player.instances.renew()
            return False

    return frozenset(name for name in source.whole if not takes_fractions(name))


def episode_length(player: Player, tasks: Sequence[Task], given: int) -> tuple[int, list[str]]:
    """The `given` one or the usual one, unless the environment has a clock that says otherwise.
    With any doubt about it.

    An ending is by the clock if it is a truncation, or if another episode has it at the same step.
    """
    name, longest = player.rules.tasks.owner, min(given or _LONGEST_PROBE, _LONGEST_PROBE)
    ends: list[Played] = []
    for seed, (actions, task) in enumerate(product((IDLE, 0), tasks)):
        played = None
        # One without an end need not bear being played for so long.
        with suppress(EnvironmentFault, InputError, NumericalError):
            played = player.play(task, longest, seed, actions)
        if played is None or len(played.rewards) == longest:
            return given or USUAL_LENGTH, []
        ends.append(played)
    lengths = [len(each.rewards) for each in ends]
    clocks = {len(each.rewards) for each in ends if each.is_truncated}
    if given:
        if len(clocks) == 1 and max(lengths) in clocks:
            cause = f"{name} ends its own episodes after {max(lengths)} steps"
            warnings.warn(f"{cause}, and not {given}", RunWarning, stacklevel=1)
            return max(lengths), []
        return given, []
    if (last := max(lengths, default=0)) <= USUAL_LENGTH:
        return USUAL_LENGTH, []
    if len(clocks) > 1:
        cause = (
            f"has no TimeLimit, and ends its episodes after {min(clocks)} to {max(clocks)} steps"
        )
        raise InputError(f"{name} {cause}. Give the longest as --max-path-length")
    if last in clocks or lengths.count(last) > 1:
        return last, []
    cause = f"episodes are cut at {USUAL_LENGTH} steps, and one ended by itself after {last}"
    return USUAL_LENGTH, [f"{cause}: --max-path-length sets their length"]
