"""One pass through one order of the tasks, and everything measured on the way."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from maml_analysis.instruments.analysed_run import Row
from maml_analysis.instruments.layers import ProbeStates, measured
from maml_analysis.learning.learners import Learner, Stream
from maml_analysis.learning.parameters import Params, as_one_task, copied, select
from maml_analysis.learning.remedies.remedy import Remedy
from maml_analysis.measures.catalogue import chosen_measures
from maml_analysis.measures.shapley import shares
from maml_analysis.scores import improvement
from maml_analysis.seeding import generator
from maml_analysis.sequences.journal import Journal, PassState
from maml_analysis.sequences.one_task import Learned, Scorer, SeededTask, learn
from maml_analysis.sequences.plasticity import plasticity_measures
from maml_analysis.sequences.setup import Setup

_PROBE_STATES = 256
_DRIFT_MEASURES = chosen_measures(["cka_linear", "relative_change"])


@dataclass
class Pass:
    """Tasks are numbered from 0. Stage 0 is before them, and stage k is after task k - 1."""

    setup: Setup
    sequence: Sequence[SeededTask]
    fresh: SeededTask
    protocol: str
    order: int
    order_id: int
    journal: Journal
    _state: PassState = field(init=False)

    def __post_init__(self) -> None:
        self.score, self._declared = Scorer(self.setup.analysed), self.setup.analysed.declared

    def __call__(self) -> dict[str, list[Row]]:
        with self.journal.opened() as self._state:
            for stage in range(len(self._state.params), len(self.sequence) + 1):
                self._learn(stage) if stage else self._begin()
                for task, scores in enumerate(self._all_scores(stage, self._state.params[-1])):
                    own = {**self._task_columns(task), **scores}
                    own["task_id"] = self.sequence[task].scoring.first
                    self._add("matrix", **_stage_columns(stage), **own)
                if self._is_sequential:
                    self._measure(stage)
                self.journal.save(self._state)
            self.journal.note_progress(1.0)
        return self._state.rows

    @property
    def _is_sequential(self) -> bool:
        return self.protocol == "sequential"

    def _add(self, table: str, **columns: object) -> None:
        labels = {"protocol": self.protocol, "order": self.order, "order_id": self.order_id}
        self._state.rows.setdefault(table, []).append(labels | columns)

    def _task_columns(self, task: int) -> Row:
        return {"eval_task": task, "eval_class": self.sequence[task].task.name}

    def _remedy(self, task: int, on: bool = True) -> Remedy:
        rng = generator(self.setup.settings.seed, "remedy", self.order_id, task)
        on = on and self._is_sequential
        return self.setup.remedy(self._state.memory, task, len(self.sequence), rng, on)

    def _for_new_task(self, params: Params) -> Params:
        return params | self.setup.head_of(self.setup.start)

    def _for_task(self, task: int, stage: int, params: Params) -> Params:
        """What acts on `task`, where `params` are those of `stage` or on the way there."""
        if task == stage - 1:
            return params
        if task >= stage or not self._is_sequential:
            return self._for_new_task(params)
        recalled = self._remedy(stage - 1).recall(params, task)
        return recalled | self.setup.head_of(self._state.params[task + 1])

    def _all_scores(self, stage: int, params: Params) -> list[Row]:
        seeded_tasks = enumerate(self.sequence)
        return [
            self.score(seeded, self._for_task(task, stage, params)) for task, seeded in seeded_tasks
        ]

    def _keep(self, seeded: SeededTask, params: Params) -> None:
        """The parameters of a new stage, and states that they visit."""
        (rng,) = seeded.scoring.generators("states")
        states = self.score.rollout(seeded, params).visited()
        self._state.params.append(params)
        self._state.states.append(
            ProbeStates.draw(states, _PROBE_STATES, rng, self.setup.analysed.policy)
        )

    def _begin(self) -> None:
        self._keep(self.fresh, copied(self.setup.start))
        self._watch(0, self.setup.learner.updates, self._state.params[0])

    def _learn(self, stage: int) -> None:
        setup, state, task = self.setup, self._state, stage - 1
        seeded, remedy = self.sequence[task], self._remedy(task)
        params = self._for_new_task(state.params[-1 if self._is_sequential else 0])
        stream, score = (self.order_id, stage), None if setup.is_long else self.score
        watch = partial(self._watch, stage)
        learned = learn(setup.learner, seeded, params, state.critic, remedy, stream, score, watch)
        remedy.after_task(learned.params, learned.states)
        state.memory = copied(remedy.memory)
        state.critic = learned.critic if self._is_sequential and not setup.has_own_heads else {}
        self._keep(seeded, learned.params)
        self._progress(stage, learned)

    def _watch(self, stage: int, update: int, params: Params) -> None:
        """Score every task now and then."""
        setup, share = self.setup, stage - 1 + update / self.setup.learner.updates
        self.journal.note_progress(share / len(self.sequence))
        if update in setup.scored_updates:
            moment = {"env_steps": round(share * setup.steps_of(setup.learner))}
            for task, scores in enumerate(self._all_scores(stage, copied(params))):
                own = self._task_columns(task) | {
                    name: scores[name] for name in self._declared.names
                }
                self._add("curve", **moment, **_stage_columns(stage), **own)

    def _progress(self, stage: int, learned: Learned) -> None:
        seeded = self.sequence[stage - 1]
        last = self.score(seeded, learned.params)
        for step, scores in enumerate([*learned.curve, last]):
            labels = {"stage": stage, **self._task_columns(stage - 1), "step": step}
            own = {name: scores[name] for name in self._declared.names} | {
                "task_id": seeded.scoring.first
            }
            self._add("progress", **labels, **own)
        training = self._state.rows.setdefault("training", [])
        steps = learned.env_steps + (training[-1]["env_steps"] if training else 0)
        own = {
            f"{when}_{name}": last[name]
            for when in ("pre", "post")
            for name in self._declared.names
        }
        training.append({"iteration": stage, "env_steps": steps, **own})

    def _measure(self, stage: int) -> None:
        for task in range(stage - 1):
            self._drift(stage, task)
        self._plasticity(stage)
        for task in range(stage - 1) if stage == len(self.sequence) else ():
            self._recovery(task)
            if not self.setup.analysed.config.has_memory:  # It has no layers to put back.
                self._attribution(task)

    def _then_and_now(self, task: int) -> tuple[Params, Params]:
        """What acted on an earlier task when it had just been learned, and what does now."""
        params = self._state.params
        return params[task + 1], self._for_task(task, len(params) - 1, params[-1])

    def _layer_changes(self, task: int) -> dict[str, list[Row]]:
        """Each layer's drift on an earlier task's states."""
        states, policy = self._state.states[task + 1], self.setup.analysed.policy
        old, new = (states.layers(policy, as_one_task(each)) for each in self._then_and_now(task))
        return {layer: list(measured(_DRIFT_MEASURES, old[layer], new[layer])) for layer in old}

    def _drift(self, stage: int, task: int) -> None:
        then, now = (self.score(self.sequence[task], each) for each in self._then_and_now(task))
        lost = improvement(self._declared.first, now, then)
        labels = {"stage": stage, **self._task_columns(task), "forgetting": lost}
        for layer, rows in self._layer_changes(task).items():
            for row in rows:
                self._add("drift", **labels, layer=layer, **row)

    def _trial(
        self, learner: Learner, seeded: SeededTask, params: Params, remedy: Remedy, stream: Stream
    ) -> Row:
        """The score after some learning that the sequence does not keep."""
        return self.score(
            seeded, learn(learner, seeded, params, self._state.critic, remedy, stream).params
        )

    def _plasticity(self, stage: int) -> None:
        """The gain on the same fresh task, with the same noise, at every stage."""
        setup, params = self.setup, self._for_new_task(self._state.params[-1])
        rollout = self.score.rollout(self.fresh, params)
        before = self.score(self.fresh, params)
        after = self._trial(setup.probe, self.fresh, params, self._remedy(stage), ())
        gains = self._declared.gains(before, after)
        gain = gains.pop("gain")
        self._add(
            "plasticity",
            stage=stage,
            **{name: after[name] for name in self._declared.names},
            gain=gain,
            meta_gain=self._state.rows["plasticity"][0]["gain"] if stage else gain,
            **gains,
            **plasticity_measures(setup.learner, params, self._state.states[0], rollout),
        )

    def _recovery(self, task: int) -> None:
        """A little more learning on an earlier task, from the end of the sequence."""
        seeded, (then, now) = self.sequence[task], self._then_and_now(task)
        stream, no_remedy = (self.order_id, "recovery"), self._remedy(task, on=False)
        learned, final = self.score(seeded, then), self.score(seeded, now)
        recovered = self._trial(self.setup.refresher, seeded, now, no_remedy, stream)
        for score in self._declared:
            lost, regained = (improvement(score, final, each) for each in (learned, recovered))
            self._add(
                "recovery",
                **self._task_columns(task),
                score=score.name,
                learned=learned[score.name],
                final=final[score.name],
                recovered=recovered[score.name],
                recovery=regained / lost if lost > 0 else math.nan,
            )

    def _attribution(self, task: int) -> None:
        """Each layer's Shapley share of what an earlier task regains when layers are put back."""
        seeded, (then, now) = self.sequence[task], self._then_and_now(task)
        groups = self.setup.analysed.policy.network.groups
        moved = [g for g in groups if not all(now[k].equal(then[k]) for k in select(now, [g]))]

        def coalition_value(put_back: frozenset[str]) -> np.ndarray:
            scores = self.score(seeded, now | select(then, put_back))
            return np.array([score.sign * scores[score.name] for score in self._declared])

        found = shares(moved, coalition_value, generator(self.order_id))
        changes = self._layer_changes(task)
        lost = coalition_value(frozenset(moved)) - coalition_value(frozenset())
        by_group = dict(zip(moved, zip(found.values, found.errors, strict=True), strict=True))
        for group in groups:
            values, errors = by_group.get(group, (lost - lost, lost - lost))
            drift = {row["measure"]: row["value"] for row in changes.get(group, ())}
            for score, value, error, total in zip(
                self._declared.names, values, errors, lost, strict=True
            ):
                if not math.isnan(total):
                    own = {"value": float(value), "error": float(error), "lost": float(total)}
                    labels = self._task_columns(task) | {"layer": group, "score": score}
                    self._add("attribution", **labels, **own, **drift)


def _stage_columns(stage: int) -> Row:
    return {"stage": stage, "trained_task": stage - 1 if stage else None}
