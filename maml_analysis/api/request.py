"""What a call of `train` asks for: a new run's settings, or a run to continue."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

import torch

from maml_analysis.config import pytorch_maml_rl
from maml_analysis.config.base import given_only, with_underscores
from maml_analysis.config.family import names_code
from maml_analysis.config.files import read_settings
from maml_analysis.config.methods import ALGORITHMS, algo_name
from maml_analysis.config.resolve import env_name, resolve
from maml_analysis.config.training import ALIASES, Execution, TrainConfig
from maml_analysis.envs.family import Family
from maml_analysis.envs.registry import make_family, settings_of
from maml_analysis.errors import InputError, unknown_name
from maml_analysis.learning.memory import check_memory
from maml_analysis.learning.policy import Policy
from maml_analysis.store.files import check_writable, safe_name
from maml_analysis.store.run import RECORD_KEYS, load_run, warn_of_changed_simulators
from maml_analysis.store.trust import family_for, is_own_env, untrusted_code
from maml_analysis.store.writer import check_unused
from maml_analysis.user_code.loading import refuse_while_importing
from maml_analysis.workers.isolation import isolated

_KEYS = [*TrainConfig.model_fields, *Execution.model_fields]


@dataclass(frozen=True)
class Request:
    folder: Path
    policy: Policy
    family: Family
    execution: Execution
    env: str
    """The family as the user named it this time."""

    @property
    def config(self) -> TrainConfig:
        return self.policy.config


@isolated()
def read_request(settings: Mapping[str, Any], defaults: Mapping[str, Any] | None = None) -> Request:
    """Check everything that can be checked before a file is written."""
    refuse_while_importing()
    given, defaults = given_only(with_underscores(settings, ALIASES)), defaults or {}
    if "config" in given:
        path = Path(str(given["config"])).expanduser()
        given = _from_file(path, given, defaults.get("algo", "maml-trpo")) | given
    for key in given:
        if key not in _KEYS:
            raise unknown_name("setting", key, _KEYS)
    execution = Execution.parse(
        {key: given.pop(key) for key in Execution.model_fields.keys() & given}
    )
    _check_device(execution.device)
    if execution.resume:
        folder = execution.resume
        if execution.out and execution.out.resolve() != folder.resolve():
            raise InputError("a resumed run stays in its folder: leave out --out")
        config, family = _continued(folder, given)
    else:
        config, family = complete({**defaults, **given})
        folder = execution.out if execution.out else _new_folder(config)
        check_unused(folder)
    check_writable(folder)
    policy = Policy.for_family(config, family)
    check_trainable(policy, family)
    return Request(folder, policy, family, execution, env_name(given.get("env", config.env)))


def check_trainable(policy: Policy, family: Family) -> None:
    config = policy.config
    tasks = max(config.meta_batch_size, config.eval_tasks if config.eval_every else 0)
    flags = "--meta-batch-size, --adapt-batch-size, --adapt-steps, --max-path-length or the network"
    check_memory(policy, family, config.adapt_batch_size, tasks, config.training_steps, flags)
    family.sample_tasks(config.meta_batch_size)
    if config.eval_every:
        family.sample_tasks(config.eval_tasks, split="test")


def complete(given: Mapping[str, Any]) -> tuple[TrainConfig, Family]:
    """Every setting as resolved, the family's own among them."""
    config = resolve(given)
    family = make_family(config.env, **config.family_settings())
    return TrainConfig.parse(config.model_dump() | settings_of(family)), family


def differences(stored: TrainConfig, wanted: TrainConfig) -> str:
    """The settings, apart from the run's length, that `wanted` would change."""
    old, new = stored.model_dump(mode="json"), wanted.model_dump(mode="json")
    changed = [key for key in old if old[key] != new[key] and key != "num_iterations"]
    return ", ".join(f"{key} is {old[key]}, not {new[key]}" for key in changed)


def _from_file(path: Path, flags: Mapping[str, Any], default_algo: str) -> dict[str, Any]:
    values = read_settings(path)
    is_record = "format_version" in values
    if is_record and names_code(str(values.get("env"))) and "env" not in flags:
        raise untrusted_code(path, values["env"])
    if is_record:  # A setting that is newer than the record had its default, not today's preset.
        values = TrainConfig().model_dump() | values
    dropped, asked = set(RECORD_KEYS) if is_record else set(), flags.get("algo")
    if pytorch_maml_rl.is_its_file(values):
        # Its files name no method, so a script's own stands as if it were a flag.
        asked = asked or values.get("algo") or default_algo
        values = {"algo": "maml-trpo"} | pytorch_maml_rl.translate(values)
    if values.get("algo") and asked:
        old, new = (ALGORITHMS[algo_name(name)] for name in (values["algo"], asked))
        # These would turn the method that was asked for back into the file's.
        dropped |= {key for key in old | new if old.get(key) != new.get(key)}
        values["algo"] = asked
    values = given_only(with_underscores(values, ALIASES))
    return {key: value for key, value in values.items() if key not in dropped}


def _continued(folder: Path, given: Mapping[str, Any]) -> tuple[TrainConfig, Family]:
    run = load_run(folder)
    env = env_name(given.get("env", run.config.env))
    names = {"env": run.config.env if is_own_env(run, env) else env}
    names["algo"] = algo_name(given.get("algo", run.config.algo))
    config = TrainConfig.parse(run.config.model_dump() | dict(given) | names)
    if changed := differences(run.config, config):
        raise InputError(f"a resumed run keeps its settings. In {folder}, {changed}")
    if config.algo == "untrained" and config.num_iterations:
        raise InputError("the untrained baseline takes no iterations")
    warn_of_changed_simulators(run)
    return config, family_for(run, given.get("env"), {})


def _new_folder(config: TrainConfig) -> Path:
    stem = f"{config.algo}_{safe_name(config.env)}_seed{config.seed}_{datetime.now():%Y%m%d-%H%M%S}"
    candidates = (Path("runs", f"{stem}-{number}" if number else stem) for number in count())
    return next(folder for folder in candidates if not folder.exists())


def _check_device(device: str) -> None:
    kind, _, number = device.partition(":")
    if kind not in ("cpu", "cuda") or not (number or "0").isdecimal():
        raise unknown_name("device", device, ["cpu", "cuda"])
    if kind == "cuda" and int(number or 0) >= torch.cuda.device_count():
        found = f"PyTorch {torch.__version__} sees {torch.cuda.device_count()} GPUs"
        raise InputError(f"the device {device} is not available: {found}. Use --device cpu")
