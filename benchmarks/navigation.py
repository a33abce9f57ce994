"""The engine on navigation: against the peers, against plain autograd, and as batches grow."""

from collections.abc import Iterator

from benchmarks import textbook
from benchmarks.measuring import NAVIGATION, Row, alternating, iteration_time, learner, seconds
from maml_analysis.learning.collection import collect
from maml_analysis.learning.groups import group_tasks
from maml_analysis.learning.meta_objective import MetaObjective
from maml_analysis.seeding import generator
from maml_analysis.workers.pool import Workers
from tests import plain_autograd


def rows() -> Iterator[Row]:
    config, _, _, params = learner(NAVIGATION)
    ours = iteration_time(NAVIGATION, 9)
    theirs = seconds(lambda: textbook.iteration(config, params))
    detail = f"{ours} against {theirs:.0f} s"
    yield Row(
        "navigation iteration, against learn2learn + cherry",
        theirs / ours.total,
        "x",
        130,
        detail=detail,
    )
    for label, changes, target in (
        ("default", {}, 15),
        ("exact Fisher", {"fisher_fraction": 1}, 6),
    ):
        structured, plain = _update_times(changes)
        detail = f"{structured:.2f} s against {plain:.2f} s"
        yield Row(
            f"its update ({label}), against plain autograd",
            plain / structured,
            "x",
            target,
            detail=detail,
        )
    for label, key in (("tasks", "meta_batch_size"), ("episodes", "adapt_batch_size")):
        larger = iteration_time(NAVIGATION | {key: 200}, 3)
        yield Row(
            f"ten times the {label}", larger.total / ours.total, "x", at_most=11, detail=str(larger)
        )


def _update_times(changes: dict[str, float]) -> list[float]:
    """Ours on two threads, and plain autograd on one, on the same episodes."""
    config, method, family, params = learner(NAVIGATION | changes)
    groups = group_tasks(method, family, family.sample_tasks(20), 20, 0)
    with Workers(1) as alone:
        experience = collect(groups, params, [20, 20], alone).experience
    with Workers(2) as workers:
        objective = MetaObjective(method, experience, workers)
        return alternating(
            lambda: seconds(lambda: method.outer.step(objective, params, {}, generator(0))),
            lambda: seconds(lambda: plain_autograd.update(config, params, experience.batches)),
            repeats=3,
        )
