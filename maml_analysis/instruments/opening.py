"""From a run's folder and an analysis's settings to the learner under study."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from maml_analysis.assembly import make_method
from maml_analysis.config.analyses import HILL_CLIMB, AnalysisSettings
from maml_analysis.envs.labelled import LabelledFamily
from maml_analysis.errors import InputError
from maml_analysis.instruments.analysed_labelled import (
    AnalysedLabelled,
    by_nearest_means,
    for_labels,
)
from maml_analysis.instruments.analysed_memory import AnalysedMemory, for_memory
from maml_analysis.instruments.analysed_policy import AnalysedPolicy
from maml_analysis.instruments.analysed_run import AnalysedRun, Snapshots, stored_snapshot
from maml_analysis.instruments.analysed_search import searching
from maml_analysis.learning.memory import check_memory
from maml_analysis.store.run import RunFolder, warn_of_changed_simulators
from maml_analysis.store.trust import open_parts, restore_constants
from maml_analysis.user_code.loading import refuse_while_importing


def open_analysed(
    source: RunFolder | Path, settings: AnalysisSettings, snapshots: Snapshots = stored_snapshot
) -> AnalysedRun[Any]:
    refuse_while_importing()
    run, iteration, params, checkpoints = snapshots(source, settings.latest)
    needed = ["network", "inner", "baseline", *(["outer"] if settings.outer else [])]
    config, family = open_parts(run, needed, dict(settings), settings.family_overrides())
    if settings.score:
        family.score_named(settings.score)
    method = make_method(config, family, for_training=False)
    if settings.adapt_path_length is not None:
        method = replace(method, adapt_path_length=settings.adapt_path_length)
    policy = method.policy
    if settings.adapt_layers:
        groups = policy.network.groups_named(settings.adapt_layers)
        if not groups:
            raise InputError("adapt_layers names no layer of this network")
        method = replace(method, groups=groups)
    is_labelled = isinstance(family, LabelledFamily)
    if is_labelled != config.is_labelled:
        raise InputError(
            f"{run.path} was trained on {config.env}, which is of another kind than {family.name}"
        )
    settings = for_labels(settings, family) if is_labelled else settings
    settings = for_memory(settings, config.trial_episodes) if config.has_memory else settings
    method = by_nearest_means(method, family) if settings.adapt_with == "nearest-mean" else method
    policy.check_params(params, run.path, family.name)
    restore_constants(run, policy)
    warn_of_changed_simulators(run)
    kind = (
        AnalysedLabelled if is_labelled else AnalysedMemory if config.has_memory else AnalysedPolicy
    )
    analysed: AnalysedRun[Any] = kind(
        run, settings, config, family, method, params, iteration, checkpoints, snapshots
    )
    if settings.adapt_with == HILL_CLIMB:
        analysed = searching(analysed)
    episodes = max(analysed.adapt_episodes, settings.eval_episodes)
    flags = "--eval-episodes, --adapt-batch-size, --adapt-steps or --max-path-length"
    check_memory(policy, family, episodes, 1, max(analysed.steps, 1), flags)
    return analysed
