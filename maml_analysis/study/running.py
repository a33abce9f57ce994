"""A study from start to end, for the command and for Python alike."""

import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from maml_analysis.api.drawing import Looks
from maml_analysis.api.keywords import with_settings
from maml_analysis.config.base import given_only
from maml_analysis.config.commands import StudyExecution, StudyPlace
from maml_analysis.errors import RunWarning, StudyError
from maml_analysis.store.files import safe_name
from maml_analysis.store.writer import locked
from maml_analysis.study.execute import Finished, execute, pending, report
from maml_analysis.study.plan import plan
from maml_analysis.study.planned_run import PlannedAnalysis, PlannedRun
from maml_analysis.study.results import Study
from maml_analysis.study.spec import Source, read_study
from maml_analysis.user_code.loading import refuse_while_importing
from maml_analysis.workers.cluster import connect


@dataclass(frozen=True)
class PlannedStudy:
    name: str
    out: Path
    execution: StudyExecution
    runs: list[PlannedRun]
    waiting: list[tuple[PlannedRun, list[PlannedAnalysis]]]
    looks: Looks

    def run(
        self, observe: Callable[[PlannedRun, Finished], None]
    ) -> tuple[Path | None, dict[str, str]]:
        """The report, or None if the earlier one was kept; and the failures."""
        failures, runs = {}, [run for run, _ in self.waiting]
        with locked(self.out):
            for run, finished in execute(runs, self.execution.workers, self.execution.scheduler):
                observe(run, finished)
                if finished.failure:
                    failures[run.title] = finished.failure
            return report(self.name, self.out, self.runs, failures, self.looks), failures


def plan_study(source: Source, settings: Mapping[str, Any]) -> PlannedStudy:
    refuse_while_importing()
    execution, spec = StudyExecution.parse(given_only(settings)), read_study(source)
    stem = spec.name if isinstance(source, Mapping) else Path(source).stem
    out = execution.out or Path("runs", safe_name(stem))
    runs = plan(spec, out.absolute())
    if execution.scheduler:
        execution.warn_if_given(["workers"], "a cluster")
        connect(execution.scheduler).close()
    return PlannedStudy(spec.name, out, execution, runs, pending(runs), spec.figures)


@with_settings(StudyPlace)
def run_study(source: Source, out: str | os.PathLike[str] | None = None, **settings: Any) -> Study:
    """Do what a study still lacks, write its report, and return it.

    `source` is a study file, "demo", or a mapping with the same keys, in which your own parts may
    be objects. A run that fails gets a warning, and is listed in `failures`.

    >>> study = run_study({"methods": ["maml-trpo", "anil-trpo"], "seeds": 3}, out="runs/s")
    >>> study.summary("return")
    """
    StudyPlace.parse(given_only(settings))
    planned = plan_study(source, settings | {"out": out})

    def observe(run: PlannedRun, finished: Finished) -> None:
        failed = [f"failed: {finished.failure}"] if finished.failure else []
        for message in (*finished.warnings, *failed):
            warnings.warn(f"{run.title}: {message}", RunWarning, stacklevel=4)

    page, failures = planned.run(observe)
    if page is None or len(failures) == len(planned.runs):
        title, cause = next(iter(failures.items()))
        raise StudyError(f"the study in {planned.out} has no new results. {title} failed: {cause}")
    named = dict.fromkeys(pair for run in planned.runs for pair in run.config.named_code().items())
    return Study(planned.out, list(named))
