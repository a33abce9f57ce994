"""The analyses. Each is the `ANALYSIS` of the module of its name, which loads when it is needed."""

from importlib import import_module

from maml_analysis.analyses.analysis import Analysis, Drawing, Tabulation
from maml_analysis.errors import unknown_name

ANALYSES = (
    "adaptation",
    "rep_change",
    "attribution",
    "through_training",
    "between_runs",
    "probe",
    "grounding",
    "continual",
)


def analysis_named(name: str) -> Analysis:
    if name not in ANALYSES:
        raise unknown_name("analysis", name, ANALYSES)
    found: Analysis = import_module(f"{__package__}.{name}").ANALYSIS
    return found


def all_figures() -> dict[str, Drawing]:
    """By name, in the report's order."""
    from maml_analysis.analyses import render, training

    own = [training.FIGURES, *(analysis_named(name).figures for name in ANALYSES), render.FIGURES]
    return {name: figure for figures in own for name, figure in figures.items()}


def all_summaries() -> dict[str, Tabulation]:
    from maml_analysis.analyses import training

    own = [training.SUMMARIES, *(analysis_named(name).summaries for name in ANALYSES)]
    return {name: summary for summaries in own for name, summary in summaries.items()}
