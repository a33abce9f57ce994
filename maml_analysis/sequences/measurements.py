"""What is measured after each task of a sequential pass, beside the scores."""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np

from maml_analysis.instruments.analysed_run import Row
from maml_analysis.instruments.layers import measured
from maml_analysis.learning.learners import Learner, Stream
from maml_analysis.learning.parameters import Params, as_one_task, select
from maml_analysis.learning.remedies.remedy import Remedy
from maml_analysis.measures.catalogue import chosen_measures
from maml_analysis.measures.shapley import shares
from maml_analysis.scores import improvement
from maml_analysis.seeding import generator
from maml_analysis.sequences.one_task import SeededTask, learn
from maml_analysis.sequences.plasticity import plasticity_measures
from maml_analysis.sequences.stages import Stages

_DRIFT_MEASURES = chosen_measures(["cka_linear", "relative_change"])


class Measurements:
    """They add rows to the pass's tables, and change nothing that it goes on from."""

    def __init__(self, of: Stages) -> None:
        self._pass, self.setup, self.sequence, self.state = of, of.setup, of.sequence, of.state
        self.score, self._declared = of.score, of.setup.analysed.declared

    def __call__(self, stage: int) -> None:
        settings, is_last = self.setup.settings, stage == len(self.sequence)
        for task in range(stage - 1) if is_last or not settings.sparse else ():
            self._drift(stage, task)
        self._plasticity(stage)
        if settings.transfer_layers and stage > 1:
            self._transfer(stage - 1)
        for task in range(stage - 1) if is_last else ():
            self._recovery(task)
            if not self.setup.analysed.config.has_memory:  # It has no layers to put back.
                self._attribution(task)

    def _then_and_now(self, task: int) -> tuple[Params, Params]:
        """What acted on an earlier task when it had just been learned, and what does now."""
        params = self.state.params
        return params[task + 1], self._pass.for_task(task, len(params) - 1, params[-1])

    def _layer_changes(self, task: int) -> dict[str, list[Row]]:
        """Each layer's drift on an earlier task's states."""
        states, policy = self.state.states[task + 1], self.setup.analysed.policy
        old, new = (states.layers(policy, as_one_task(each)) for each in self._then_and_now(task))
        return {layer: list(measured(_DRIFT_MEASURES, old[layer], new[layer])) for layer in old}

    def _drift(self, stage: int, task: int) -> None:
        then, now = (self.score(self.sequence[task], each) for each in self._then_and_now(task))
        lost = improvement(self._declared.first, now, then)
        labels = {"stage": stage, **self._pass.task_columns(task), "forgetting": lost}
        for layer, rows in self._layer_changes(task).items():
            for row in rows:
                self._pass.add("drift", **labels, layer=layer, **row)

    def _trial(
        self, learner: Learner, seeded: SeededTask, params: Params, remedy: Remedy, stream: Stream
    ) -> Row:
        """The score after some learning that the sequence does not keep."""
        return self.score(
            seeded, learn(learner, seeded, params, self.state.critic, remedy, stream).params
        )

    def _plasticity(self, stage: int) -> None:
        """The gain on the same fresh task, with the same noise, at every stage."""
        setup, params = self.setup, self._pass.for_new_task(self.state.params[-1])
        rollout = self.score.rollout(self._pass.fresh, params)
        before = self.score(self._pass.fresh, params)
        after = self._trial(setup.probe, self._pass.fresh, params, self._pass.remedy(stage), ())
        gains = self._declared.gains(before, after)
        gain = gains.pop("gain")
        self._pass.add(
            "plasticity",
            stage=stage,
            **{name: after[name] for name in self._declared.names},
            gain=gain,
            meta_gain=self.state.rows["plasticity"][0]["gain"] if stage else gain,
            **gains,
            **plasticity_measures(setup.learner, params, self.state.states[0], rollout),
        )

    def _recovery(self, task: int) -> None:
        """A little more learning on an earlier task, from the end of the sequence."""
        seeded, (then, now) = self.sequence[task], self._then_and_now(task)
        stream, no_remedy = (self._pass.order_id, "recovery"), self._pass.remedy(task, on=False)
        learned, final = self.score(seeded, then), self.score(seeded, now)
        recovered = self._trial(self.setup.refresher, seeded, now, no_remedy, stream)
        for score in self._declared:
            lost, regained = (improvement(score, final, each) for each in (learned, recovered))
            self._pass.add(
                "recovery",
                **self._pass.task_columns(task),
                score=score.name,
                learned=learned[score.name],
                final=final[score.name],
                recovered=recovered[score.name],
                recovery=regained / lost if lost > 0 else math.nan,
            )

    def _attribution(self, task: int) -> None:
        """Each layer's Shapley share of what an earlier task regains when layers are put back."""
        seeded, (then, now) = self.sequence[task], self._then_and_now(task)

        changes = self._layer_changes(task)
        for row in self._shares(now, then, partial(self.score, seeded), "lost"):
            drift = {each["measure"]: each["value"] for each in changes.get(row["layer"], ())}
            self._pass.add("attribution", **self._pass.task_columns(task), **row, **drift)

    def _transfer(self, task: int) -> None:
        """Each layer's Shapley share of how much better a task's first updates go, when it is kept
        from the earlier tasks and not put back to the starting point. No remedy acts."""
        setup, seeded, stream = self.setup, self.sequence[task], (self._pass.order_id, "transfer")
        scorer = None if setup.is_long else self.score

        def area(params: Params) -> Row:
            no_remedy = self._pass.remedy(task, on=False)
            learned = learn(setup.probe, seeded, params, {}, no_remedy, stream, scorer)
            curve = [*learned.curve, self.score(seeded, learned.params)]
            values = np.array([[row[name] for name in self._declared.names] for row in curve])
            return dict(
                zip(
                    self._declared.names,
                    np.trapezoid(values, axis=0) / (len(curve) - 1),
                    strict=True,
                )
            )

        for row in self._shares(setup.start, self._pass.began_with(task), area, "gained"):
            self._pass.add("transfer", **self._pass.task_columns(task), **row)

    def _shares(
        self, base: Params, other: Params, scores_of: Callable[[Params], Row], total: str
    ) -> Iterator[Row]:
        """Each layer's share of what is gained as the `other` layers replace those of `base`."""
        groups = self.setup.analysed.policy.network.groups
        moved = [g for g in groups if not all(base[k].equal(other[k]) for k in select(base, [g]))]

        @cache
        def coalition_value(replaced: frozenset[str]) -> np.ndarray:
            scores = scores_of(base | select(other, replaced))
            return np.array([score.sign * scores[score.name] for score in self._declared])

        found = shares(moved, coalition_value, generator(self._pass.order_id))
        totals = coalition_value(frozenset(moved)) - coalition_value(frozenset())
        by_group = dict(zip(moved, zip(found.values, found.errors, strict=True), strict=True))
        for group in groups:
            values, errors = by_group.get(group, (totals - totals, totals - totals))
            for score, *numbers in zip(self._declared.names, values, errors, totals, strict=True):
                if not math.isnan(numbers[-1]):
                    own = zip(("value", "error", total), map(float, numbers), strict=True)
                    yield {"layer": group, "score": score, **dict(own)}
