"""How a run starts: the settings that are measured then, and its first state."""

from collections.abc import Callable, Collection
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple, Self

from maml_analysis.assembly import make_method
from maml_analysis.config.training import UNITS, TrainConfig
from maml_analysis.envs.family import Family
from maml_analysis.envs.few_shot import FewShot
from maml_analysis.errors import InputError
from maml_analysis.learning.calibration import (
    calibrated_rate,
    measured_scaling,
    scaling_of,
    searched_factor,
)
from maml_analysis.learning.groups import group_tasks
from maml_analysis.learning.loop import State
from maml_analysis.learning.method import Method
from maml_analysis.learning.parameters import RATES, group_of
from maml_analysis.learning.sampling import TaskGroup
from maml_analysis.seeding import derive_seed, generator
from maml_analysis.store.checkpoints import checkpoint_path, iteration_in, load_checkpoint
from maml_analysis.store.keys import checkpoint_key
from maml_analysis.store.record import RunRecord
from maml_analysis.store.run import holds_run, open_run, run_of, state_of
from maml_analysis.store.versions import package_versions
from maml_analysis.store.writer import RunWriter
from maml_analysis.user_code.reference import short_name
from maml_analysis.workers.pool import Workers

Say = Callable[[str], None]
_MOST_TASKS = 20


class Start(NamedTuple):
    """The checkpoint that a run starts from. In a study it may be yet to come."""

    record: RunRecord
    iteration: int
    path: Path

    @classmethod
    def at(cls, source: Path) -> Self:
        """A checkpoint file, or a run folder's last."""
        run = open_run(run_of(source))
        if source.is_file():
            return cls(run.record, load_checkpoint(source).iteration, source)
        last = state_of(run, iteration_in(source)).iteration
        return cls(run.record, last, checkpoint_path(run.path, last))

    @property
    def key(self) -> str:
        return checkpoint_key(self.record, self.iteration)


def first_state(config: TrainConfig, method: Method, source: Path | None) -> State:
    """From `source`, with its critic if that learned the same family; or else random."""
    params = method.initial_params(generator(config.seed, "init"))
    if not source:
        return State(0, 0, params, {})
    start = Start.at(source)
    loaded, theirs = load_checkpoint(start.path), start.record.config
    method.policy.check_params(loaded.params, f"init_from ({config.init_from})", "these settings")
    params = {name: loaded.params.get(name, fresh) for name, fresh in params.items()}
    same = ("env", "gamma", "vary", "env_kwargs", "reveal_task", "one_hot", "show_goal")
    fits = method.critic and all(getattr(theirs, k) == getattr(config, k) for k in same)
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
    if config.has_memory != theirs.has_memory:
        raise InputError(f"init_from: only one of {config.algo} and {theirs.algo} has memory")
    for name in ("network", "activation", "layer_norm", *UNITS):
        needed, own = getattr(theirs, name), getattr(config, name)
        if short_name(str(needed)) != short_name(str(own)):
            raise InputError(f"init_from: {config.init_from} needs {name} to be {needed}")


def with_measurements(
    record: RunRecord, family: Family, source: Path | None, workers: Workers, say: Say
) -> RunRecord:
    """Fill in `record.measured`, from training tasks and in the same way for every seed."""
    config, found = record.config, dict[str, object]()
    if "inner_lr" in record.measured and not config.search_inner_lr:
        found["inner_lr"] = calibrated_rate(config.inner_lr, make_method(config, family), family)
    if scaling := record.measured & {"input_offset", "input_scale"}:
        if source:
            values = dict(Start.at(source).record.config)
        else:
            offset, scale = _scaling(config, family, workers)
            values = {"input_offset": offset, "input_scale": scale}
            means, stds = _span(offset), _span([1 / each for each in scale])
            seen = "samples" if config.is_labelled else "first episodes' observations"
            say(f"The {seen} have means {means}, and deviations {stds}.")
        found |= {key: values[key] for key in scaling}
    config = config.model_copy(update=found)
    if config.map_actions and family.action_box:
        box = _span([float(bound) for side in family.action_box for bound in side])
        say(f"Actions are mapped to the box, {box}.")
    is_searched = "inner_lr" in record.measured and config.search_inner_lr
    if is_searched and "inner_lr" in make_method(config, family).inner.settings():
        rate = _searched_rate(config, family, source, workers, say)
        config = config.model_copy(update={"inner_lr": rate})
    return replace(record, config=config)


def _scaling(
    config: TrainConfig, family: Family, workers: Workers
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """A policy of zeros acts at random, whatever the size of what it sees."""
    if isinstance(family, FewShot):
        return scaling_of(family.training_samples())
    method = make_method(config, family)
    zeros = {k: 0 * v for k, v in method.policy.network.initial_params(generator(0)).items()}
    params = method.initial_params(generator(0)) | zeros
    return measured_scaling(_groups(config, method, family), params, workers)


def _searched_rate(
    config: TrainConfig, family: Family, source: Path | None, workers: Workers, say: Say
) -> float:
    rate = float(TrainConfig.model_fields["inner_lr"].default)
    if config.has_unusual_network:
        rate = calibrated_rate(rate, make_method(config, family), family)
    trial = config.model_copy(update={"inner_lr": rate, "seed": 0})
    method = make_method(trial, family)
    groups, params = _groups(config, method, family), first_state(trial, method, source).params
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
