"""Training, with its run folder kept up to date."""

import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from maml_analysis.api.keywords import with_settings
from maml_analysis.api.request import Request, read_request
from maml_analysis.api.runs import Run, load_run
from maml_analysis.api.starting import Say, SharedStart, first_state, with_measurements
from maml_analysis.assembly import make_method, make_phases, own_descriptions
from maml_analysis.config.training import Execution, TrainConfig
from maml_analysis.errors import Cancelled, EnvironmentFault, InputError, RunWarning, WorkerError
from maml_analysis.learning.diagnostics import complaints
from maml_analysis.learning.loop import Metrics
from maml_analysis.learning.phases import train_phases
from maml_analysis.store.files import locked
from maml_analysis.store.run import open_run, run_of
from maml_analysis.store.trust import restore_constants
from maml_analysis.store.writer import RunWriter
from maml_analysis.workers.isolation import isolated
from maml_analysis.workers.pool import Workers

Observer = Callable[[Metrics], None]


@with_settings(Execution, TrainConfig)
def train(**settings: Any) -> Run:
    """Train a policy and return its run. Settings are the flags of `maml-analysis train`.

    >>> run = train(algo="anil-trpo", env="navigation", out="runs/x")
    >>> run = train(resume="runs/x", num_iterations=200)
    """
    request = read_request(settings)
    request.warn_of_idle_settings()
    return run_training(request)


@isolated()
def run_training(
    request: Request,
    observe: Observer = lambda metrics: None,
    say: Say = lambda text: None,
    shared: SharedStart | None = None,
) -> Run:
    folder, record = request.folder, request.record
    family, execution = request.family, request.execution
    log_live = _tensorboard(folder) if execution.tensorboard else nullcontext(lambda metrics: None)
    writer = RunWriter(folder)
    with locked(folder), Workers(execution.workers) as workers:
        if not execution.resume:
            record = with_measurements(record, family, request.start, workers, say)
        config, method = record.config, make_method(record.config, family)
        if source := folder if execution.resume else request.start and run_of(request.start):
            restore_constants(open_run(source), method.policy)
        state = writer.reopen(config.num_iterations, record.code) if execution.resume else None
        state = state or first_state(config, method, request.start)
        if not execution.resume:
            described = replace(record, descriptions=own_descriptions(config, method))
            writer.create(described, method.policy.network.constants)
        if state.iteration == 0:
            writer.save(state)
        state = shared.copy(writer, state) if shared else state
        history = writer.metrics.history()
        began = time.perf_counter() - max([0.0, *(row["seconds"] for row in history)])
        phases = make_phases(config, method)
        iterations = train_phases(phases, family, state, workers, execution.device)
        try:
            with log_live as live:
                for phase, reached, metrics in iterations:
                    history.append(metrics | {"seconds": time.perf_counter() - began})
                    writer.metrics.append(history[-1])
                    state = reached
                    is_last = state.iteration == config.num_iterations
                    if is_last or state.iteration % config.save_every == 0:
                        writer.save(state)
                    live(history[-1])
                    observe(history[-1])
                    for complaint in complaints(phase, history, family.scores):
                        warnings.warn(complaint, RunWarning, stacklevel=3)
        except (KeyboardInterrupt, Cancelled, EnvironmentFault, WorkerError):
            writer.save(state)
            raise
    return load_run(folder, **config.named_code())


def _tensorboard(folder: Path) -> AbstractContextManager[Observer]:
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError as error:
        raise InputError("--tensorboard needs the 'tensorboard' extra") from error

    @contextmanager
    def opened() -> Iterator[Observer]:
        with SummaryWriter(str(folder / "tensorboard"), flush_secs=5) as board:

            def log(metrics: Metrics) -> None:
                for name, value in metrics.items():
                    if value == value:
                        board.add_scalar(name, value, metrics["iteration"])

            yield log

    return opened()
