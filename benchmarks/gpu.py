"""The update of a wide network on a GPU, against two of the same machine's cores."""

from collections.abc import Iterator
from functools import partial

import torch

from benchmarks.measuring import NAVIGATION, Row, alternating, learner, seconds
from maml_analysis.learning.collection import collect
from maml_analysis.learning.groups import group_tasks
from maml_analysis.learning.meta_objective import MetaObjective
from maml_analysis.learning.parameters import on_device
from maml_analysis.seeding import generator
from maml_analysis.workers.pool import Workers


def rows() -> Iterator[Row]:
    if torch.cuda.is_available():
        with Workers(2) as workers:
            yield from (_row(width, workers) for width in (64, 512))


def _row(width: int, workers: Workers) -> Row:
    _, method, family, params = learner(NAVIGATION | {"hidden_sizes": (width, width)})
    groups = group_tasks(method, family, family.sample_tasks(20), 20, 0)
    experience = collect(groups, params, [20, 20], workers).experience

    def update(device: str) -> None:
        objective = MetaObjective(method, experience.to(device), workers)
        on_device(
            method.outer.step(objective, on_device(params, device), {}, generator(0))[0], "cpu"
        )

    timings = (partial(seconds, partial(update, device)) for device in ("cuda", "cpu"))
    gpu, cpu = alternating(*timings, repeats=3)
    work = f"navigation update with layers of {width}, on a GPU against two cores"
    return Row(
        work,
        cpu / gpu,
        "x",
        1,
        detail=f"{gpu:.2f} s against {cpu:.2f} s, {torch.cuda.get_device_name()}",
    )
