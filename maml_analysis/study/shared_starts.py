"""Which runs of a study begin with the same multi-task iterations, so that one can do them."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from maml_analysis.api.starting import SharedStart
from maml_analysis.assembly import make_method, settings_in_effect
from maml_analysis.config.training import TrainConfig
from maml_analysis.envs.family import Family
from maml_analysis.study.planned_run import PlannedRun


def shared_starts(runs: Iterable[tuple[PlannedRun, Family]]) -> dict[Path, SharedStart]:
    """By the folder of each run that can copy its first iterations from another."""
    alike = defaultdict(list)
    for run, family in runs:
        if _length(run.config) and (run.needs_training or run.iterations_done):
            alike[_settings_of_start(run.config, family)].append(run)
    shared = {}
    for group in alike.values():
        source = max(group, key=lambda run: (_done(run), _length(run.config)))
        for run in group:
            last = min(_length(run.config), _length(source.config))
            if run.needs_training and run.folder != source.folder and run.iterations_done < last:
                shared[run.folder] = SharedStart(source.folder, last)
    return shared


def _length(config: TrainConfig) -> int:
    """Iterations of multitask-ppo at the run's beginning, if its settings alone decide them."""
    if config.init_from or config.eval_every or config.measures_inputs:
        return 0
    if config.algo == "multitask-ppo":
        return config.num_iterations
    return min(config.pretrain_iterations, config.num_iterations)


def _done(run: PlannedRun) -> int:
    return min(run.iterations_done, _length(run.config))


def _settings_of_start(config: TrainConfig, family: Family) -> str:
    start = config.pretraining if config.pretrain_iterations else config
    # A start takes no inner step, and the plainest one brings no settings but these.
    start = start.model_copy(update={"inner": "vpg", "learn_rates": False})
    idle = {"inner_lr", "search_inner_lr", "adapt_layers", "adapt_steps", "num_iterations"}
    read = settings_in_effect(start, make_method(start, family), family) - idle
    return start.model_dump_json(include=read)
