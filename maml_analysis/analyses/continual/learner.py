"""One pass through one order of the tasks, and everything measured on the way."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from maml_analysis.analyses.continual.remedies import REMEDIES, Memory
from maml_analysis.analyses.continual.settings import ContinualSettings
from maml_analysis.envs.family import Episodes
from maml_analysis.instruments.layers import ProbeStates, chosen_measures, measured, visited
from maml_analysis.instruments.subject import Row, Subject, scores_of
from maml_analysis.learning.method import Penalty
from maml_analysis.learning.parameters import Params
from maml_analysis.learning.sampling import TaskGroup
from maml_analysis.measures.catalogue import MEASURES

_PROBE_STATES = 256
_DRIFT_MEASURES = chosen_measures(["cka_linear", "relative_change"])


@dataclass
class Pass:
    """`sequence` and `fresh` hold one task each. Stage k is after the k-th task, from 1."""

    subject: Subject[ContinualSettings]
    sequence: Sequence[TaskGroup]
    first_scores: Sequence[Episodes]
    """Of the meta-policy, on each task of the sequence."""
    fresh: TaskGroup
    protocol: str
    order: int
    order_id: int
    _rows: dict[str, list[Row]] = field(default_factory=lambda: defaultdict(list))
    _scores: list[list[Episodes]] = field(default_factory=list)
    """[stage][task]."""
    _penalty: Penalty | None = None
    _learned: list[tuple[Params, ProbeStates]] = field(default_factory=list)
    _meta_gain: float = field(init=False)
    _fresh_states: ProbeStates = field(init=False)

    def __call__(self) -> dict[str, list[Row]]:
        sequential = self.protocol == "sequential"
        params = start = self.fresh.start(self.subject.params)
        for stage in range(len(self.sequence) + 1):
            path = self._learn(stage, params if sequential else start) if stage else [start]
            params = path[-1]
            self._score_all(stage, params)
            if stage:
                self._progress(stage, path)
                self._remember(stage, params)
            if sequential:
                self._drift(stage, params)
                self._plasticity(stage, params)
        if sequential:
            self._recovery(params)
        return dict(self._rows)

    def _add(self, table: str, **columns: object) -> None:
        labels = {"protocol": self.protocol, "order": self.order, "order_id": self.order_id}
        self._rows[table].append(labels | columns)

    def _task_columns(self, task: int) -> Row:
        return {"eval_task": task, "eval_class": self.sequence[task].tasks[0].name}

    def _learn(self, stage: int, params: Params) -> list[Params]:
        """The parameters before the stage's first inner step, and after each."""
        group = self.sequence[stage - 1]
        steps = self.subject.adapting(group, params, self.order_id, stage, penalty=self._penalty)
        return [params, *(step.params for step in steps)]

    def _progress(self, stage: int, path: Sequence[Params]) -> None:
        """The path's two ends are entries of the matrix, and so are scored already."""
        task, origin = stage - 1, stage - 1 if self.protocol == "sequential" else 0
        between = [self.subject.score(self.sequence[task], params) for params in path[1:-1]]
        scores = self._scores[origin][task], *between, self._scores[stage][task]
        for step, episodes in enumerate(scores):
            labels = {"stage": stage, **self._task_columns(task), "step": step}
            self._add("progress", **labels, **_numbers(episodes))

    def _remember(self, stage: int, params: Params) -> None:
        """Keep the task just learned, for its drift and for the remedy."""
        settings = self.subject.settings
        (rng,) = self.sequence[stage - 1].generators("states")
        states = ProbeStates.draw(visited(0, self._scores[stage][stage - 1]), _PROBE_STATES, rng)
        self._learned.append((params, states))
        rate = settings.penalty * settings.step_scale * self.subject.config.inner_lr
        if settings.remedy != "none" and self.protocol == "sequential" and rate:
            memories = [Memory(then, s.distinct[s.index][None]) for then, s in self._learned]
            self._penalty = REMEDIES[settings.remedy](self.subject.method, rate, memories)

    def _score_all(self, stage: int, params: Params) -> None:
        scores = (self.subject.score(group, params) for group in self.sequence)
        self._scores.append(list(scores if stage else self.first_scores))
        for task, episodes in enumerate(self._scores[-1]):
            self._add(
                "matrix",
                stage=stage,
                trained_task=stage - 1 if stage else None,
                **self._task_columns(task),
                **_numbers(episodes),
                task_id=self.sequence[task].first,
            )

    def _drift(self, stage: int, params: Params) -> None:
        """Each earlier task's states: the layers now, against when that task had been learned."""
        policy = self.subject.policy
        for task, (then, states) in enumerate(self._learned[:-1]):
            lost = (
                self._scores[task + 1][task].mean_return() - self._scores[stage][task].mean_return()
            )
            labels = {"stage": stage, **self._task_columns(task), "forgetting": lost.item()}
            old, new = states.layers(policy, then), states.layers(policy, params)
            for layer in old:
                for row in measured(_DRIFT_MEASURES, old[layer], new[layer]):
                    self._add("drift", **labels, layer=layer, **row)

    def _plasticity(self, stage: int, params: Params) -> None:
        """The gain on the same fresh task, with the same noise, at every stage."""
        subject, fresh = self.subject, self.fresh
        adapted = subject.adapted(fresh, params, penalty=self._penalty)
        before, after = subject.score(fresh, params), subject.score(fresh, adapted)
        gain = (after.mean_return() - before.mean_return()).item()
        if stage == 0:
            self._meta_gain = gain
            (rng,) = fresh.generators("states")
            self._fresh_states = ProbeStates.draw(visited(0, before), _PROBE_STATES, rng)
        layers = self._fresh_states.layers(subject.policy, params)
        last_hidden = [None, *layers.values()][-2]
        self._add(
            "plasticity",
            stage=stage,
            **_numbers(after),
            gain=gain,
            meta_gain=self._meta_gain,
            success_gain=(after.success_rate() - before.success_rate()).item(),
            **{
                name: float(MEASURES[name](last_hidden, last_hidden)) if last_hidden else math.nan
                for name in ("effective_rank", "dormant_units")
            },
        )

    def _recovery(self, params: Params) -> None:
        """One more step on each earlier task, from the end of the sequence."""
        for task, group in enumerate(self.sequence[:-1]):
            step = next(self.subject.adapting(group, params, self.order_id, "recovery"))
            learned, final, recovered = map(
                _numbers,
                (
                    self._scores[task + 1][task],
                    self._scores[-1][task],
                    self.subject.score(group, step.params),
                ),
            )
            for score in ("return", "success"):
                lost, regained = learned[score] - final[score], recovered[score] - final[score]
                self._add(
                    "recovery",
                    **self._task_columns(task),
                    score=score,
                    learned=learned[score],
                    final=final[score],
                    recovered=recovered[score],
                    recovery=regained / lost if lost > 0 else float("nan"),
                )


def _numbers(episodes: Episodes) -> dict[str, float]:
    return {name: values.item() for name, values in scores_of(episodes).items()}
