"""Studies whose truth is known, put to every question that a report asks.

    python -m tests.simulated_studies    # the figures of docs/statistics.md

Each table has the rows of a small real run, and noise in place of its numbers. So a new analysis
or question is simulated without being listed here.
"""

import tempfile
import warnings
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import expit

import maml_analysis as ma
from maml_analysis.analyses.catalogue import ANALYSES, analysis_named
from maml_analysis.analyses.continual import transfer
from maml_analysis.analyses.grounding import correlations
from maml_analysis.api import analyses
from maml_analysis.report.evidence import Evidence
from maml_analysis.scores import BY_RETURN, BY_SUCCESS
from maml_analysis.statistics import intervals
from maml_analysis.statistics.quantities import Quantity
from maml_analysis.statistics.samples import Sample, probability_of_improvement
from tests.builders import TINY
from tests.scored_envs import Slider

QUESTIONS = {q.text: (name, q) for name in ANALYSES for q in analysis_named(name).questions}
TASKS = 12
SPREADS = 0.04, 0.03, 0.05
"""Between seeds, between tasks, and of the residual."""
_MEASURES = {"measures": ["relative_change", "cka_linear", "rsa"], "n_states": 20}
_SMALLER = {"rep_change": _MEASURES, "grounding": _MEASURES | {"scales": [1], "layers": "head"}}
_SMALLER |= {"continual with transfer": {"transfer": True, "transfer_layers": True}}
QUESTIONS |= {q.text: ("continual with transfer", q) for q in transfer.QUESTIONS}


@cache
def template(analysis):
    """Each table's rows for one task, and the columns that were measured and not set."""
    tables, name = [], analysis.partition(" with ")[0]
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        for seed in (0, 1):
            settings = TINY | {"num_iterations": 4, "save_every": 1, "max_path_length": 4}
            run = ma.train(**settings, env=Slider, seed=seed, inner_lr=0.1, out=f"{folder}/{seed}")
            own = {"n_tasks": 3, "eval_episodes": 2, "adapt_steps": 1} | _SMALLER.get(analysis, {})
            analysed = analyses.analysed_for(name, run, own)
            with analyses.Workers(1) as workers:
                tables.append(analysis_named(name).compute(analysed, workers))
    found = {}
    for name, table in ((name, table) for name, table in tables[0].items() if len(table)):
        numbers = table.select_dtypes(float)
        is_set = (numbers == tables[1][name][numbers.columns]).all() & numbers.any()
        is_set &= ~numbers.columns.str.contains("|".join(BY_SUCCESS.names))
        rows = table[table["task"] == 0] if "task" in table else table
        found[name] = rows.reset_index(drop=True), list(numbers.columns[~is_set])
    return found


@cache
def _labels(analysis, name, methods, seeds):
    rows, _ = template(analysis)[name]
    shape = methods, seeds, TASKS if "task" in rows else 1, len(rows)
    method, seed, task, row = np.indices(shape).reshape(4, -1)
    table = rows.iloc[row].assign(method=[f"m{k}" for k in method], seed=seed, algo="maml-vpg")
    own = {"task": task} if "task" in rows else {"order_id": 100 * seed + table["order"].to_numpy()}
    return table.assign(**own).reset_index(drop=True), shape


class Tables(Mapping):
    """Every number has the same true mean. Tables are made when asked for.

    In the world "nothing" it is 0. In "alike" it is well above 0, the columns move together, and
    some layers and methods are ten times as noisy as others. "level" is that with even noise.
    """

    def __init__(self, analysis, world, methods, seeds, rng):
        self._analysis, self._world, self._sizes, self._rng = analysis, world, (methods, seeds), rng
        self.made = {}

    def __iter__(self):
        return iter(template(self._analysis))

    def __len__(self):
        return len(template(self._analysis))

    def __getitem__(self, name):
        if name not in self.made:
            self.made[name] = self._table(name)
        return self.made[name]

    def _table(self, name):
        labels, shape = _labels(self._analysis, name, *self._sizes)
        (methods, seeds, tasks, rows), rng = shape, self._rng
        parts = (methods, seeds, 1, rows), (methods, 1, tasks, rows), shape

        # Each seed of a sequence has orders of its own, so there the seeds share nothing.
        spreads = np.multiply(SPREADS, [1, tasks > 1, 1])

        def noise():
            return sum(rng.normal(0, sd, part) for sd, part in zip(spreads, parts, strict=True))

        is_alike, columns = self._world == "alike", {}
        scale = 10 ** rng.uniform(-0.5, 0.5, (methods, 1, 1, rows)) if is_alike else 1
        common = 2 * noise() if is_alike else 0
        for column in template(self._analysis)[name][1]:
            own = (scale * (common + noise())).ravel()
            is_rate = column.removesuffix("_alone") in [
                score.name for score in BY_SUCCESS if score.is_rate
            ]
            level = 0 if self._world == "nothing" else 0.5
            columns[column] = rng.binomial(5, expit(8 * own)) / 5 if is_rate else level + own
        return labels.assign(**columns)


def answers(question, world, methods, seeds, trials, change=None, scores=(BY_RETURN, BY_SUCCESS)):
    """`change` may plant an effect in each trial's tables."""
    analysis, asked = QUESTIONS[question]
    rng = np.random.default_rng([methods, seeds, len(world)])
    for trial in range(trials):
        tables = Tables(analysis, world, methods, seeds, rng)
        if change:
            change(tables)
        yield asked.answer(Evidence(tables, scores[trial % len(scores)]))


def false_claims(question, world, methods, seeds, trials):
    """The share of answers that claim a difference where there is none."""

    def is_false(answer):
        if world == "alike":
            return "a lead" in answer.claims
        is_a_verdict = not answer.verdict.startswith("Cannot tell")
        return bool(set(answer.claims) - {"a match"}) or (is_a_verdict and not answer.claims)

    return np.mean([is_false(each) for each in answers(question, world, methods, seeds, trials)])


class Shift:
    """An effect that raises some rows of a table. Its size is their lead over a share of others."""

    def __init__(self, table, column, rows, others, claim="a lead", world="level", share=1):
        self.table, self.column, self.rows, self.others = table, column, rows, others
        self.claim, self.world, self.share = claim, world, share

    def plant(self, tables, size):
        table = tables[self.table]
        is_raised = table.eval(self.rows)
        table[self.column] += is_raised * (size - 0.5 * (1 - self.share))

    def size(self, tables):
        table = tables[self.table]
        # Of one method, unless it is about two.
        table = table if "method" in self.rows else table[table["method"] == "m0"]
        ours, theirs = (table.query(rows)[self.column].mean() for rows in (self.rows, self.others))
        return ours - self.share * theirs


class Sufficing(Shift):
    """Each layer is above its share of the tuned step of all, which beats the run's own."""

    def plant(self, tables, size):
        super().plant(tables, size)
        tables["attribution"]["gain"] *= 0.1

    def size(self, tables):
        layers = tables[self.table].query("method == 'm0'").groupby("layer")[self.column].mean()
        return layers["head"] - self.share * layers["all"]


class Tracking:
    """One of three measures follows the KL."""

    claim, world = "not zero", "nothing"

    def plant(self, tables, size):
        table = tables["grounding"]
        table["change_rsa"] += size * table["kl"]

    def size(self, tables):
        found = correlations(tables["grounding"].query("method == 'm0'"), ["kl"])
        return found.query("measure == 'rsa' and over == 'one step size'")[
            "rank_correlation"
        ].mean()


class Leading:
    """Later tasks go better in the sequence than alone."""

    claim, world = "not zero", "level"

    def plant(self, tables, size):
        tables["continual_progress"]["return"] += size

    def size(self, tables):
        rows = tables["continual_progress"].query("method == 'm0' and stage > 1")
        return (rows["return"] - rows["return_alone"]).mean()


_REAL_CHANGE = "condition == 'adapted' and against == 'initial' and measure == 'relative_change'"
EFFECTS = {
    "Does adapting help?": Shift("adaptation", "return", "step == 1", "step == 0", "not zero"),
    "Which method is better?": Shift(
        "adaptation", "return", "method == 'm0' and step == 1", "method == 'm1' and step == 1"
    ),
    "Which layers move?": Shift(
        "rep_change",
        "value",
        *(f"layer == '{layer}' and {_REAL_CHANGE}" for layer in ("head", "hidden1")),
    ),
    "Which layers earn the gain?": Shift(
        "attribution", "gain", "layer == 'head'", "layer == 'hidden1'"
    ),
    "Which layers suffice?": Sufficing(
        "sufficiency", "gain", "layer != 'all'", "", "a match", share=0.8
    ),
    "Which measure tracks behaviour?": Tracking(),
    "What is learned, and what is forgotten?": Shift(
        "continual_matrix", "return", "stage == eval_task + 1", "stage == 0", "not zero"
    ),
    "Which layers forget?": Shift(
        "continual_attribution",
        "value",
        *(f"layer == '{layer}' and score == 'return'" for layer in ("head", "hidden1")),
    ),
    "Does earlier learning help?": Leading(),
    "Which layers carry the transfer?": Shift(
        "continual_transfer",
        "value",
        *(f"layer == '{layer}' and score == 'return'" for layer in ("head", "hidden1")),
    ),
    "Which learns a sequence fastest?": Shift(
        "continual_metrics",
        "value",
        *(f"method == '{k}' and metric == 'auc' and score == 'return'" for k in ("m0", "m1")),
    ),
}


def power(question, seeds, trials, errors=3.0):
    """The share of two-method studies that find an effect of so many standard errors."""
    effect, analysis = EFFECTS[question], QUESTIONS[question][0]

    def sizes(planted):
        rng = np.random.default_rng(0)
        for _ in range(2 * trials):
            effect.plant(tables := Tables(analysis, effect.world, 2, seeds, rng), planted)
            yield effect.size(tables)

    # The same noise with and without a trial amount tells how much is wanted.
    without, trial = (np.array(list(sizes(planted))) for planted in (0.0, 0.3))
    amount = errors * without.std() * 0.3 / (trial - without).mean()
    found = answers(
        question, effect.world, 2, seeds, trials, lambda t: effect.plant(t, amount), [BY_RETURN]
    )
    return np.mean([effect.claim in answer.claims for answer in found])


def collapse_coverage(seeds, trials):
    """Of a mean and of the probability of improvement, if one seed in five scores 0 and not 1."""
    rng, covered = np.random.default_rng(seeds), []
    labels = np.arange(seeds), np.arange(TASKS), np.zeros(TASKS), Quantity(), "task", TASKS
    for _ in range(trials):
        levels = 1.0 * (rng.random((seeds, 1)) >= 0.2), np.full((seeds, 1), 0.5)
        ours, steady = (
            x + rng.normal(0, 0.05, (seeds, 1)) + rng.normal(0, 0.1, (seeds, TASKS)) for x in levels
        )
        found = (
            intervals.mean(ours),
            probability_of_improvement(Sample(ours, *labels), Sample(steady, *labels)),
        )
        covered.append([low <= 0.8 <= high for _, low, high in (each.interval() for each in found)])
    return np.mean(covered, axis=0)


def _rates(question, trials=1000):
    cells = product(("nothing", "alike"), (2, 8), (1, 2, 3, 5, 10))
    false = {cell: false_claims(question, *cell, trials if cell[2] > 1 else 50) for cell in cells}
    return false, [power(question, seeds, trials) for seeds in (5, 10)]


def main():
    with ProcessPoolExecutor(2) as pool:
        for question, (false, found) in zip(QUESTIONS, pool.map(_rates, QUESTIONS), strict=True):
            worst = pd.Series(false).groupby(level=2).max()
            print(
                f"| {question} |",
                *(f"{rate:.1%} |" for rate in worst),
                *(f"{rate:.0%} |" for rate in found),
                flush=True,
            )
    for seeds in (2, 3, 5, 10, 20):
        print(f"| {seeds} |", *(f"{rate:.0%} |" for rate in collapse_coverage(seeds, 2000)))


if __name__ == "__main__":
    main()
