"""How a run starts: the settings that are measured then, and its first state."""

from collections.abc import Callable, Collection
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

from maml_analysis.assembly import make_method
from maml_analysis.config.training import TrainConfig
from maml_analysis.envs.family import Family
from maml_analysis.errors import InputError
from maml_analysis.learning.calibration import calibrated_rate, measured_scaling, searched_factor
from maml_analysis.learning.loop import State
from maml_analysis.learning.method import Method
from maml_analysis.learning.parameters import RATES, group_of
from maml_analysis.learning.sampling import TaskGroup, group_tasks
from maml_analysis.seeding import derive_seed, generator
from maml_analysis.store.checkpoints import load_checkpoint
from maml_analysis.store.run import RunFolder, holds_run, open_run, state_of
from maml_analysis.store.versions import package_versions
from maml_analysis.store.writer import RunWriter
from maml_analysis.user_code.reference import short_name
from maml_analysis.workers.pool import Workers

Say = Callable[[str], None]
_UNITS = ("inputs", "input_offset", "input_scale", "map_actions")
_MOST_TASKS = 20


def first_state(config: TrainConfig, method: Method) -> State:
    """From `init_from`, with its critic if that learned the same family; or else random."""
    params = method.initial_params(generator(config.seed, "init"))
    if not (source := config.init_from):
        return State(0, 0, params, {})
    run = _run_of(source)
    check_can_start_from(config, run.config)
    loaded = load_checkpoint(source) if source.is_file() else state_of(run)
    method.policy.check_params(loaded.params, f"init_from ({source})", "these settings")
    params = {name: loaded.params.get(name, fresh) for name, fresh in params.items()}
    same = ("env", "gamma", "vary", "env_kwargs", "reveal_task", "one_hot", "show_goal")
    fits = method.critic and all(getattr(run.config, k) == getattr(config, k) for k in same)
    return State(0, 0, params, {}, loaded.critic if fits else {})


class SharedStart(NamedTuple):
    """Another run whose first iterations, up to `last`, are the same as this one's."""

    source: Path
    last: int

    def copy(self, writer: RunWriter, state: State) -> State:
        """Write what training from `state` would, as far as the source has it without a gap."""
        if not holds_run(self.source):
            return state
        run = open_run(self.source)
        due = range(0, self.last + 1, run.config.save_every)
        saved = takewhile(run.checkpoints.__contains__, (i for i in due if i > state.iteration))
        if run.versions != package_versions() or not (iterations := list(saved)):
            return state
        writer.metrics.copy(self.source, iterations[-1])
        for iteration in iterations:
            theirs = state_of(run, iteration)
            # Inner rates are each run's own, and do not move during a start.
            policy = {k: v for k, v in theirs.params.items() if group_of(k) != RATES}
            state = replace(theirs, params=state.params | policy)
            writer.save(state)
        return state


def check_can_start_from(config: TrainConfig, theirs: TrainConfig) -> None:
    for name in ("network", "activation", "layer_norm", *_UNITS):
        needed, own = getattr(theirs, name), getattr(config, name)
        is_yet_to_come = name in config.measured and not own
        if short_name(str(needed)) != short_name(str(own)) and not is_yet_to_come:
            raise InputError(f"init_from: {config.init_from} needs {name} to be {needed}")


def inherited(config: TrainConfig, given: Collection[str]) -> dict[str, Any]:
    """What `init_from` needs and the user left open, if it was trained in other units than the
    preset's."""
    source = config.init_from
    if not source or not (_folder_of(source) / "config.json").exists():
        return {}
    theirs = _run_of(source).config
    if (theirs.inputs, theirs.map_actions) == (config.inputs, config.map_actions):
        return {}
    return {key: getattr(theirs, key) for key in (*_UNITS, "hidden_sizes") if key not in given}


def _folder_of(source: Path) -> Path:
    return source.resolve().parent.parent if source.is_file() else source


def _run_of(source: Path) -> RunFolder:
    return open_run(_folder_of(source))


def with_measurements(
    config: TrainConfig, family: Family, workers: Workers, say: Say
) -> TrainConfig:
    """Fill in `config.measured`, from training tasks and in the same way for every seed."""
    if config.inputs == "standardized" and not (config.input_offset or config.input_scale):
        if config.init_from:
            theirs = _run_of(config.init_from).config
            offset, scale = theirs.input_offset, theirs.input_scale
        else:
            offset, scale = _scaling(config, family, workers)
            means, spreads = _span(offset), _span([1 / each for each in scale])
            say(f"Observations are scaled by the first episodes: means {means}, spreads {spreads}.")
        config = config.model_copy(update={"input_offset": offset, "input_scale": scale})
    if config.map_actions and family.action_box:
        box = _span([float(bound) for side in family.action_box for bound in side])
        say(f"Actions are mapped to the box, {box}.")
    if config.search_inner_lr and "inner_lr" in make_method(config, family).inner.settings():
        config = config.model_copy(update={"inner_lr": _inner_lr(config, family, workers, say)})
    return config


def _scaling(
    config: TrainConfig, family: Family, workers: Workers
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """A policy of zeros acts at random, whatever the size of what it sees."""
    method = make_method(config, family)
    zeros = {k: 0 * v for k, v in method.policy.network.initial_params(generator(0)).items()}
    params = method.initial_params(generator(0)) | zeros
    return measured_scaling(_groups(config, method, family), params, workers)


def _inner_lr(config: TrainConfig, family: Family, workers: Workers, say: Say) -> float:
    rate = float(TrainConfig.model_fields["inner_lr"].default)
    if config.has_unusual_network:
        rate = calibrated_rate(rate, make_method(config, family), family)
    trial = config.model_copy(update={"inner_lr": rate, "seed": 0})
    method = make_method(trial, family)
    groups, params = _groups(config, method, family), first_state(trial, method).params
    factor = searched_factor(groups, params, config.adapt_batch_size, workers)
    if factor is None:
        say(f"The inner rate is {rate:g}: none that was tried gained clearly on training tasks.")
        return rate
    say(f"The inner rate is {rate * factor:.2g}, by a search on training tasks.")
    return float(f"{rate * factor:.2g}")


def _groups(config: TrainConfig, method: Method, family: Family) -> list[TaskGroup]:
    seed = derive_seed(0, "measuring")
    tasks = family.sample_tasks(min(config.meta_batch_size, _MOST_TASKS), seed)
    return group_tasks(method, family, tasks, config.adapt_batch_size, seed)


def _span(numbers: Collection[float]) -> str:
    low, high = f"{min(numbers):.4g}", f"{max(numbers):.4g}"
    return low if low == high else f"{low} to {high}"
