"""Which figures each table gives."""

from collections.abc import Callable
from typing import NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from maml_analysis.report import continual_figures as continual
from maml_analysis.report import performance_figures as performance
from maml_analysis.report import representation_figures as representation
from maml_analysis.report.style import Colours, encoded, own_style


class FigureSpec(NamedTuple):
    table: str
    draw: Callable[[pd.DataFrame, Colours], Figure | None]
    """Gives None where the figure does not apply."""
    caption: str


FIGURES = {
    "learning_curve": FigureSpec("metrics", performance.learning_curve, "Meta-training."),
    "adaptation": FigureSpec(
        "adaptation", performance.adaptation, "Adaptation, on fresh episodes."
    ),
    "methods": FigureSpec(
        "adaptation", performance.methods, "Each method, before and after a step."
    ),
    "success_by_class": FigureSpec("adaptation", performance.success_by_class, "Success by class."),
    "step_scale": FigureSpec("step_scale", performance.step_scale, "Tuning the test-time step."),
    "rep_change": FigureSpec(
        "rep_change",
        representation.rep_change,
        "Each layer after adapting, against the same layer before, beside three controls.",
    ),
    "attribution": FigureSpec(
        "attribution", performance.attribution, "Which layers earn the gain."
    ),
    "freezing": FigureSpec("freezing", performance.freezing, "Adapting with layers frozen."),
    "through_training": FigureSpec(
        "through_training", representation.through_training, "Layers across checkpoints."
    ),
    "training_gain": FigureSpec(
        "training_gain", performance.training_gain, "The gain of adapting across checkpoints."
    ),
    "between_runs": FigureSpec("between_runs", representation.between_runs, "Layer against layer."),
    "probe": FigureSpec("probe", representation.probe, "Reading the task from adapted layers."),
    "continual_matrix": FigureSpec(
        "continual_matrix",
        continual.matrix,
        "Every task after each task, in each seed's first order.",
    ),
    "continual_sequence": FigureSpec(
        "continual_matrix", continual.sequence, "Each task's score along each seed's first order."
    ),
    "continual_progress": FigureSpec("continual_progress", continual.progress, "Within a task."),
    "continual_metrics": FigureSpec("continual_metrics", continual.metrics, "Continual metrics."),
    "continual_recovery": FigureSpec(
        "continual_recovery", continual.recovery, "Earlier tasks: learned, forgotten and recovered."
    ),
    "continual_plasticity": FigureSpec(
        "continual_plasticity", continual.plasticity, "Adapting to a fresh task after earlier ones."
    ),
    "continual_drift": FigureSpec(
        "continual_drift", continual.drift, "Drift on an earlier task's states against forgetting."
    ),
    "render": FigureSpec("render", performance.trajectories, "Paths before and after adapting."),
}


def render_figures(name: str, table: pd.DataFrame, colours: Colours) -> dict[str, dict[str, bytes]]:
    """The files of each figure of the table called `name`, by figure and extension."""
    with own_style():
        drawn = {
            key: spec.draw(table, colours) for key, spec in FIGURES.items() if spec.table == name
        }
        return {key: encoded(figure) for key, figure in drawn.items() if figure}
