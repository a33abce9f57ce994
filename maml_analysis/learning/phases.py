"""A run as phases of the one loop: an optional multi-task start, then its own method."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from maml_analysis.envs.family import Family
from maml_analysis.learning.loop import Metrics, Schedule, State, train
from maml_analysis.learning.method import Method
from maml_analysis.learning.parameters import RATES, select
from maml_analysis.workers.pool import Workers


class Phase(NamedTuple):
    """It follows iteration `begins`, and lasts to the schedule's `num_iterations`."""

    begins: int
    method: Method
    schedule: Schedule


def train_phases(
    phases: Sequence[Phase], family: Family, state: State, workers: Workers, device: str = "cpu"
) -> Iterator[tuple[Phase, State, Metrics]]:
    """The policy and the critic go on from phase to phase. The outer step starts afresh."""
    for phase in phases:
        if state.iteration == phase.begins:
            state = replace(state, optimizer={})
        # With no inner step there is nothing to learn its rates from, so they wait.
        whole = state.params
        waiting = {} if phase is phases[-1] else select(whole, [RATES])
        start = replace(state, params={k: v for k, v in whole.items() if k not in waiting})
        for reached, metrics in train(phase.method, phase.schedule, family, start, workers, device):
            state = replace(reached, params=whole | reached.params)
            yield phase, state, metrics
