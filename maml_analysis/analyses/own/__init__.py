"""From a function of a run and its tasks to an `Analysis` like any other."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from maml_analysis.analyses.analysis import Analysis, Drawing, Question, Tabulation, Work
from maml_analysis.analyses.over_training import series_of
from maml_analysis.analyses.own import presentation
from maml_analysis.config.analyses import OF_ADAPTING, OverTrainingSettings
from maml_analysis.config.family import Arguments
from maml_analysis.errors import InputError, unknown_name
from maml_analysis.user_code.sources import unwrapped

if TYPE_CHECKING:
    from maml_analysis.instruments.analysed_run import AnalysedRun, Tables
    from maml_analysis.workers.pool import Workers

Function = Callable[..., Any]
_FOR_THE_FUNCTION = (*OF_ADAPTING, "eval_episodes", "actions", "max_path_length")


class OwnSettings(OverTrainingSettings):
    """Run your own function of (run, tasks), and store its table and figure as any analysis's."""

    arguments: Arguments | None = None
    """Further arguments of your function, as in layer=head."""

    @classmethod
    def given(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """What is no setting is an argument."""
        known = super().given({k: v for k, v in values.items() if k in cls.model_fields})
        others = {key: value for key, value in values.items() if key not in cls.model_fields}
        return known | {"arguments": {**known.get("arguments", {}), **others}} if others else known


def question_of(function: Function) -> str:
    return (inspect.getdoc(unwrapped(function)) or "").partition("\n")[0].strip()


def analysis(name: str, question: str = "", function: Function | None = None) -> Analysis:
    """Without the `function`, it can only be shown. So a folder is read with no code of its own."""
    question = question or f"What is {name}?"
    draw = partial(presentation.draw, name=name)
    summarise = partial(presentation.summarise, name=name)
    over_training = f"{name}_over_training"
    return Analysis(
        settings=OwnSettings,
        tables=(name,),
        plan=partial(_plan, name, question, function),
        compute=partial(_compute, name, function),
        lines=partial(presentation.lines, name=name, question=question),
        figures={
            name: Drawing(name, draw, f"The mean of {name}."),
            over_training: Drawing(name, draw, f"{name}, as training goes on.", series_of(name)),
        },
        summaries={
            name: Tabulation(name, summarise),
            over_training: Tabulation(name, summarise, series_of(name)),
        },
        questions=[Question(question, name, partial(presentation.answer, name=name))],
        procedure=lambda record: "with a function of the authors' own.",
    )


def _arguments(name: str, function: Any, settings: OwnSettings) -> dict[str, Any]:
    """A setting reaches it if it has a parameter of that name."""
    signature = inspect.signature(function)
    named = list(signature.parameters)[2:]
    given = settings.model_fields_set.intersection(named) - {"checkpoint", "workers"}
    arguments = {key: getattr(settings, key) for key in given} | (settings.arguments or {})
    takes_any = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())
    for key in () if takes_any else arguments.keys() - set(named):
        raise unknown_name(f"setting of {name}", key, [*named, *OwnSettings.model_fields])
    try:
        signature.bind("run", "tasks", **arguments)
    except TypeError as error:
        raise InputError(f"{name} must be a function of (run, tasks): {error}") from None
    return arguments


def _plan(name: str, question: str, function: Any, analysed: AnalysedRun[OwnSettings]) -> Work:
    taken = _arguments(name, function, analysed.settings)
    idle = (key for key in _FOR_THE_FUNCTION if key not in taken)
    analysed.settings.warn_if_given(idle, f"{name}, which has no such parameter")
    return Work(len(analysed.draw_tasks()), 0, {"question": question})


def _compute(name: str, function: Any, analysed: AnalysedRun[OwnSettings], _: Workers) -> Tables:
    from maml_analysis.analyses.own.table import checked
    from maml_analysis.seeding import generator
    from maml_analysis.user_code.calling import reporting_faults, seeded_globals

    named = analysed.run.named | analysed.config.named_code()
    run = replace(analysed.run, named=named, until=analysed.checkpoint)
    tasks, arguments = analysed.draw_tasks(), _arguments(name, function, analysed.settings)
    rng = generator(analysed.settings.seed, "own")
    with seeded_globals(rng), reporting_faults(name, "on its run and tasks"):
        table = function(run, list(tasks), **arguments)
    table = checked(name, table, tasks)
    return {name: table.assign(split=analysed.split, checkpoint=analysed.checkpoint)}
