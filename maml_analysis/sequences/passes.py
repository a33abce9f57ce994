"""One pass through one order of the tasks, and their scores on the way."""

from functools import partial

from maml_analysis.instruments.analysed_run import Row
from maml_analysis.instruments.layers import ProbeStates
from maml_analysis.learning.learners import Learner
from maml_analysis.learning.parameters import Params, copied
from maml_analysis.learning.ppo_learner import PpoLearner
from maml_analysis.learning.race import Race
from maml_analysis.learning.remedies.applying import Applied
from maml_analysis.sequences.measurements import Measurements
from maml_analysis.sequences.one_task import Learned, SeededTask, learn
from maml_analysis.sequences.stages import Stages

_PROBE_STATES = 256


class Pass(Stages):
    def __call__(self) -> dict[str, list[Row]]:
        with self.journal.opened() as self.state:
            for stage in range(len(self.state.params), len(self.sequence) + 1):
                self._learn(stage) if stage else self._begin()
                for task, scores in self._all_scores(stage, self.state.params[-1]).items():
                    own = {**self.task_columns(task), **scores}
                    own["task_id"] = self.sequence[task].scoring.first
                    self.add("matrix", **_stage_columns(stage), **own)
                if self.is_sequential:
                    Measurements(self)(stage)
                self.journal.save(self.state)
            self.journal.note_progress(1.0)
        return self.state.rows

    def _all_scores(self, stage: int, params: Params) -> dict[int, Row]:
        is_whole = not self.setup.settings.sparse or stage in (0, len(self.sequence))
        tasks = range(len(self.sequence)) if is_whole else [stage - 1]
        return {k: self.score(self.sequence[k], self.for_task(k, stage, params)) for k in tasks}

    def _keep(self, seeded: SeededTask, params: Params) -> None:
        """The parameters of a new stage, and states that they visit."""
        (rng,) = seeded.scoring.generators("states")
        states = self.score.rollout(seeded, params).visited()
        self.state.params.append(params)
        self.state.states.append(
            ProbeStates.draw(states, _PROBE_STATES, rng, self.setup.analysed.policy)
        )

    def _begin(self) -> None:
        self._keep(self.fresh, copied(self.setup.start))
        self._watch(0, self.setup.learner.updates, self.state.params[0])

    def _learn(self, stage: int) -> None:
        setup, state, task = self.setup, self.state, stage - 1
        seeded, body = self.sequence[task], state.params[-1 if self.is_sequential else 0]
        start = setup.settings.head_start if task and self.is_sequential else "fresh"
        source = task - 1 if start == "previous" else None
        learner = self._race(task, body) if start == "best" else setup.learner
        stream, score = (self.order_id, stage), None if setup.is_long else self.score
        params, watch = self.for_new_task(body, source), partial(self._watch, stage)
        learned = learn(
            learner, seeded, params, state.critic, self.remedy(task), stream, score, watch
        )
        if self.chooses_heads:
            own = _head_columns(learner, source) | {"retries": learned.retries}
            self.add("heads", **self.task_columns(task), **own)
        remedy = learned.remedy.remedy
        remedy.after_task(learned.params, learned.states)
        state.memory = copied(remedy.memory)
        if setup.penalty and self.is_sequential:
            recalled = self.remedy(task).recall(learned.params, 0) if task else learned.params
            recalls = any(not recalled[name].equal(own) for name, own in learned.params.items())
            self.add("remedy", has_acted=learned.remedy.has_acted or recalls)
        state.critic = learned.critic if self.is_sequential and not setup.has_own_heads else {}
        self._keep(seeded, learned.params)
        self._progress(stage, learned)

    def _race(self, task: int, body: Params) -> Race:
        def begin(head: Params) -> tuple[Params, Applied]:
            remedy = Applied(self.remedy(task))
            return remedy.before_task(body | head), remedy

        assert isinstance(self.setup.learner, PpoLearner)
        heads = [self.setup.head_of(params) for params in self.state.params[1:]]
        return Race(self.setup.learner, heads, begin)

    def _watch(self, stage: int, update: int, params: Params) -> None:
        """Score every task now and then."""
        setup, share = self.setup, stage - 1 + update / self.setup.learner.updates
        self.journal.note_progress(share / len(self.sequence))
        if update in setup.scored_updates:
            moment = {"env_steps": round(share * setup.steps_of(setup.learner))}
            for task, scores in self._all_scores(stage, copied(params)).items():
                own = self.task_columns(task) | {name: scores[name] for name in self.declared.names}
                self.add("curve", **moment, **_stage_columns(stage), **own)

    def _progress(self, stage: int, learned: Learned) -> None:
        seeded = self.sequence[stage - 1]
        last = self.score(seeded, learned.params)
        for step, scores in enumerate([*learned.curve, last]):
            labels = {"stage": stage, **self.task_columns(stage - 1), "step": step}
            own = {name: scores[name] for name in self.declared.names} | {
                "task_id": seeded.scoring.first
            }
            self.add("progress", **labels, **own)
        training = self.state.rows.setdefault("training", [])
        steps = learned.env_steps + (training[-1]["env_steps"] if training else 0)
        own = {
            f"{when}_{name}": last[name] for when in ("pre", "post") for name in self.declared.names
        }
        training.append({"iteration": stage, "env_steps": steps, **own})


def _stage_columns(stage: int) -> Row:
    return {"stage": stage, "trained_task": stage - 1 if stage else None}


def _head_columns(learner: Learner, source: int | None) -> Row:
    if not isinstance(learner, Race):
        return {"head_from": source, "rival": None, "race_steps": 0}
    winner = learner.rival if learner.has_rival_won else None
    return {"head_from": winner, "rival": learner.rival, "race_steps": learner.steps}
