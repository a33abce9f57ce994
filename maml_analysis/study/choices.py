"""From the candidates' scores to a choice, and to what the study says of it."""

from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import pandas as pd

from maml_analysis.config.labels import family_of, result_label
from maml_analysis.errors import NumericalError, StudyError
from maml_analysis.figures.names import in_words
from maml_analysis.scores import Score
from maml_analysis.study.contests import Candidate, Contest, spelt
from maml_analysis.study.inventory import Inventory
from maml_analysis.study.planned_run import PlannedRun


class Choice(NamedTuple):
    contest: Contest
    scored: Mapping[int, pd.DataFrame]
    """By each candidate's place: its scores by seed and task. One that diverged has none."""
    is_final: bool
    """If not, some are still to be scored, and the best so far stands in."""
    basis: str

    @property
    def score(self) -> Score:
        variant = self.contest.variant
        return variant.family.scores.choosing(**variant.chosen).main

    @property
    def winner(self) -> int:
        """The family's first score breaks a tie, and then the order of the grid."""
        return max(self.scored, key=lambda k: [self._merit(k, s) for s in self.deciding], default=0)

    def _merit(self, place: int, score: Score) -> float:
        return float(score.sign * self.scored[place][score.name].mean())

    @property
    def deciding(self) -> list[Score]:
        """The main score, and the first too if the best are tied in that."""
        first = self.contest.variant.family.scores.first
        merits = [self._merit(place, self.score) for place in self.scored]
        is_a_tie = merits.count(max(merits, default=0)) > 1 and first.name != self.score.name
        return [self.score, first] if is_a_tie else [self.score]

    @property
    def settings(self) -> Mapping[str, Any]:
        return self.contest.candidates[self.winner].settings

    def values_of(self, key: str) -> list[Any]:
        return [
            *{spelt(k.settings[key]): k.settings[key] for k in self.contest.candidates}.values()
        ]

    def edges(self) -> Iterator[str]:
        """Nothing lies below 0."""
        for key, best in self.settings.items():
            values = self.values_of(key)
            if values[1:] and all(isinstance(k, Real) and not isinstance(k, bool) for k in values):
                if best == max(values):
                    yield f"the largest {key}"
                elif best == min(values) != 0:
                    yield f"the smallest {key}"

    @property
    def edge(self) -> str:
        return (
            f"on the edge of the grid, as {in_words(own)} tried" if (own := [*self.edges()]) else ""
        )


def choice_in(contest: Contest, runs: Sequence[PlannedRun], stored: Inventory) -> Choice:
    """`runs` and `stored` are those of the study that scores it."""
    causes = {each["run"]: each["cause"] for each in stored.folder.manifest.get("failures", ())}
    scored, is_final, bases = {}, True, []
    for place, candidate in enumerate(contest.candidates):
        results = dict(_results(contest, candidate, runs))
        if lacking := [title for title, held in results.items() if not held]:
            is_final &= all(NumericalError.__name__ in causes.get(title, "") for title in lacking)
            continue
        tables = [stored.tables_of(held) for held in results.values()]
        scored[place] = pd.concat(
            contest.tuning.scores(own).assign(seed=held.run.record.config.seed)
            for own, held in zip(tables, results.values(), strict=True)
        )
        bases.append(contest.tuning.basis(tables[0]))
    if is_final and not scored:
        whose = f"{contest.variant.label} on {contest.variant.env}"
        raise StudyError(f"every candidate for {whose} diverged. Try smaller values")
    return Choice(contest, scored, is_final, ", or ".join(dict.fromkeys(bases)))


def _results(contest: Contest, candidate: Candidate, runs: Sequence[PlannedRun]) -> Iterator[Any]:
    for run in runs:
        if (run.label, run.config.env) == (candidate.label, contest.variant.env):
            own = (each for each in run.analyses if each.record["tag"] == candidate.tag)
            yield run.title, next(own).held


def reported(
    choices: Sequence[Choice], runs: Sequence[PlannedRun]
) -> tuple[pd.DataFrame, list[str], list[dict[str, Any]]]:
    """The table `tuning`, the sentences for a paper's methods, and the cautions."""
    parts, sentences, cautions = [], [], []
    for choice in choices:
        for method, family, algo, what in sorted(_whose(choice.contest, runs)):
            labels = {"tuned_for": what, "method": method, "family": family, "algo": algo}
            parts += [
                rows.assign(**labels)
                for score in choice.deciding
                for rows in _rows(choice, score.name)
            ]
            sentences.append(f"For {what} of {method} on {family}, {_procedure(choice)}")
            if choice.edge:
                winner = choice.contest.candidates[choice.winner].words
                text = f"for {method}, {winner} is {choice.edge}, so a wider one may do better"
                cautions.append({"text": text, "about": [choice.contest.analysis, family]})
    return pd.concat(parts, ignore_index=True), sentences, cautions


def _whose(contest: Contest, runs: Sequence[PlannedRun]) -> set[tuple[str, str, str, str]]:
    """The method, family and algo of the results that it chose for, and what of theirs it did."""
    own = [run for run in runs if run.variant == contest.variant.number]
    if contest.entry is None:
        return {(run.label, run.config.env, run.config.algo, "the training") for run in own}
    return {
        (result_label(run.label, run.config, record), family_of(record), run.config.algo, what)
        for run in own
        for record in (each.record for each in run.analyses if each.entry == contest.entry)
        for what in [f"the {contest.analysis} analysis ({record['split']} split)"]
    }


def _rows(choice: Choice, name: str) -> Iterator[pd.DataFrame]:
    for place, candidate in enumerate(choice.contest.candidates):
        if place in choice.scored:
            rows = choice.scored[place][["seed", "task", "task_class", name]].set_axis(
                ["seed", "task", "task_class", "value"], axis=1
            )
        else:
            rows = pd.DataFrame(
                {"seed": [0], "task": 0, "task_class": "none", "value": float("nan")}
            )
        is_chosen = place == choice.winner
        note = ", ".join(filter(None, ["Chosen", choice.edge])) + "." if is_chosen else None
        yield rows.assign(
            candidate=candidate.words,
            **{k: v if isinstance(v, Real) else spelt(v) for k, v in candidate.settings.items()},
            score=name,
            chosen=is_chosen,
            note=note if place in choice.scored else "It diverged.",
            split="validation",
        )


def _procedure(choice: Choice) -> str:
    grids = (f"{key} over {in_words(map(spelt, choice.values_of(key)))}" for key in choice.settings)
    seeds = choice.scored[choice.winner]["seed"].nunique()
    return (
        f"we tuned {', and '.join(grids)}, by the mean {choice.score} {choice.basis}, with {seeds} "
        f"training seed{'s' * (seeds > 1)} that no result uses. "
        f"The best was {choice.contest.candidates[choice.winner].words}"
        + "".join(f", by its {score}, which broke a tie" for score in choice.deciding[1:])
        + "."
    )
