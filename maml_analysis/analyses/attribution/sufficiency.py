"""Which layers could earn the gain alone, by a step that no rescaling of the tensors changes.

A tensor with gradient g moves the policy by KL = r^2 g'Fg / 2 at rate r, to second order. So the
rate sqrt(2 kl / g'Fg) moves it by `kl`, in whatever units it is stored. One `kl` for each group is
tuned on training tasks, where g'Fg is averaged too.
"""

import math
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd
import torch

from maml_analysis.analyses.attribution.settings import AttributionSettings
from maml_analysis.analyses.attribution.shares import policy_gradients, worth
from maml_analysis.errors import NumericalError
from maml_analysis.instruments.subject import Row, Subject, task_rows
from maml_analysis.learning.batch import Batch
from maml_analysis.learning.natural_gradient import fisher_operator
from maml_analysis.learning.parameters import Params, differentiable, select
from maml_analysis.learning.sampling import TaskGroup
from maml_analysis.workers import Workers

_Subject = Subject[AttributionSettings]
_FIRST_TRIED = tuple(2.0**power for power in (-10, -6, -2, 2, 6))
_REFINEMENTS = (4.0, 2.0)
"""The best so far is multiplied and divided by each in turn."""


def _parts(subject: _Subject) -> dict[str, tuple[str, ...]]:
    """Each group, whether or not the method adapts it, and all together."""
    groups = subject.policy.network.groups
    return {name: (name,) for name in groups} | {"all": groups}


def _tuning(subject: _Subject) -> _Subject:
    """Its scores are means over tasks, so a few episodes of each will do."""
    episodes = math.ceil(subject.settings.eval_episodes / 3)
    return subject.for_tuning().with_settings(eval_episodes=episodes)


def episodes(subject: _Subject) -> float:
    tuning, parts = _tuning(subject), len(_parts(subject))
    tries = parts * (len(_FIRST_TRIED) + 2 * len(_REFINEMENTS))
    return sum(
        len(own.draw_tasks()) * (own.episodes_per_step + scorings * own.settings.eval_episodes)
        for own, scorings in ((tuning, tries), (subject, parts + 1))
    )


def table(subject: _Subject, workers: Workers) -> pd.DataFrame:
    rates, kls = _tuned(_tuning(subject), workers)
    job = partial(_gains, rates=rates, kls=kls)
    return subject.table(subject.for_each_group(job, subject.draw_tasks(), workers))


def _tuned(subject: _Subject, workers: Workers) -> tuple[dict[str, float], dict[str, float]]:
    """Each tensor's rate for a KL of 1, and each part's best KL."""
    tasks = subject.draw_tasks()
    gradients, curvatures = zip(*subject.for_each_group(_slopes, tasks, workers), strict=True)
    means = {name: sum(own[name] for own in curvatures) / len(tasks) for name in curvatures[0]}
    rates = {name: math.sqrt(2 / mean) if mean > 0 else 0.0 for name, mean in means.items()}
    returns: dict[str, dict[float, float]] = {part: {} for part in _parts(subject)}

    def best() -> dict[str, float]:
        # Among equals the smallest step wins.
        return {part: max(sorted(own), key=own.__getitem__) for part, own in returns.items()}

    for factor in (None, *_REFINEMENTS):
        tried = [
            (part, kl)
            for part in returns
            for kl in ((best()[part] / factor, best()[part] * factor) if factor else _FIRST_TRIED)
        ]
        jobs = [
            partial(_summed_returns, subject, group, own, rates, tried)
            for group, own in zip(subject.groups(tasks), gradients, strict=True)
        ]
        for (part, kl), total in zip(tried, np.sum(workers.run(jobs), axis=0), strict=True):
            returns[part][kl] = total
    return rates, best()


def _gradients(subject: _Subject, group: TaskGroup) -> tuple[Params, Params, Batch]:
    start = group.start(subject.params)
    batch = subject.explore(group, start, 0)
    names = list(select(start, subject.policy.network.groups))
    return start, policy_gradients(subject, start, batch, names), batch


@torch.enable_grad()
def _slopes(subject: _Subject, group: TaskGroup) -> tuple[Params, dict[str, float]]:
    """Each task's gradient, and for each tensor g'Fg summed over the tasks."""
    policy, (start, gradients, batch), curvatures = subject.policy, _gradients(subject, group), {}
    for name, gradient in gradients.items():
        leaf, flat = differentiable(start[name]), gradient.flatten()
        outputs = policy.outputs(start | {name: leaf}, batch.observations)
        is_used = outputs.requires_grad and bool(flat.any())
        fisher = partial(fisher_operator, policy.distribution, outputs, batch.weights, [leaf])
        curvatures[name] = float(flat.double() @ fisher()(flat).double()) if is_used else 0.0
    return gradients, curvatures


def _stepped(
    start: Params, gradients: Params, rates: Mapping[str, float], groups: Sequence[str], kl: float
) -> Params:
    own = select(gradients, groups)
    return start | {name: start[name] - math.sqrt(kl) * rates[name] * own[name] for name in own}


def _summed_returns(
    subject: _Subject,
    group: TaskGroup,
    gradients: Params,
    rates: Mapping[str, float],
    tried: Sequence[tuple[str, float]],
) -> list[float]:
    start, parts, totals = group.start(subject.params), _parts(subject), []
    for part, kl in tried:
        try:
            stepped = _stepped(start, gradients, rates, parts[part], kl)
            totals.append(float(subject.score(group, stepped).mean_return().sum()))
        except NumericalError:  # A step that blows the policy up is not the best.
            totals.append(-math.inf)
    return totals


def _gains(
    subject: _Subject, group: TaskGroup, rates: Mapping[str, float], kls: Mapping[str, float]
) -> list[Row]:
    start, gradients, _ = _gradients(subject, group)
    before, rows = worth(subject, group, start), []
    for part, groups in _parts(subject).items():
        gains = worth(subject, group, _stepped(start, gradients, rates, groups, kls[part])) - before
        values = {"gain": gains[0], "success_gain": gains[1]}
        rows += task_rows(group, values, layer=part, step_kl=kls[part])
    return rows
