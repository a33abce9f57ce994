"""Whether tasks differ: "shown to be the same" is told from "not shown to differ".

Episodes come first. Where they are alike, the task may only have been hard to find, and the
environment's state and code decide.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from maml_analysis.envs.tasks import Task
from maml_analysis.envs.user.plain_data import from_plain
from maml_analysis.envs.user.player import SHORT, Player
from maml_analysis.envs.user.simulation import seed_generators
from maml_analysis.envs.user.source_code import derived_once, layers_of, names_in_play
from maml_analysis.envs.user.state import Place, State, state_of
from maml_analysis.envs.user.tasks import OwnTasks
from maml_analysis.envs.user.varied import VariedAttributes
from maml_analysis.seeding import generator
from maml_analysis.user_code.calling import reporting_faults, seeded_globals

_POINTS, _COMPARED = 5, 8


class Flaw(NamedTuple):
    text: str
    is_certain: bool = True
    """If so it is refused. If not, the findings carry it as a caution."""


def of_own_tasks(
    player: Player, source: OwnTasks, tasks: Sequence[Task], steps: int, repeats: bool
) -> Iterator[Flaw]:
    """`tasks` are distinct. Episodes that do not repeat differ whatever the task."""
    yield from _left_behind(player, source, *tasks[:2])
    played = [player.play(task, min(steps, SHORT) if repeats else 1) for task in tasks[:_COMPARED]]
    commonest = max(played, key=lambda one: sum(map(one.equals, played)))
    alike = [
        k for k, one in zip(tasks, played, strict=False) if not repeats or one.equals(commonest)
    ]
    pairs = list(pairwise(alike[:4]))
    if 2 * len(alike) <= len(played) or (
        repeats and any(player.difference(*pair, steps) for pair in pairs)
    ):
        return
    if len(alike) < len(played):
        if any(map(commonest.moves_apart_from, played)):
            yield Flaw("most of its tasks were not seen to differ under random actions", False)
        return
    causes = [_lost_task(player, source, *pair) for pair in pairs]
    if all(causes):
        yield Flaw(f"its tasks are all the same: {causes[0]}")
    else:
        yield Flaw("its tasks were not seen to differ under random actions", False)


def _setter_name(source: OwnTasks, env: Any) -> str:
    return getattr(source.setter(env), "__name__", "").replace("<lambda>", "") or "set_task"


def _states(source: OwnTasks, env: Any, task: Task, seed: int) -> tuple[State, State]:
    """Once the task is set, and again after `reset`."""
    place, setter = f"in {_setter_name(source, env)}", source.setter(env)
    with seeded_globals(generator(seed)), reporting_faults(source.owner, place):
        seed_generators(env, seed)
        source.apply(env, from_plain(task.params))
        before = state_of(env, setter)
        env.reset(seed=seed)
        return before, state_of(env, setter)


def _left_behind(player: Player, source: OwnTasks, first: Task, second: Task) -> Iterator[Flaw]:
    """What was worked out from something that the task sets, and does not follow it."""
    env = player.instance(first)
    layers, (ours, theirs) = layers_of(env), (_states(source, env, k, 0) for k in (first, second))
    written, kept = (a.differences(b) for a, b in zip(ours, theirs, strict=True))
    for layer, name in sorted(place for place in written & kept if place[0] >= 0):
        for each in derived_once(layers[layer], name):
            if (layer, each) not in kept and "space" not in each:
                cause = f"{each} is worked out from {name} only when it is made"
                is_known = type(layers[layer]).__module__.startswith("gymnasium.")
                yield Flaw(f"{cause}, and {_setter_name(source, env)} does not update it", is_known)
                return


def _lost_task(player: Player, source: OwnTasks, first: Task, second: Task) -> str | None:
    """Why what `set_task` did cannot reach an episode, if that can be shown."""
    env = player.instance(first)
    layers, method, states = (
        layers_of(env),
        _setter_name(source, env),
        partial(_states, source, env),
    )
    states(first, 0)  # So that both start from what a reset leaves.
    ours, again, theirs = states(first, 0), states(first, 0), states(second, 0)
    noisy = ours[0].differences(again[0]) | ours[1].differences(again[1])
    written, kept = (a.differences(b) - noisy for a, b in zip(ours, theirs, strict=True))
    if not written:
        is_sure = ours[0].is_whole and not noisy
        return f"{method} changes nothing in the environment" if is_sure else None
    redrawn, read = (
        written & ours[1].differences(states(first, 1)[1]) - kept,
        names_in_play(*layers),
    )
    is_unread = all(layer >= 0 and not read.has(name) for layer, name in kept)
    if is_unread and (lost := redrawn or (not kept and ours[1].is_whole and written)):
        return f"reset overwrites {min(lost)[1]}, which {method} set. Leave it alone in reset"
    if all(_is_on_a_wrapper(place, layers) for place in kept):
        cause = f"{method} sets {min(kept)[1]} on a wrapper, and the environment keeps its own"
        return f"{cause}. Set it on env.unwrapped" if kept else None
    if is_unread:
        return f"{method} sets {min(kept)[1]}, which no step or reset reads. Check its spelling"
    return None


def _is_on_a_wrapper(place: Place, layers: Sequence[Any]) -> bool:
    """Whether an inner layer has an attribute of that name, and the wrapper never reads its own."""
    layer, name = place
    is_shadow = layer >= 0 and any(hasattr(inner, name) for inner in layers[layer + 1 :])
    return is_shadow and not names_in_play(*layers[: layer + 1]).has(name)


def across_ranges(player: Player, source: VariedAttributes) -> dict[str, list[Task]]:
    """For each attribute, tasks from one end of its range to the other, with the rest halfway."""

    def points(name: str) -> list[float]:
        low, high = source.train[name]
        values = np.linspace(low, high, _POINTS)
        return list(dict.fromkeys((values.round() if name in source.whole else values).tolist()))

    return {
        name: [player.instances.task(source.halfway({name: x})) for x in points(name)]
        for name in source.names
    }


def of_attributes(
    player: Player,
    source: VariedAttributes,
    ranges: Mapping[str, Sequence[Task]],
    steps: int,
    repeats: bool,
) -> Iterator[Flaw]:
    if cause := source.stale(player.instance(ranges[source.names[0]][0])):
        yield Flaw(cause)
    elif not repeats:
        yield Flaw("its episodes are too random to show that tasks differ", False)
    else:
        for name, tasks in ranges.items():
            yield from _of_an_attribute(player, source, name, tasks, steps)


def _of_an_attribute(
    player: Player, source: VariedAttributes, name: str, tasks: Sequence[Task], steps: int
) -> Iterator[Flaw]:
    """`tasks` run through its range."""
    values = [task.params[source.names.index(name)] for task in tasks]
    flat, moves = list[float](), False
    for number, pair in enumerate(pairwise(tasks)):
        if found := player.difference(*pair, steps):
            moves |= found[0].moves_apart_from(found[1])
        else:
            flat += values[number : number + 2]
    if not flat:
        return
    where = f"from {flat[0]:g} to {flat[-1]:g}"
    layers = layers_of(player.instance(tasks[0]))
    if cause := _outweighed_friction(layers[-1], name, values):
        yield Flaw(cause)
    elif "action_space" in derived_once(layers[-1], name):
        cause = f"{name} sets its action_space, which must be the same in all tasks"
        yield Flaw(f"{cause}, so {where} it changes nothing. Narrow the range")
    elif moves and len(flat) > len(values):
        cause = f"{name} moves the system in part of its range, and {where} changes nothing"
        yield Flaw(f"{cause}, so most tasks are the same. Narrow the range")
    elif name not in source.constructed and not names_in_play(*layers).has(name.partition(".")[0]):
        yield Flaw(f"no step or reset reads {name}, so it makes no tasks. Vary what they read")
    else:
        yield Flaw(f"{name} was not seen to change an episode {where}, under random actions", False)


def _outweighed_friction(env: Any, name: str, values: Sequence[float]) -> str | None:
    """A MuJoCo contact has the larger friction of its two shapes, if their priorities agree."""
    *path, shape, kind = name.split(".") if name.count(".") == 3 else ("", "")
    if path[1:] != ["geom_friction"]:
        return None
    model, own = getattr(env, path[0]), int(shape)
    others = np.arange(model.ngeom) != own
    others &= model.geom_priority >= model.geom_priority[own]
    rivals = model.geom_friction[others, int(kind)]
    if not (rivals > values[1]).any():
        return None
    cause = f"a contact has the larger friction of its two shapes, and others have {rivals.max():g}"
    return f"{name} makes many tasks the same: {cause}. Vary theirs, or go above it"
