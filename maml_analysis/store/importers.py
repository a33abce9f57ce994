"""Reading other tools' checkpoints. Only tensors are loaded: no file can run code."""

import re
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from maml_analysis.config import pytorch_maml_rl
from maml_analysis.config.base import with_underscores
from maml_analysis.config.methods import ALGORITHMS
from maml_analysis.config.resolve import resolve
from maml_analysis.config.training import PARTS
from maml_analysis.errors import InputError
from maml_analysis.learning.parameters import Params
from maml_analysis.store.files import read_json
from maml_analysis.user_code.reference import names_code

_LOG_STD_NAMES = ("sigma", "log_std", "log_sigma", "logstd")
_OLD_METAWORLD_INPUTS = 9


@dataclass
class Foreign:
    tool: str
    checkpoints: dict[int, Params]
    settings: dict[str, Any]
    assumed: list[str] = field(default_factory=list)

    @property
    def last(self) -> Params:
        return self.checkpoints[max(self.checkpoints)]


def read_foreign(source: Path, flags: Mapping[str, Any]) -> Foreign:
    if source.is_file():
        found = _learn2learn(source)
    elif (source / "policy.th").is_file():
        found = _pytorch_maml_rl(source)
    elif (
        any(source.glob("model.pt"))
        or any(source.glob("head.pt"))
        or any(source.glob("model_checkpoints"))
    ):
        found = _exploring_meta(source, flags)
    else:
        expected = "policy.th (pytorch-maml-rl), model.pt or head.pt (exploring_meta)"
        raise InputError(f"{source} is neither a state dict nor a folder with {expected}")
    widths = [value.shape for name, value in found.last.items() if name.endswith(".weight")]
    found.settings |= dict(flags) | {"hidden_sizes": [outputs for outputs, _ in widths[:-1]]}
    env = str(found.settings.get("env", "ml"))
    if (
        widths[0][1] == _OLD_METAWORLD_INPUTS
        and widths[-1][0] == 4
        and env.lower().startswith("ml")
    ):
        raise InputError(
            f"{source} takes 9 inputs: it was trained on the Meta-World of 2020, and cannot run on "
            "today's, whose observations have 39 numbers"
        )
    if missing := [key for key in ("env", "activation", "inner_lr") if key not in found.settings]:
        names = " and ".join(f"--{key.replace('_', '-')}" for key in missing)
        raise InputError(f"{source} does not record everything: give {names}")
    if "algo" not in found.settings:
        found.assumed.append("the method is MAML with a policy-gradient inner step (see --algo)")
    return found


def _learn2learn(path: Path) -> Foreign:
    assumed = [
        "the file's linear layers run in the order in which it lists them",
        "it is iteration 0, and settings that no flag gave are the family's preset",
    ]
    return Foreign(
        "learn2learn", {0: _network(path, _tensors(path))}, {"curvature": False}, assumed
    )


def _pytorch_maml_rl(folder: Path) -> Foreign:
    if not (folder / "config.json").is_file():
        raise InputError(f"{folder} has no config.json: import {folder / 'policy.th'} with flags")
    theirs = with_underscores(read_json(folder / "config.json"))
    settings = {"algo": "maml-trpo"} | pytorch_maml_rl.translate(theirs)
    if code := [settings[key] for key in PARTS if names_code(str(settings.get(key)))]:
        raise InputError(
            f"{folder / 'config.json'} names code to run, {code[0]}, as that tool never does"
        )
    iteration = resolve(settings).config.num_iterations
    assumed = [
        f"policy.th is from the last of {iteration} iterations",
        "the environment follows pytorch-maml-rl's conventions, on today's simulators",
    ]
    if "seed" not in settings:
        assumed.append("the seed, which was not recorded, is 0")
    if "env_kwargs" not in theirs:
        assumed.append("env-kwargs, which were not recorded, are that tool's defaults")
    params = _network(folder / "policy.th", _tensors(folder / "policy.th"))
    return Foreign("pytorch-maml-rl", {iteration: params}, settings, assumed)


def _exploring_meta(folder: Path, flags: Mapping[str, Any]) -> Foreign:
    log = read_json(folder / "logger.json") if (folder / "logger.json").is_file() else {}
    logged = log.get("config", {})
    is_anil = any(folder.rglob("*head*.pt"))
    found = Foreign("exploring_meta", _numbered_models(folder, is_anil), {"curvature": False})
    found.assumed.append(f"the last model is iteration {max(found.checkpoints)}")
    method, step = "anil" if is_anil else "maml", str(logged.get("algo", "")).rpartition("_")[2]
    if f"{method}-{step}" not in ALGORITHMS:
        step = "trpo"
        found.assumed.append(f"the method is {method}-trpo (see --algo)")
    found.settings |= {"algo": f"{method}-{step}", "activation": "tanh" if is_anil else "relu"}
    if "activation" not in flags:
        activation = found.settings["activation"]
        found.assumed.append(
            f"the activation is {activation}, as in all its {method.upper()} networks"
        )
    if is_anil:
        found.assumed.append("the log standard deviation, which it never saved for ANIL, is 0")
    same = ("adapt_batch_size", "adapt_steps", "meta_batch_size", "gamma", "max_kl", "seed")
    names = {name: name for name in (*same, "ppo_epochs", "ppo_clip_ratio")} | {"tau": "gae_lambda"}
    found.settings |= {names[key]: value for key, value in logged.items() if key in names}
    actions, inputs = len(found.last["head.bias"]), next(iter(found.last.values())).shape[1]
    # Its logger can name the wrong data set, so the network's sizes must agree.
    if "particles" in str(logged.get("dataset")).lower() and (inputs, actions) == (2, 2):
        found.settings["env"] = "navigation"
        found.assumed.append("its Particles2D is the navigation family")
    if "inner_lr" in logged and "inner_lr" not in flags:
        found.settings["inner_lr"] = logged["inner_lr"] / actions
        rate = f"{logged['inner_lr']} / {actions}"
        found.assumed.append(f"the inner rate is {rate}, as it averaged over action dimensions")
    return found


def _numbered_models(folder: Path, is_anil: bool) -> dict[int, Params]:
    stem = "head" if is_anil else "model"
    files = {
        int(match[1]): path
        for path in folder.glob("model_checkpoints/*")
        if (match := re.fullmatch(r"model_(?:head_)?(\d+)\.pt", path.name))
    }
    if (folder / f"{stem}.pt").is_file():
        files[max(files, default=-1) + 1] = folder / f"{stem}.pt"
    if not files:
        raise InputError(f"{folder} holds no model")
    models = {}
    for iteration, path in sorted(files.items()):
        tensors = _tensors(path)
        if is_anil:
            body = _tensors(path.with_name(path.name.replace("head", "body")))
            tensors = {f"body.{name}": value for name, value in body.items()} | tensors
        models[iteration] = params = _network(path, tensors)
        params.setdefault("head.log_std", torch.zeros_like(params["head.bias"]))
    return models


def _tensors(path: Path) -> Params:
    if not path.is_file():
        raise InputError(f"{path} is missing")
    if zipfile.is_zipfile(path) and zipfile.Path(path, "policy.pth").exists():
        cause = "is a Stable-Baselines3 model, which has no inner step and cannot become a run"
        raise InputError(
            f"{path} {cause}. Load it there, and give its policy to ma.compare_modules"
        )
    try:
        loaded = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # A damaged archive can raise almost anything.
        cause = "it is damaged, or holds objects other than tensors, which are never loaded"
        raise InputError(f"cannot read {path}: {cause} ({type(error).__name__})") from None
    if not isinstance(loaded, dict) or not all(map(torch.is_tensor, loaded.values())):
        raise InputError(f"{path} is not a state dict of tensors")
    return {str(name): value.detach().float() for name, value in loaded.items()}


def _network(path: Path, tensors: Params) -> Params:
    """Rename a perceptron's tensors. Anything else in the file is an error, never dropped."""
    left = dict(tensors)
    weights = [name for name, value in left.items() if name.endswith("weight") and value.ndim == 2]
    layers = [*(f"hidden{number}" for number in range(1, len(weights))), "head"]
    params = {}
    for layer, name in zip(layers, weights, strict=False):
        params[f"{layer}.weight"] = weight = left.pop(name)
        bias = left.pop(name.removesuffix("weight") + "bias", torch.zeros(len(weight)))
        params[f"{layer}.bias"] = bias
    log_stds = [name for name in left if name.rpartition(".")[2] in _LOG_STD_NAMES]
    if weights and log_stds and left[log_stds[0]].numel() in (1, len(params["head.bias"])):
        params["head.log_std"] = left.pop(log_stds[0]).flatten().expand_as(params["head.bias"])
    if left or not weights:
        raise InputError(f"{path} is not a plain perceptron policy: it holds {list(left)[:5]}")
    if not all(value.isfinite().all() for value in params.values()):
        raise InputError(f"{path} holds non-finite parameters")
    return params
