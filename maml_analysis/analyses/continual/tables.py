"""The continual analysis: one pass for each protocol and order, and the metrics of each."""

import math
import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from maml_analysis.analyses.analysis import LongWork, Work
from maml_analysis.analyses.continual.learned import unlearned_tasks
from maml_analysis.errors import FindingWarning, RunWarning
from maml_analysis.instruments.analysed_run import AnalysedRun, Row, Tables
from maml_analysis.measures.continual import continual_metrics
from maml_analysis.measures.shapley import evaluations
from maml_analysis.scores import Score, Scores
from maml_analysis.sequences.alone import Alone
from maml_analysis.sequences.journal import Journal, RunJournal, kept_at, progress_file, share_done
from maml_analysis.sequences.one_task import SeededTask
from maml_analysis.sequences.passes import Pass
from maml_analysis.sequences.sequence import fresh_task, goal_draws, orders, task_sequence
from maml_analysis.sequences.settings import ContinualSettings
from maml_analysis.sequences.setup import Setup, check, ppo_values, set_up
from maml_analysis.store.files import safe_name
from maml_analysis.user_code.reference import Reference, short_name
from maml_analysis.workers.pool import Workers

_TABLES = (
    *("matrix", "progress", "recovery", "plasticity", "drift", "curve", "attribution"),
    *("heads", "transfer"),
)


def _jobs(setup: Setup) -> tuple[list[Pass], list[Alone]]:
    analysed, tasks = setup.analysed, task_sequence(setup.analysed)
    sequences = orders(analysed, tasks)
    if setup.settings.goals:  # Each draw takes an order's place, and all seeds share it.
        length, tasks = len(tasks), [task for own in goal_draws(analysed, tasks) for task in own]
        sequences = {
            n: list(range(n * length, (n + 1) * length)) for n in range(setup.settings.goals)
        }
    # A repeated task keeps its first number, and with it the noise that it is scored under.
    names = [repr(task) for task in tasks]
    seeded_tasks = [SeededTask.of(setup, task, names.index(repr(task))) for task in tasks]
    passes = []
    for protocol in dict.fromkeys(setup.settings.protocol):
        for number, (order_id, order) in enumerate(sequences.items()):
            own = [seeded_tasks[index] for index in order]
            fresh = SeededTask.of(setup, fresh_task(analysed, order_id, tasks), order_id, "fresh")
            journal = _journal(setup, own, fresh, protocol, number, order_id)
            passes.append(Pass(setup, own, fresh, protocol, number, order_id, journal))
    distinct = {seeded.scoring.first: seeded for seeded in seeded_tasks}.values()
    return passes, [Alone(setup, seeded) for seeded in distinct if setup.learns_alone_too]


def _journal(
    setup: Setup,
    seeded_tasks: list[SeededTask],
    fresh: SeededTask,
    protocol: str,
    order: int,
    order_id: int,
) -> Journal:
    if not setup.is_long:
        return Journal()
    settings, remedy = setup.settings, setup.settings.remedy
    facts = (
        [(each.learning.tasks, each.scoring.first) for each in (*seeded_tasks, fresh)],
        (protocol, order, order_id, settings.heads, setup.scored_updates),
        (remedy, remedy.code.digest if isinstance(remedy, Reference) else None, setup.penalty),
        setup.steps_of(setup.probe),
        *((key, value) for key, value in setup.options.items() if value is not None),
    )
    words = [
        settings.sequence,
        settings.tag or short_name(remedy).lower(),
        protocol,
        f"order{order}",
    ]
    name = safe_name("-".join(word for word in words if word and word != "sequential"))
    return RunJournal(
        kept_at(setup, "{}-{}", name, *facts),
        progress_file(setup, settings.tag, *facts),
        setup,
        [each.task.name for each in seeded_tasks],
    )


def plan(analysed: AnalysedRun[ContinualSettings]) -> Work:
    setup, settings = set_up(analysed), analysed.settings
    passes, alone = _jobs(setup)
    sequence = passes[0].sequence
    if settings.tasks:
        setup.analysed.family.check_tasks([seeded.task for seeded in sequence])
        settings.warn_if_given(["n_tasks", "goals_per_class"], "a sequence that --tasks lists")
    check(setup)
    sizes = [_episodes(setup, len(sequence), each.protocol) for each in passes]
    one_task = setup.steps_of(setup.learner) / analysed.family.max_path_length
    scorings = 1 if setup.is_long else setup.learner.updates + 1
    episodes = sum(sizes) + len(alone) * (one_task + scorings * settings.eval_episodes)
    resolved: dict[str, Any] = {"penalty": setup.penalty if settings.remedy != "none" else None}
    resolved |= setup.options
    if (count := len({each.order for each in passes})) < (settings.orders or 0):
        cause = f"these tasks have only {count} distinct order{'s' * (count > 1)}"
        warnings.warn(f"{cause}, and each is learned once", RunWarning, stacklevel=1)
    if not setup.is_long:
        return Work(len(sequence), episodes, resolved)
    resolved |= {
        "adapt_with": None,
        "steps_per_task": setup.steps_of(setup.learner),
        "ppo_settings": ppo_values(analysed),
    }
    journals = [each.journal for each in passes if isinstance(each.journal, RunJournal)]
    weights = {journal.progress: size for journal, size in zip(journals, sizes, strict=True)}
    folders = [journal.folder for journal in journals]
    weights |= {each.progress_file: one_task for each in alone}
    return Work(len(sequence), episodes, resolved, LongWork(folders, partial(share_done, weights)))


def _episodes(setup: Setup, tasks: int, protocol: str) -> float:
    """Of one pass, at most."""
    between = 0 if setup.is_long else setup.learner.updates - 1
    others = 3 if setup.settings.sparse else tasks * len(setup.scored_updates)
    scorings = 1 + tasks + tasks * (others + between + 1)
    steps = tasks * setup.steps_of(setup.learner)
    if protocol == "sequential":
        moving = set(setup.learner.method.groups)
        own = {setup.analysed.policy.network.head} if setup.has_own_heads else set()
        scorings += 2 * (tasks + 1) + (tasks - 1) * (1 + max(evaluations(len(moving - own)) - 2, 0))
        steps += (tasks + 1) * setup.steps_of(setup.probe)
        steps += (tasks - 1) * setup.steps_of(setup.refresher)
        if setup.settings.transfer_layers:
            kept = moving - own if setup.settings.head_start == "fresh" else moving
            trials = (tasks - 1) * evaluations(len(kept))
            scorings += trials * (1 if setup.is_long else setup.probe.updates + 1)
            steps += trials * setup.steps_of(setup.probe)
    return scorings * setup.settings.eval_episodes + steps / setup.analysed.family.max_path_length


def compute(analysed: AnalysedRun[ContinualSettings], workers: Workers) -> Tables:
    settings = analysed.settings
    passes, alone = _jobs(set_up(analysed))
    # A single-task run that another analysis is making is waited for last.
    results: list[Any] = workers.run(
        [*passes, *(partial(each.curve, wait=False) for each in alone)]
    )
    parts, curves = results[: len(passes)], results[len(passes) :]
    tables = {name: analysed.table(part.get(name, []) for part in parts) for name in _TABLES}
    for name, table in tables.items():
        places = table.columns.intersection(["trained_task", "head_from", "rival"])
        tables[name] = table.astype(dict.fromkeys(places, "Int64"))
    by_id: dict[int, Any] = {
        each.seeded.scoring.first: got or each.curve()
        for each, got in zip(alone, curves, strict=True)
    }
    progress = tables["progress"]
    for score in analysed.declared.names:
        places = zip(progress["task_id"], progress["step"], strict=True)
        progress[f"{score}_alone"] = [
            by_id[k][step][score] if by_id else math.nan for k, step in places
        ]
    tables["metrics"] = analysed.table(
        [_metric_rows(tables["matrix"], progress, analysed.declared, settings.normalize)]
    )
    if settings.learner == "inner" and not alone:
        is_of_transfer = tables["metrics"]["metric"].isin(["auc_alone", "transfer_auc"])
        tables["metrics"] = tables["metrics"][~is_of_transfer].reset_index(drop=True)
    if caution := unlearned_tasks(tables["matrix"], analysed.declared.main).caution:
        warnings.warn(caution, FindingWarning, stacklevel=1)
    remedy = short_name(settings.remedy)
    if _never_acted(parts):
        cause = f"the remedy {remedy} never acted, so these results are those of no remedy"
        warnings.warn(cause, FindingWarning, stacklevel=1)
    return {f"continual_{name}": table.assign(remedy=remedy) for name, table in tables.items()}


def _never_acted(passes: Sequence[dict[str, list[Row]]]) -> bool:
    """Where that is known of every task. A pass that an earlier release began has no such rows."""
    own = [each for each in passes if "remedy" in each]
    is_known = all(len(each["remedy"]) == len(each["training"]) for each in own)
    return (
        bool(own)
        and is_known
        and not any(row["has_acted"] for each in own for row in each["remedy"])
    )


def _metric_rows(
    matrix: pd.DataFrame, progress: pd.DataFrame, scores: Scores, normalize: bool
) -> Iterator[Row]:
    keys = ["protocol", "order", "order_id"]
    for key, rows in matrix.groupby(keys, sort=False):
        own = progress.groupby(keys).get_group(key)
        sources = ((rows, "stage", ""), (own, "step", ""), (own, "step", "_alone"))
        arrays = {
            score: [
                table.pivot(index=x, columns="eval_task", values=score.name + suffix).to_numpy()
                for table, x, suffix in sources
            ]
            for score in scores
        }
        if normalize:
            first, largest = scores.first, np.nanmax(np.abs(arrays[scores.first][0]), axis=0)
            divisor = np.where(largest > 0, largest, 1.0)
            normalized = Score(f"normalized_{first.name}"[:40], first.better)
            arrays[normalized] = [each / divisor for each in arrays[first]]
        for score, (values, curves, alone) in arrays.items():
            missing = np.isnan(values).all()
            values = np.zeros_like(values) if missing else values
            found = continual_metrics(values[1:], values[0], curves.T, alone.T, score.better)
            for metric, value in found.items():
                # A learner that is reset has kept nothing that it could forget.
                meaningless = key[0] == "reset" and metric.startswith(("forgetting", "dr_rem"))
                # Only a rate is known to end at 0 and 1.
                meaningless |= metric == "transfer_auc" and not score.is_rate
                labels = dict(zip(keys, key, strict=True)) | {"score": score.name, "metric": metric}
                yield labels | {"value": math.nan if missing or meaningless else value}
