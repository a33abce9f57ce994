# Written by `make stub`, from the settings. Do not edit.
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from pandas import DataFrame

from maml_analysis.learning.module import PolicyModule
from maml_analysis.store.run import RunFolder
from maml_analysis.api.analyses import analyse as analyse
from maml_analysis.api.runs import Run as Run
from maml_analysis.api.runs import load_run as load_run
from maml_analysis.envs.registry import make_family as make_family
from maml_analysis.envs.tasks import Task as Task
from maml_analysis.errors import InputError as InputError
from maml_analysis.figures.module_figure import heat_map as heat_map
from maml_analysis.learning.baselines import Baseline as Baseline
from maml_analysis.learning.inner import InnerStep as InnerStep
from maml_analysis.learning.outer_step import OuterStep as OuterStep
from maml_analysis.learning.remedies.remedy import Remedy as Remedy
from maml_analysis.measures.catalogue import compare as compare
from maml_analysis.measures.continual import continual_metrics as continual_metrics
from maml_analysis.models.attributing import attribute_modules as attribute_modules
from maml_analysis.models.comparing import compare_modules as compare_modules
from maml_analysis.scores import Score as Score
from maml_analysis.statistics.estimation import estimate as estimate
from maml_analysis.study.results import Study as Study
from maml_analysis.study.results import load_study as load_study

__all__ = [
    'Baseline',
    'InnerStep',
    'InputError',
    'OuterStep',
    'Remedy',
    'Run',
    'Score',
    'Study',
    'Task',
    'adapt_to',
    'adaptation',
    'analyse',
    'attribute_modules',
    'attribution',
    'between_runs',
    'compare',
    'compare_modules',
    'continual',
    'continual_metrics',
    'estimate',
    'grounding',
    'heat_map',
    'import_run',
    'load_run',
    'load_study',
    'make_family',
    'probe',
    'render',
    'rep_change',
    'run_study',
    'through_training',
    'train',
]

def adapt_to(
    run: RunFolder | str | os.PathLike[str],
    task: Any,
    steps: int = 1,
    *,
    checkpoint: Iterable[Any] | str | float | None = None,
    split: Literal['train', 'validation', 'test'] | None = None,
    n_tasks: int | None = None,
    classes: Iterable[Any] | str | float | None = None,
    goals_per_class: int | None = None,
    adapt_steps: int | None = None,
    adapt_layers: Iterable[Any] | str | float | None = None,
    adapt_batch_size: int | None = None,
    adapt_path_length: int | None = None,
    eval_episodes: int | None = None,
    step_scale: float | None = None,
    halve_rate: bool | None = None,
    actions: Literal['sampled', 'mean'] | None = None,
    seed: int | None = None,
    env: Any | None = None,
    network: Any | None = None,
    inner: Any | None = None,
    outer: Any | None = None,
    baseline: Any | None = None,
    test_vary: Mapping[str, Any] | str | None = None,
    max_path_length: int | None = None,
    task_range: Iterable[Any] | str | float | None = None,
    benchmark_seed: int | None = None,
    stock_stepping: bool | None = None,
    score: Any | None = None,
    tag: Any | None = None,
    workers: int | None = None,
    out: Any | None = None,
    step_scales: Iterable[Any] | str | float | None = None,
    tuning_tasks: int | None = None,
    tune_on: Any | None = None,
    metaworld_protocol: bool | None = None,
) -> PolicyModule:
    """The policy after `steps` inner steps on one task, as a `torch.nn.Module` with `act`.

    `task` is a `Task`, its parameters or the name of its class.
    """

def adaptation(
    run: RunFolder | str | os.PathLike[str],
    *,
    checkpoint: Iterable[Any] | str | float | None = None,
    split: Literal['train', 'validation', 'test'] | None = None,
    n_tasks: int | None = None,
    classes: Iterable[Any] | str | float | None = None,
    goals_per_class: int | None = None,
    adapt_steps: int | None = None,
    adapt_layers: Iterable[Any] | str | float | None = None,
    adapt_batch_size: int | None = None,
    adapt_path_length: int | None = None,
    eval_episodes: int | None = None,
    step_scale: float | None = None,
    halve_rate: bool | None = None,
    actions: Literal['sampled', 'mean'] | None = None,
    seed: int | None = None,
    env: Any | None = None,
    network: Any | None = None,
    inner: Any | None = None,
    outer: Any | None = None,
    baseline: Any | None = None,
    test_vary: Mapping[str, Any] | str | None = None,
    max_path_length: int | None = None,
    task_range: Iterable[Any] | str | float | None = None,
    benchmark_seed: int | None = None,
    stock_stepping: bool | None = None,
    score: Any | None = None,
    tag: Any | None = None,
    workers: int | None = None,
    out: Any | None = None,
    step_scales: Iterable[Any] | str | float | None = None,
    tuning_tasks: int | None = None,
    tune_on: Any | None = None,
    metaworld_protocol: bool | None = None,
) -> DataFrame:
    """The scores after 0..k inner steps on held-out tasks.

    It returns the table adaptation. `run.table(name)` reads step_scale.
    """

def attribution(
    run: RunFolder | str | os.PathLike[str],
    *,
    checkpoint: Iterable[Any] | str | float | None = None,
    split: Literal['train', 'validation', 'test'] | None = None,
    n_tasks: int | None = None,
    classes: Iterable[Any] | str | float | None = None,
    goals_per_class: int | None = None,
    adapt_steps: int | None = None,
    adapt_layers: Iterable[Any] | str | float | None = None,
    adapt_batch_size: int | None = None,
    adapt_path_length: int | None = None,
    eval_episodes: int | None = None,
    step_scale: float | None = None,
    halve_rate: bool | None = None,
    actions: Literal['sampled', 'mean'] | None = None,
    seed: int | None = None,
    env: Any | None = None,
    network: Any | None = None,
    inner: Any | None = None,
    outer: Any | None = None,
    baseline: Any | None = None,
    test_vary: Mapping[str, Any] | str | None = None,
    max_path_length: int | None = None,
    task_range: Iterable[Any] | str | float | None = None,
    benchmark_seed: int | None = None,
    stock_stepping: bool | None = None,
    score: Any | None = None,
    tag: Any | None = None,
    workers: int | None = None,
    out: Any | None = None,
    controls: bool | None = None,
    sufficiency: bool | None = None,
    orders: int | None = None,
) -> DataFrame:
    """Which layers earn the gain of adapting, and which could earn it alone.

    It returns the table attribution. `run.table(name)` reads freezing, sufficiency.
    """

def between_runs(
    run: RunFolder | str | os.PathLike[str],
    other: Any = None,
    *,
    checkpoint: int | None = None,
    split: Literal['train', 'validation', 'test'] | None = None,
    n_tasks: int | None = None,
    classes: Iterable[Any] | str | float | None = None,
    goals_per_class: int | None = None,
    adapt_steps: int | None = None,
    adapt_layers: Iterable[Any] | str | float | None = None,
    adapt_batch_size: int | None = None,
    adapt_path_length: int | None = None,
    eval_episodes: int | None = None,
    step_scale: float | None = None,
    halve_rate: bool | None = None,
    actions: Literal['sampled', 'mean'] | None = None,
    seed: int | None = None,
    env: Any | None = None,
    network: Any | None = None,
    inner: Any | None = None,
    outer: Any | None = None,
    baseline: Any | None = None,
    test_vary: Mapping[str, Any] | str | None = None,
    max_path_length: int | None = None,
    task_range: Iterable[Any] | str | float | None = None,
    benchmark_seed: int | None = None,
    stock_stepping: bool | None = None,
    score: Any | None = None,
    tag: Any | None = None,
    workers: int | None = None,
    out: Any | None = None,
    layers: Iterable[Any] | str | float | None = None,
    n_states: int | None = None,
    other_checkpoint: int | None = None,
    measures: Iterable[Any] | str | float | None = None,
    other_network: Any | None = None,
) -> DataFrame:
    """The similarity of every layer of one run or checkpoint to every layer of another.

    It returns the table between_runs.
    """

def continual(
    run: RunFolder | str | os.PathLike[str],
    *,
    checkpoint: int | None = None,
    split: Literal['train', 'validation', 'test'] | None = None,
    n_tasks: int | None = None,
    classes: Iterable[Any] | str | float | None = None,
    goals_per_class: int | None = None,
    adapt_steps: int | None = None,
    adapt_layers: Iterable[Any] | str | float | None = None,
    adapt_batch_size: int | None = None,
    adapt_path_length: int | None = None,
    eval_episodes: int | None = None,
    step_scale: float | None = None,
    halve_rate: bool | None = None,
    actions: Literal['sampled', 'mean'] | None = None,
    seed: int | None = None,
    env: Any | None = None,
    network: Any | None = None,
    inner: Any | None = None,
    outer: Any | None = None,
    baseline: Any | None = None,
    test_vary: Mapping[str, Any] | str | None = None,
    max_path_length: int | None = None,
    task_range: Iterable[Any] | str | float | None = None,
    benchmark_seed: int | None = None,
    stock_stepping: bool | None = None,
    score: Any | None = None,
    tag: Any | None = None,
    workers: int | None = None,
    out: Any | None = None,
    tasks: Iterable[Any] | str | float | None = None,
    sequence: Literal['short', 'cw10', 'cw20'] | None = None,
    learner: Literal['inner', 'ppo'] | None = None,
    steps_per_task: int | None = None,
    ppo_settings: Mapping[str, Any] | str | None = None,
    probe_steps: int | None = None,
    heads: Literal['shared', 'per-task'] | None = None,
    reveal_task: bool | None = None,
    protocol: Iterable[Any] | str | float | None = None,
    orders: int | None = None,
    goals: int | None = None,
    curve_points: int | None = None,
    transfer: bool | None = None,
    normalize: bool | None = None,
    remedy: Any | None = None,
    penalty: float | None = None,
) -> DataFrame:
    """Learn tasks in sequence, and score all of them on the way.

    It returns the table continual_matrix. `run.table(name)` reads continual_curve, continual_progress, continual_metrics, continual_recovery, continual_plasticity, continual_drift, continual_attribution.
    """

def grounding(
    run: RunFolder | str | os.PathLike[str],
    *,
    checkpoint: int | None = None,
    split: Literal['train', 'validation', 'test'] | None = None,
    n_tasks: int | None = None,
    classes: Iterable[Any] | str | float | None = None,
    goals_per_class: int | None = None,
    adapt_steps: int | None = None,
    adapt_layers: Iterable[Any] | str | float | None = None,
    adapt_batch_size: int | None = None,
    adapt_path_length: int | None = None,
    eval_episodes: int | None = None,
    step_scale: float | None = None,
    halve_rate: bool | None = None,
    actions: Literal['sampled', 'mean'] | None = None,
    seed: int | None = None,
    env: Any | None = None,
    network: Any | None = None,
    inner: Any | None = None,
    outer: Any | None = None,
    baseline: Any | None = None,
    test_vary: Mapping[str, Any] | str | None = None,
    max_path_length: int | None = None,
    task_range: Iterable[Any] | str | float | None = None,
    benchmark_seed: int | None = None,
    stock_stepping: bool | None = None,
    score: Any | None = None,
    tag: Any | None = None,
    workers: int | None = None,
    out: Any | None = None,
    layers: Iterable[Any] | str | float | None = None,
    n_states: int | None = None,
    n_checkpoints: int | None = None,
    scales: Iterable[Any] | str | float | None = None,
    measures: Iterable[Any] | str | float | None = None,
) -> DataFrame:
    """How well each measure's change ranks the change in behaviour, over checkpoints and steps.

    It returns the table grounding.
    """

def import_run(
    source: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    env: Any | None = None,
    algo: Any | None = None,
    activation: Literal['relu', 'tanh'] | None = None,
    inner_lr: float | Literal['auto'] | None = None,
    conventions: Literal['paper', 'pytorch-maml-rl'] | None = None,
    vary: Mapping[str, Any] | str | None = None,
    test_vary: Mapping[str, Any] | str | None = None,
    env_kwargs: Mapping[str, Any] | str | None = None,
    max_path_length: int | None = None,
) -> Run:
    """Turn a pytorch-maml-rl or exploring_meta folder, or a learn2learn state dict, into a run.

    A warning lists what had to be assumed.
    """

def probe(
    run: RunFolder | str | os.PathLike[str],
    *,
    checkpoint: int | None = None,
    split: Literal['train', 'validation', 'test'] | None = None,
    n_tasks: int | None = None,
    classes: Iterable[Any] | str | float | None = None,
    goals_per_class: int | None = None,
    adapt_steps: int | None = None,
    adapt_layers: Iterable[Any] | str | float | None = None,
    adapt_batch_size: int | None = None,
    adapt_path_length: int | None = None,
    eval_episodes: int | None = None,
    step_scale: float | None = None,
    halve_rate: bool | None = None,
    actions: Literal['sampled', 'mean'] | None = None,
    seed: int | None = None,
    env: Any | None = None,
    network: Any | None = None,
    inner: Any | None = None,
    outer: Any | None = None,
    baseline: Any | None = None,
    test_vary: Mapping[str, Any] | str | None = None,
    max_path_length: int | None = None,
    task_range: Iterable[Any] | str | float | None = None,
    benchmark_seed: int | None = None,
    stock_stepping: bool | None = None,
    score: Any | None = None,
    tag: Any | None = None,
    workers: int | None = None,
    out: Any | None = None,
    layers: Iterable[Any] | str | float | None = None,
    n_states: int | None = None,
    target: Literal['params', 'class'] | None = None,
) -> DataFrame:
    """How well a linear model reads the task from each adapted layer.

    It returns the table probe.
    """

def render(
    run: RunFolder | str | os.PathLike[str],
    *,
    checkpoint: int | None = None,
    split: Literal['train', 'validation', 'test'] | None = None,
    n_tasks: int | None = None,
    classes: Iterable[Any] | str | float | None = None,
    goals_per_class: int | None = None,
    adapt_steps: int | None = None,
    adapt_layers: Iterable[Any] | str | float | None = None,
    adapt_batch_size: int | None = None,
    adapt_path_length: int | None = None,
    eval_episodes: int | None = None,
    step_scale: float | None = None,
    halve_rate: bool | None = None,
    actions: Literal['sampled', 'mean'] | None = None,
    seed: int | None = None,
    env: Any | None = None,
    network: Any | None = None,
    inner: Any | None = None,
    outer: Any | None = None,
    baseline: Any | None = None,
    test_vary: Mapping[str, Any] | str | None = None,
    max_path_length: int | None = None,
    task_range: Iterable[Any] | str | float | None = None,
    benchmark_seed: int | None = None,
    stock_stepping: bool | None = None,
    score: Any | None = None,
    tag: Any | None = None,
    workers: int | None = None,
    out: Any | None = None,
    format: Literal['gif', 'mp4'] | None = None,
    size: int | None = None,
) -> Path:
    """Film the policy before and after adapting, or draw navigation's paths. Gives the file.

    A file that `out` names is replaced, and so is the run's own earlier one.
    """

def rep_change(
    run: RunFolder | str | os.PathLike[str],
    *,
    checkpoint: Iterable[Any] | str | float | None = None,
    split: Literal['train', 'validation', 'test'] | None = None,
    n_tasks: int | None = None,
    classes: Iterable[Any] | str | float | None = None,
    goals_per_class: int | None = None,
    adapt_steps: int | None = None,
    adapt_layers: Iterable[Any] | str | float | None = None,
    adapt_batch_size: int | None = None,
    adapt_path_length: int | None = None,
    eval_episodes: int | None = None,
    step_scale: float | None = None,
    halve_rate: bool | None = None,
    actions: Literal['sampled', 'mean'] | None = None,
    seed: int | None = None,
    env: Any | None = None,
    network: Any | None = None,
    inner: Any | None = None,
    outer: Any | None = None,
    baseline: Any | None = None,
    test_vary: Mapping[str, Any] | str | None = None,
    max_path_length: int | None = None,
    task_range: Iterable[Any] | str | float | None = None,
    benchmark_seed: int | None = None,
    stock_stepping: bool | None = None,
    score: Any | None = None,
    tag: Any | None = None,
    workers: int | None = None,
    out: Any | None = None,
    layers: Iterable[Any] | str | float | None = None,
    n_states: int | None = None,
    measures: Iterable[Any] | str | float | None = None,
    states: Literal['initial', 'adapted', 'both'] | None = None,
) -> DataFrame:
    """How each layer's representation changes with each inner step, beside three controls.

    It returns the table rep_change.
    """

def run_study(
    source: str | os.PathLike[str] | Mapping[str, Any],
    out: str | os.PathLike[str] | None = None,
    *,
    workers: int | None = None,
    scheduler: Any | None = None,
) -> Study:
    """Do what a study still lacks, write its report, and return it.

    `source` is a study file, a study's folder, "demo", or a mapping with the file's keys, in which
    your own parts may be objects. A run that fails gets a warning, and is listed in `failures`.

    >>> study = run_study({"methods": ["maml-trpo", "anil-trpo"], "seeds": 3}, out="runs/s")
    >>> study.summary("return")
    """

def through_training(
    run: RunFolder | str | os.PathLike[str],
    *,
    checkpoint: int | None = None,
    split: Literal['train', 'validation', 'test'] | None = None,
    n_tasks: int | None = None,
    classes: Iterable[Any] | str | float | None = None,
    goals_per_class: int | None = None,
    adapt_steps: int | None = None,
    adapt_layers: Iterable[Any] | str | float | None = None,
    adapt_batch_size: int | None = None,
    adapt_path_length: int | None = None,
    eval_episodes: int | None = None,
    step_scale: float | None = None,
    halve_rate: bool | None = None,
    actions: Literal['sampled', 'mean'] | None = None,
    seed: int | None = None,
    env: Any | None = None,
    network: Any | None = None,
    inner: Any | None = None,
    outer: Any | None = None,
    baseline: Any | None = None,
    test_vary: Mapping[str, Any] | str | None = None,
    max_path_length: int | None = None,
    task_range: Iterable[Any] | str | float | None = None,
    benchmark_seed: int | None = None,
    stock_stepping: bool | None = None,
    score: Any | None = None,
    tag: Any | None = None,
    workers: int | None = None,
    out: Any | None = None,
    layers: Iterable[Any] | str | float | None = None,
    n_states: int | None = None,
    measures: Iterable[Any] | str | float | None = None,
    states: Literal['shared', 'own'] | None = None,
) -> DataFrame:
    """How representations and the gain of adapting change over the checkpoints.

    It returns the table through_training. `run.table(name)` reads training_gain.
    """

def train(
    *,
    out: Any | None = None,
    config: Any | None = None,
    resume: Any | None = None,
    workers: int | None = None,
    device: Any | None = None,
    tensorboard: bool | None = None,
    vary: Mapping[str, Any] | str | None = None,
    test_vary: Mapping[str, Any] | str | None = None,
    env_kwargs: Mapping[str, Any] | str | None = None,
    max_path_length: int | None = None,
    task_range: Iterable[Any] | str | float | None = None,
    action_scale: float | None = None,
    control_step: float | None = None,
    reset_noise: float | None = None,
    alive_bonus: float | None = None,
    conventions: Literal['paper', 'pytorch-maml-rl', 'unchecked'] | None = None,
    one_hot: bool | None = None,
    show_goal: bool | None = None,
    stock_stepping: bool | None = None,
    benchmark_seed: int | None = None,
    validation_classes: Iterable[Any] | str | float | None = None,
    reward_version: Literal['v2'] | None = None,
    reveal_task: bool | None = None,
    env: Any | None = None,
    algo: Any | None = None,
    seed: int | None = None,
    num_iterations: int | None = None,
    save_every: int | None = None,
    meta_batch_size: int | None = None,
    adapt_batch_size: int | None = None,
    outer_batch_size: int | None = None,
    adapt_path_length: int | None = None,
    adapt_steps: int | None = None,
    init_from: Any | None = None,
    pretrain_iterations: int | Literal['auto'] | None = None,
    pretrain_settings: Mapping[str, Any] | str | Literal['auto'] | None = None,
    network: Any | None = None,
    hidden_sizes: Iterable[Any] | str | float | None = None,
    layer_norm: bool | None = None,
    activation: Literal['relu', 'tanh'] | None = None,
    head_scale: float | None = None,
    inputs: Literal['plain', 'standardized', 'clipped', 'relative'] | Literal['auto'] | None = None,
    input_offset: Iterable[Any] | str | float | Literal['auto'] | None = None,
    input_scale: Iterable[Any] | str | float | Literal['auto'] | None = None,
    map_actions: bool | Literal['auto'] | None = None,
    init_std: float | None = None,
    context_size: int | None = None,
    baseline: Any | None = None,
    critic_lr: float | None = None,
    critic_epochs: int | None = None,
    gamma: float | None = None,
    gae_lambda: float | None = None,
    standardize_advantages: bool | None = None,
    loss_average: Literal['steps', 'episodes'] | None = None,
    inner: Any | None = None,
    adapt_layers: Iterable[Any] | str | float | None = None,
    inner_lr: float | Literal['auto'] | None = None,
    search_inner_lr: bool | None = None,
    inner_epochs: int | None = None,
    inner_max_kl: float | None = None,
    learn_rates: bool | None = None,
    learn_tensor_rates: bool | None = None,
    curvature: bool | None = None,
    first_order: bool | None = None,
    outer: Any | None = None,
    outer_lr: float | None = None,
    ppo_epochs: int | None = None,
    minibatches: int | None = None,
    max_grad_norm: float | None = None,
    ppo_clip_ratio: float | None = None,
    kl_penalty: float | None = None,
    entropy_bonus: float | None = None,
    saturation_penalty: float | None = None,
    unadapted_weight: float | None = None,
    unadapted_entropy: float | None = None,
    max_kl: float | None = None,
    bound_unadapted: bool | None = None,
    fisher_fraction: float | None = None,
    cg_iters: int | None = None,
    cg_damping: float | None = None,
    ls_max_steps: int | None = None,
    ls_backtrack_ratio: float | None = None,
    eval_every: int | None = None,
    eval_tasks: int | None = None,
) -> Run:
    """Train a policy and return its run. Settings are the flags of `maml-analysis train`.

    >>> run = train(algo="anil-trpo", env="navigation", out="runs/x")
    >>> run = train(resume="runs/x", num_iterations=200)
    """
