"""From the continual analysis's settings to its learner, its remedy and its starting point."""

import copy
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from maml_analysis.assembly import build
from maml_analysis.config.analyses import HILL_CLIMB, OF_ADAPTING
from maml_analysis.envs.abilities import HidesGoal
from maml_analysis.errors import InputError, RunWarning
from maml_analysis.instruments.analysed_run import AnalysedRun
from maml_analysis.learning.advantages import Advantages
from maml_analysis.learning.critic import Critic
from maml_analysis.learning.distributions import pull_on_spread
from maml_analysis.learning.learners import InnerLearner, Learner, SearchLearner
from maml_analysis.learning.memory import check_memory
from maml_analysis.learning.networks.perceptron import Perceptron
from maml_analysis.learning.outer import PpoOuterStep
from maml_analysis.learning.parameters import (
    CONTEXT,
    Params,
    as_one_task,
    copied,
    group_of,
    of_one_task,
    select,
)
from maml_analysis.learning.ppo_learner import PpoLearner
from maml_analysis.learning.race import BY_CHANCE, FEWEST_UPDATES
from maml_analysis.learning.remedies.anchoring import L2, ElasticWeights, MemoryAwareSynapses
from maml_analysis.learning.remedies.continual_backprop import ContinualBackprop
from maml_analysis.learning.remedies.packnet import PackNet
from maml_analysis.learning.remedies.plasticity import Redo, ShrinkAndPerturb
from maml_analysis.learning.remedies.rehearsal import Rehearsal
from maml_analysis.learning.remedies.remedy import HOOKS, Remedy
from maml_analysis.learning.remedies.synaptic_intelligence import SynapticIntelligence
from maml_analysis.learning.remedies.trial import try_hooks
from maml_analysis.seeding import generator
from maml_analysis.sequences.settings import ContinualSettings, PpoSettings
from maml_analysis.user_code.calling import keeping_to, reporting_faults
from maml_analysis.user_code.reference import Reference, resolve

REMEDIES: dict[str, type[Remedy]] = {
    "none": Remedy,
    "l2": L2,
    "ewc": ElasticWeights,
    "mas": MemoryAwareSynapses,
    "si": SynapticIntelligence,
    "packnet": PackNet,
    "rehearsal": Rehearsal,
    "shrink-perturb": ShrinkAndPerturb,
    "redo": Redo,
    "continual-backprop": ContinualBackprop,
}
_IN_META_WORLD = {"noise_correlation": 0.7, "critic_first": True, "patience": 80_000}
"""Elsewhere they are off."""
_USUAL_STEPS, _MOST_PROBE_STEPS = 100_000, 20_000
_FOR_PPO = ("steps_per_task", "ppo_settings", "probe_steps")


@dataclass(frozen=True)
class Setup:
    """What all passes through a sequence share. Parameters have no task axis."""

    analysed: AnalysedRun[ContinualSettings]
    start: Params
    learner: Learner
    probe: Learner
    """It learns the fresh task that tests plasticity."""
    refresher: Learner
    """It learns an earlier task again, to test recovery."""
    template: Remedy
    penalty: float

    @property
    def settings(self) -> ContinualSettings:
        return self.analysed.settings

    @property
    def has_own_heads(self) -> bool:
        return self.settings.heads == "per-task"

    @property
    def may_retry(self) -> bool:
        return isinstance(self.learner, PpoLearner) and self.learner.patience > 0

    @property
    def can_race(self) -> bool:
        learner, horizon = self.learner, self.analysed.family.max_path_length
        is_divisible = isinstance(learner, PpoLearner) and learner.batch_steps >= 2 * horizon
        return is_divisible and learner.updates >= FEWEST_UPDATES

    @property
    def options(self) -> dict[str, Any]:
        """As they are recorded: None where a result is as it was before there was the option."""
        settings, remedy = self.settings, self.settings.remedy
        may_renew = remedy in ("redo", "continual-backprop") or isinstance(remedy, Reference)
        resets = getattr(self.learner, "reset_moments", None) if may_renew else None
        return {
            "head_start": None if settings.head_start == "fresh" else settings.head_start,
            "race_level": BY_CHANCE if settings.head_start == "best" else None,
            "transfer_layers": settings.transfer_layers or None,
            "sparse": settings.sparse or None,
            "reset_moments": resets if resets == (remedy == "redo") else None,
        }

    @property
    def is_long(self) -> bool:
        """Whether it is worth keeping on disk as it goes."""
        return self.settings.learner == "ppo"

    @property
    def learns_alone_too(self) -> bool:
        asked = self.settings.transfer
        is_cheap = self.is_long and not self.analysed.family.costly
        return is_cheap or self.analysed.config.has_memory if asked is None else asked

    @property
    def scored_updates(self) -> list[int]:
        """Those of a task after which all tasks are scored. The last is among them."""
        if self.settings.sparse:
            return []
        points = self.settings.curve_points or (4 if self.is_long else 1)
        updates = self.learner.updates
        points = min(points, updates)
        return [updates * point // points for point in range(1, points + 1)]

    def steps_of(self, learner: Learner) -> int:
        """Environment steps for a task, if no episode ends early."""
        if isinstance(learner, PpoLearner):
            return learner.steps
        analysed = self.analysed
        return round(learner.updates * analysed.episodes_per_step * analysed.family.max_path_length)

    def head_of(self, params: Params) -> Params:
        """What a task does not share with the others."""
        return select(params, [self.analysed.policy.network.head] if self.has_own_heads else [])

    def remedy(
        self,
        memory: dict[str, Tensor],
        task: int,
        tasks: int,
        rng: np.random.Generator,
        on: bool = True,
    ) -> Remedy:
        """A new copy, ready for the task at this place in the sequence."""
        remedy = copy.deepcopy(self.template) if on and self.penalty else Remedy()
        own, is_users = self.head_of(self.start), isinstance(self.settings.remedy, Reference)
        vars(remedy).update(
            policy=self.analysed.policy,
            names=tuple(name for name in self.learner.names(self.start) if name not in own),
            penalty=self.penalty,
            task=task,
            tasks=tasks,
            memory=copied(memory) if is_users else dict(memory),
            rng=rng,
        )
        if is_users:
            vars(remedy).update({hook: _guarded(remedy, hook) for hook in HOOKS})
        return remedy


def _guarded(remedy: Remedy, hook: str) -> Callable[..., Any]:
    method = getattr(remedy, hook)

    def call(*arguments: Any) -> Any:
        with keeping_to(HOOKS[hook], remedy, hook):
            return method(*arguments)

    return call


def set_up(analysed: AnalysedRun[ContinualSettings]) -> Setup:
    settings, start = analysed.settings, of_one_task(analysed.policy.for_tasks(analysed.params, 1))
    if settings.sequence and not analysed.family.is_metaworld:
        advice = "Start from a Meta-World run, such as: train --algo untrained --env ml10"
        raise InputError(f"{settings.sequence} is a sequence of Meta-World classes. {advice}")
    if settings.reveal_task and not (family := analysed.family).reveal_task:
        if not isinstance(family, HidesGoal):
            cause = f"the observations of {family.name} have no place for the goal"
            advice = "Start from a run that was made with --reveal-task, such as an untrained one"
            raise InputError(f"{cause}. {advice}")
        if (shown := family.with_goal_shown()) is not family:
            start = _blind_to_the_goal(analysed, start, shown.goal_numbers)
            analysed = replace(analysed, family=shown)
    if is_ppo := settings.learner == "ppo":
        start = _calm_if_untrained(analysed, start)
    learners = _ppo_learners(analysed, start) if is_ppo else _inner_learners(analysed)
    remedy = _remedy(settings.remedy)
    usual = remedy.shared_head_penalty if settings.heads == "shared" else None
    penalty = next(x for x in (settings.penalty, usual, remedy.default_penalty) if x is not None)
    return Setup(analysed, start, *learners, remedy, penalty if settings.remedy != "none" else 0.0)


def check(setup: Setup) -> None:
    """Refuse a remedy that cannot act, and name the settings that have no effect."""
    settings, remedy = setup.settings, setup.remedy({}, 0, 1, generator(0))
    unused = OF_ADAPTING if settings.learner == "ppo" else _FOR_PPO
    settings.warn_if_given(unused, f"the {settings.learner} learner")
    if settings.remedy == "none":
        settings.warn_if_given(["penalty"], "continual without a remedy")
    elif settings.remedy == "packnet" and settings.penalty:
        settings.warn_if_given(["penalty"], "packnet, unless it is 0")
    if settings.head_start == "best" and not setup.can_race:
        cause = f"a race needs at least {FEWEST_UPDATES} updates a task, of two episodes or more"
        raise InputError(f"{cause}. Raise steps_per_task, or change batch_steps or head_start")
    if not setup.penalty:
        return
    if isinstance(setup.learner, SearchLearner):
        raise InputError("a remedy acts on gradient steps, and hill-climb takes none")
    if not remedy.names:
        raise InputError("only the tasks' own heads learn here, so a remedy has nothing to act on")
    if setup.analysed.policy.batch_size and settings.remedy in ("ewc", "mas", "rehearsal"):
        cause = "takes samples out of their batch, whose statistics this network needs"
        raise InputError(f"{settings.remedy} {cause}. Use l2 or packnet")
    family = setup.analysed.family
    states = torch.from_numpy(family.first_observations(family.sample_tasks(1))).float()
    with reporting_faults(settings.remedy, "in a trial of its hooks"):
        try_hooks(
            partial(setup.remedy, tasks=2, rng=generator(0)), setup.start, states.repeat(4, 1)
        )


def _remedy(name: str) -> Remedy:
    found = resolve("remedy", name, REMEDIES)
    if isinstance(found, type) and issubclass(found, Remedy):
        with reporting_faults(name, "while being made"):
            return found()
    if not isinstance(found, Remedy):
        raise InputError(f"{name} must be a subclass of ma.Remedy, or an instance of one")
    return found


def _inner_learners(analysed: AnalysedRun[ContinualSettings]) -> tuple[Learner, Learner, Learner]:
    scales = [analysed.scale_of(step) for step in range(analysed.steps)]
    kind = SearchLearner if analysed.settings.adapt_with == HILL_CLIMB else InnerLearner
    learner = kind(analysed.method, scales, analysed.adapt_episodes)
    return learner, learner, replace(learner, scales=scales[:1])


def ppo_values(analysed: AnalysedRun[ContinualSettings]) -> dict[str, Any]:
    """All of PPO's settings, as they will be used. One that Meta-World adds is left out if off."""
    usual = _IN_META_WORLD if analysed.family.is_metaworld else {}
    given = {k: v for k, v in analysed.settings.ppo_settings.items() if v is not None}
    chosen = PpoSettings.parse(usual | given)
    used = [(key, value) for key, value in chosen if value or key not in _IN_META_WORLD]
    used.remove(("reset_moments", chosen.reset_moments))  # It is about a remedy.
    values = {key: getattr(analysed.config, key) if value is None else value for key, value in used}
    if "batch_steps" not in chosen.model_fields_set:
        # Two long episodes, or a few hundred pulls of a bandit.
        horizon = analysed.family.max_path_length
        values["batch_steps"] = min(max(chosen.batch_steps, 2 * horizon), 200 * horizon)
    return values


def _ppo_learners(
    analysed: AnalysedRun[ContinualSettings], start: Params
) -> tuple[Learner, Learner, Learner]:
    settings = analysed.settings
    values = ppo_values(analysed)
    if values.get("noise_correlation") and not analysed.policy.has_std:
        raise InputError("noise_correlation is for continuous actions")
    horizon = analysed.family.max_path_length
    config, batch = analysed.config.model_copy(update=values), values["batch_steps"]
    method = replace(
        analysed.method,
        groups=tuple(name for name in analysed.policy.network.groups if name != group_of(CONTEXT)),
        outer=build(PpoOuterStep, config),
        advantages=build(Advantages, config, baseline=analysed.method.advantages.baseline),
        entropy_bonus=config.entropy_bonus * pull_on_spread(values.get("noise_correlation", 0)),
        saturation_penalty=config.saturation_penalty,
        critic=build(Critic, config, classes=1),
    )
    steps = settings.steps_per_task or _USUAL_STEPS
    probe_steps = settings.probe_steps or max(
        min(steps // 10, _MOST_PROBE_STEPS), min(batch, steps)
    )
    for name, count in (
        ("steps_per_task", steps),
        ("batch_steps", batch),
        ("probe_steps", probe_steps),
    ):
        if count < horizon:
            raise InputError(f"{name} = {count} is less than one episode, of {horizon} steps")
    check_memory(
        analysed.policy, analysed.family, min(batch, steps) // horizon, 1, 0, "batch_steps"
    )
    if values.get("patience") and not analysed.family.scores.main.is_rate:
        raise InputError("patience needs a rate, such as success, that says when a task is solved")
    added = {key: values[key] for key in values.keys() & _IN_META_WORLD}
    added["reset_moments"] = PpoSettings.parse(settings.ppo_settings).reset_moments
    head = select(start, [analysed.policy.network.head] if settings.heads == "per-task" else [])
    learner = PpoLearner(method, steps, batch, new_head=head, **added)
    probe = replace(learner, steps=probe_steps)
    return learner, probe, probe


def _blind_to_the_goal(
    analysed: AnalysedRun[ContinualSettings], params: Params, goal: slice
) -> Params:
    """The policy as the same function, though it now sees the goal.

    The weights that read a hidden goal were never trained, and would turn it into noise.
    """
    network = analysed.policy.network
    if not isinstance(network, Perceptron):
        if analysed.checkpoint:
            cause = "this network has never seen the goal, and showing it changes how it acts"
            warnings.warn(f"{cause}, already before the first task", RunWarning, stacklevel=1)
        return params
    observations = torch.zeros(1, 2, analysed.family.observation_size)
    observations[0, 1, goal] = 0.5
    hidden, seen = network.inputs.prepared(as_one_task(params), observations)[0]
    reads_goal = hidden != seen
    weight, bias = (f"{network.layers[0]}.{kind}" for kind in ("weight", "bias"))
    return params | {
        weight: params[weight].masked_fill(reads_goal, 0.0),
        bias: params[bias] + params[weight] @ (hidden * reads_goal),
    }


def _calm_if_untrained(analysed: AnalysedRun[ContinualSettings], params: Params) -> Params:
    """Large first actions stall PPO, so a random head is scaled down, as other networks' are."""
    config, network = analysed.config, analysed.policy.network
    is_random = not (analysed.checkpoint or analysed.run.record.start)
    if is_random and isinstance(network, Perceptron) and not network.layer_norm:
        return params | {"head.weight": config.head_scale * params["head.weight"]}
    return params
