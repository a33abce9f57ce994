"""pytorch-maml-rl's settings, in this package's terms."""

import re
from collections.abc import Mapping
from typing import Any

from maml_analysis.config.base import with_underscores
from maml_analysis.errors import InputError, unknown_name

_RENAMED = {
    "nonlinearity": "activation",
    "fast_batch_size": "adapt_batch_size",
    "num_steps": "adapt_steps",
    "fast_lr": "inner_lr",
    "num_batches": "num_iterations",
}
_ABOUT_THE_MACHINE = ("config", "output_folder", "num_workers", "use_cuda", "device")
_FAMILIES = {
    "2DNavigation-v0": "navigation",
    "TabularMDP-v0": "tabular-mdp",
    "HalfCheetahDir-v2": "cheetah-dir",
    "HalfCheetahVel-v2": "cheetah-vel",
    "AntDir-v2": "ant-dir",
    "AntVel-v2": "ant-vel",
    "AntPos-v1": "ant-goal",
}
_RANGES = {"navigation": (-0.5, 0.5), "cheetah-vel": (0, 2), "ant-vel": (0, 3), "ant-goal": (-3, 3)}
# What that tool fixes in its code. Stating them keeps a preset from changing its experiment.
_FIXED = {
    "loss_average": "episodes",
    "curvature": False,
    "standardize_advantages": True,
    "init_std": 1.0,
    "entropy_bonus": 0.0,
    "fisher_fraction": 1.0,
    "bound_unadapted": False,
}


def is_its_file(values: Mapping[str, Any]) -> bool:
    return "env_name" in values


def translate(values: Mapping[str, Any]) -> dict[str, Any]:
    """Settings from one of its YAML files or its config.json, with underscores in the keys."""
    theirs = {k: v for k, v in values.items() if v is not None and k not in _ABOUT_THE_MACHINE}
    name, options = str(theirs.pop("env_name", None)), theirs.pop("env_kwargs", {})
    if not isinstance(options, dict):
        raise InputError(f"env-kwargs must be a mapping, not {options!r}")
    ours = with_underscores(theirs, _RENAMED)
    if bandit := re.fullmatch(r"Bandit-K(\d+)-v0", name):
        family = f"bandit-k{bandit[1]}-n{ours.get('adapt_batch_size', 10)}"
    elif name in _FAMILIES:
        family = _FAMILIES[name]
    else:
        raise unknown_name("env-name", name, [*_FAMILIES, "Bandit-K5-v0"])
    try:
        return _FIXED | _environment(family, with_underscores(options)) | ours
    except (TypeError, ZeroDivisionError):
        raise InputError("normalization_scale must be a positive number") from None


def _environment(family: str, options: dict[str, Any]) -> dict[str, Any]:
    settings: dict[str, Any] = {"env": family}
    if family != "tabular-mdp":
        settings["conventions"] = "pytorch-maml-rl"
    if family in _RANGES:
        low, high = _RANGES[family]
        settings["task_range"] = (options.pop("low", low), options.pop("high", high))
    if family.startswith(("cheetah", "ant")):
        settings["max_path_length"] = options.pop("max_episode_steps", 200)
        settings["action_scale"] = 1 / options.pop("normalization_scale", 1)
        settings["alive_bonus"] = 0.05 if family.startswith("ant") else 0.0
    for key in options:
        known = ("low", "high", "max_episode_steps", "normalization_scale")
        raise unknown_name(
            f"key in the env-kwargs of {family}", key, [k for k in known if k != key]
        )
    return settings
