"""A meta-iteration on 5-way, 1-shot images of 28 x 28, against learn2learn on the same network."""

import statistics
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import nn

from benchmarks.measuring import Row, alternating, iterations, learner, seconds
from maml_analysis.workers.isolation import isolated
from tests.labelled.data import pictures
from tests.parity.peers import learn2learn


def rows() -> Iterator[Row]:
    with TemporaryDirectory() as folder:
        data = pictures(Path(folder, "images.npz"), (60, 10), size=20, side=28)
        for algo, target in (("maml", 1.5), ("anil", 2)):
            for cores in (1, 2):
                yield _row({"env": "few-shot", "data": data, "algo": algo}, cores, target)


def _row(settings: dict[str, Any], cores: int, target: float) -> Row:
    ours, theirs = alternating(
        lambda: _ours(settings, cores), lambda: _theirs(settings, cores), repeats=5
    )
    work = f"few-shot {settings['algo']} on {cores} of the cores, against learn2learn"
    return Row(
        work, theirs / ours, "x", target, detail=f"{1e3 * ours:.0f} against {1e3 * theirs:.0f} ms"
    )


@isolated()
def _ours(settings: dict[str, Any], cores: int) -> float:
    found = list(iterations(settings, 12, cores))[2:]
    return statistics.median(row["sampling_seconds"] + row["update_seconds"] for row in found)


def _theirs(settings: dict[str, Any], cores: int) -> float:
    """As its examples do. For ANIL only the head is cloned, and the body runs once a batch."""
    config, method, family, params = learner(settings)
    module, is_anil = method.policy.network.module(params), settings["algo"] == "anil"
    body = module[:-1] if is_anil else nn.Identity()
    maml = learn2learn.algorithms.MAML(module[-1] if is_anil else module, config.inner_lr)
    adam = torch.optim.Adam(module.parameters())
    torch.set_num_threads(cores)

    def iteration() -> None:
        adam.zero_grad()
        for task in family.sample_tasks(config.meta_batch_size):
            own = maml.clone()
            support, query = ([*map(torch.from_numpy, each)] for each in family.batches(task, 1))
            own.adapt(nn.functional.cross_entropy(own(body(support[0])), support[1]))
            nn.functional.cross_entropy(own(body(query[0])), query[1]).backward()
        adam.step()

    iteration()
    return seconds(iteration, 10)
