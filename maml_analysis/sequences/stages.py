"""Where a pass through a sequence stands, and which parameters act on each task there."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from maml_analysis.instruments.analysed_run import Row
from maml_analysis.learning.parameters import Params
from maml_analysis.learning.remedies.remedy import Remedy
from maml_analysis.seeding import generator
from maml_analysis.sequences.journal import Journal, PassState
from maml_analysis.sequences.one_task import Scorer, SeededTask
from maml_analysis.sequences.setup import Setup


@dataclass
class Stages:
    """Tasks are numbered from 0. Stage 0 is before them, and stage k is after task k - 1."""

    setup: Setup
    sequence: Sequence[SeededTask]
    fresh: SeededTask
    protocol: str
    order: int
    order_id: int
    journal: Journal
    state: PassState = field(init=False)

    def __post_init__(self) -> None:
        self.score, self.declared = Scorer(self.setup.analysed), self.setup.analysed.declared

    @property
    def is_sequential(self) -> bool:
        return self.protocol == "sequential"

    @property
    def chooses_heads(self) -> bool:
        """Whether there is anything to record about where each task's head came from."""
        return self.setup.may_retry or (
            self.is_sequential and self.setup.settings.head_start != "fresh"
        )

    def add(self, table: str, **columns: object) -> None:
        labels = {"protocol": self.protocol, "order": self.order, "order_id": self.order_id}
        self.state.rows.setdefault(table, []).append(labels | columns)

    def task_columns(self, task: int) -> Row:
        return {"eval_task": task, "eval_class": self.sequence[task].task.name}

    def remedy(self, task: int, on: bool = True) -> Remedy:
        rng = generator(self.setup.settings.seed, "remedy", self.order_id, task)
        on = on and self.is_sequential
        return self.setup.remedy(self.state.memory, task, len(self.sequence), rng, on)

    def for_new_task(self, params: Params, source: int | None = None) -> Params:
        """With a new head, or that of the earlier task `source`."""
        owner = self.setup.start if source is None else self.state.params[source + 1]
        return params | self.setup.head_of(owner)

    def for_task(self, task: int, stage: int, params: Params) -> Params:
        """What acts on `task`, where `params` are those of `stage` or on the way there."""
        if task == stage - 1:
            return params
        if task >= stage or not self.is_sequential:
            return self.for_new_task(params)
        recalled = self.remedy(stage - 1).recall(params, task)
        return recalled | self.setup.head_of(self.state.params[task + 1])

    def began_with(self, task: int) -> Params:
        """The parameters that a later task went on from, before any remedy changed them."""
        source = self.state.rows["heads"][task]["head_from"] if self.chooses_heads else None
        return self.for_new_task(self.state.params[task], source)
