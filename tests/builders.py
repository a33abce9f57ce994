"""Small policies, batches and flags that several test modules need."""

from pathlib import Path

import numpy as np
import torch

from maml_analysis.api.request import inspect_and_resolve
from maml_analysis.assembly import make_method
from maml_analysis.config.methods import ALGORITHMS
from maml_analysis.config.resolve import resolve
from maml_analysis.learning.collection import collect
from maml_analysis.learning.experience import Experience
from maml_analysis.learning.groups import group_tasks
from maml_analysis.workers.pool import Workers

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"
TINY = {
    "num_iterations": 2,
    "meta_batch_size": 3,
    "adapt_batch_size": 4,
    "max_path_length": 8,
    "hidden_sizes": (8, 8),
    "workers": 1,
}
SETTINGS = {key: value for key, value in TINY.items() if key != "workers"}
ADAPTATION = {"n_tasks": 3, "adapt_steps": 1}
SMALL = {"n_tasks": 3, "eval_episodes": 3, "workers": 1}


def flags(**settings):
    """Keywords as command-line words."""
    values = {k: v if isinstance(v, tuple) else (v,) for k, v in settings.items()}
    return [str(word) for key, parts in values.items() for word in (f"--{key}", *parts)]


def configured(**settings):
    """Small settings with a tanh policy, and their family."""
    given = SETTINGS | {"activation": "tanh", "hidden_sizes": (5, 4), "inner_lr": 0.3}
    given |= {"ppo_epochs": 3} | ({} if settings.get("algo") == "promp" else {"curvature": False})
    given |= {"bound_unadapted": False}
    return complete(given | settings)


def problem(double=True, **settings):
    """A method, its meta-parameters, and the experience that they gathered."""
    config, family = configured(**settings)
    rng = np.random.default_rng(0)
    with Workers(1) as workers:
        method = make_method(config, family)
        params = {
            name: value + torch.tensor(rng.normal(0, 0.05, value.shape), dtype=torch.float32)
            for name, value in method.initial_params(rng).items()
        }
        tasks, episodes = family.sample_tasks(config.meta_batch_size), config.adapt_batch_size
        groups = group_tasks(method, family, tasks, episodes, 0)
        experience = collect(groups, params, [episodes] * (config.training_steps + 1), workers)[0]
    if not double:
        return method, params, experience

    def widen(x):
        return x.double() if x.is_floating_point() else x

    moves = [{k: widen(v) for k, v in move.items()} for move in experience.moves]
    experience = Experience([batch.map(widen) for batch in experience.batches], moves)
    return method, {k: widen(v) for k, v in params.items()}, experience


def checkpoint_bytes(run):
    return {path.name: path.read_bytes() for path in Path(run).glob("checkpoints/iter_*")}


def timeless(metrics):
    return metrics.drop(columns=[name for name in metrics if "seconds" in name])


def contents(folder):
    """Every visible file below a folder, with its bytes."""
    files = (path for path in Path(folder).rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def complete(given):
    """Every setting as resolved, and the family."""
    resolved, family = inspect_and_resolve(given)
    return resolved.config, family


def resolved(given):
    return resolve(given).config


def methods_named(labels):
    """For tables that a test makes up: a label is a method's name, and then any remedy's."""
    words = {label: [*label.split(), None] for label in labels}
    return {
        label: {"algo": algo if algo in ALGORITHMS else "", "remedy": remedy}
        for label, (algo, remedy, *_) in words.items()
    }
