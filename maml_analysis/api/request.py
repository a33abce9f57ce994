"""What a call of `train` asks for: a new run's settings, or a run to continue."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

import torch

from maml_analysis.api.starting import inherited
from maml_analysis.assembly import build, make_method, settings_in_effect
from maml_analysis.config import pytorch_maml_rl
from maml_analysis.config.base import given_only, with_underscores
from maml_analysis.config.files import read_settings
from maml_analysis.config.methods import ALGORITHMS, algo_name
from maml_analysis.config.resolve import EDITION, OVERRULES, resolve, with_start
from maml_analysis.config.training import ALIASES, PARTS, Execution, TrainConfig
from maml_analysis.envs.family import Family
from maml_analysis.envs.registry import make_family, settings_of
from maml_analysis.errors import InputError, RunWarning, unknown_name
from maml_analysis.learning.calibration import calibrated_rate
from maml_analysis.learning.loop import Schedule
from maml_analysis.learning.memory import check_memory
from maml_analysis.learning.method import Method
from maml_analysis.store.files import check_writable, safe_name
from maml_analysis.store.run import RECORD_KEYS, RunFolder, open_run, warn_of_changed_simulators
from maml_analysis.store.trust import check_constants, named_again, untrusted_code
from maml_analysis.store.writer import check_unused
from maml_analysis.user_code.loading import refuse_while_importing
from maml_analysis.user_code.reference import names_code
from maml_analysis.workers.isolation import isolated

_KEYS = [*TrainConfig.model_fields, *Execution.model_fields]


@dataclass(frozen=True)
class Request:
    folder: Path
    config: TrainConfig
    method: Method
    family: Family
    execution: Execution
    without_effect: tuple[str, ...]
    """Settings that the user chose, and that nothing reads."""

    def warn_of_idle_settings(self) -> None:
        for key in self.without_effect:
            message = f"{key} has no effect on {self.method.label} on {self.config.env}"
            warnings.warn(message, RunWarning, stacklevel=3)
        if self.config.pretrain_iterations >= self.config.num_iterations > 0:
            cause = f"all {self.config.num_iterations} iterations go to the multi-task start"
            advice = "num_iterations counts both phases"
            warnings.warn(f"{cause}, and none to meta-training: {advice}", RunWarning, stacklevel=3)


@isolated()
def read_request(settings: Mapping[str, Any], defaults: Mapping[str, Any] | None = None) -> Request:
    """Check everything that can be checked before a file is written."""
    refuse_while_importing()
    given, defaults = given_only(with_underscores(settings, ALIASES)), defaults or {}
    chosen = set(given)
    if "config" in given:
        path = Path(str(given["config"])).expanduser()
        values, is_handwritten = _from_file(path, given, defaults.get("algo", "maml-trpo"))
        given, chosen = values | given, chosen | (set(values) if is_handwritten else set())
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
        # The setting keeps only the path of an open run, and not the code named for it.
        named = getattr(settings.get("resume"), "_named", None)
        config, family, method = _continued(open_run(folder, named), given)
        chosen = set()
    else:
        config, family = complete({**defaults, **given})
        folder, method = execution.out or _new_folder(config), make_method(config, family)
        check_unused(folder)
    check_writable(folder)
    check_trainable(config, method, family)
    idle = (chosen & given.keys()) - settings_in_effect(config, method, family)
    return Request(folder, config, method, family, execution, tuple(sorted(idle)))


def check_trainable(config: TrainConfig, method: Method, family: Family) -> None:
    tasks = max(config.meta_batch_size, config.eval_tasks if config.eval_every else 0)
    flags = "--meta-batch-size, --adapt-batch-size, --adapt-steps, --max-path-length or the network"
    episodes, cut = (
        max(build(Schedule, config).episodes),
        family.cut_short(config.adapt_path_length),
    )
    check_memory(method.policy, cut, episodes, tasks, config.training_steps, flags)
    family.sample_tasks(config.meta_batch_size)
    if config.pretrain_iterations:
        start = config.pretraining
        check_trainable(start.model_copy(update={"eval_every": 0}), method, family)
    if config.eval_every:
        family.sample_tasks(config.eval_tasks, split="test")


def complete(given: Mapping[str, Any], edition: int = EDITION) -> tuple[TrainConfig, Family]:
    """Every setting as resolved, the family's own among them."""
    config = resolve(given, edition=edition)
    family = make_family(config.env, **config.family_settings())
    if hasattr(family, "own_preset"):
        config = resolve({**given, **config.named_code()}, family.own_preset, edition)
    config = TrainConfig.parse(dict(config) | settings_of(family) | inherited(config, given))
    is_open = "inner_lr" not in given and not config.search_inner_lr
    if is_open and config.has_unusual_network:
        method = make_method(config, family)
        check_trainable(config, method, family)
        rate = calibrated_rate(config.inner_lr, method, family)
        config = config.model_copy(update={"inner_lr": rate})
    return config, family


def differences(stored: TrainConfig, wanted: TrainConfig) -> str:
    """The settings, apart from the run's length, that `wanted` would change."""
    old, new = stored.model_dump(mode="json"), wanted.model_dump(mode="json")
    changed = [key for key in old if old[key] != new[key] and key != "num_iterations"]
    return ", ".join(f"{key} is {old[key]}, not {new[key]}" for key in changed)


def _from_file(
    path: Path, flags: Mapping[str, Any], default_algo: str
) -> tuple[dict[str, Any], bool]:
    """The file's settings, and whether they are just those that the user chose."""
    values = read_settings(path)
    is_record, is_theirs = "format_version" in values, pytorch_maml_rl.is_its_file(values)
    code = {k: values[k] for k in PARTS if names_code(str(values.get(k))) and k not in flags}
    if is_record and code:
        raise untrusted_code(path, code)
    if is_record:  # A setting that is newer than the record had its default, not today's preset.
        values = TrainConfig().model_dump() | values
    dropped, asked = set(RECORD_KEYS) if is_record else set(), flags.get("algo")
    # What a flag would overrule in a preset, it overrules in a record.
    dropped |= {OVERRULES[key] for key in OVERRULES.keys() & flags} if is_record else set()
    is_elsewhere = is_record and str(flags.get("env", values["env"])) != values["env"]
    if is_elsewhere and values["inputs"] == "standardized":
        dropped |= {"input_offset", "input_scale"}
    if is_theirs:
        # Its files name no method, so a script's own stands as if it were a flag.
        asked = asked or values.get("algo") or default_algo
        values = {"algo": "maml-trpo"} | pytorch_maml_rl.translate(values)
    if values.get("algo") and asked:
        old, new = (ALGORITHMS[algo_name(name)] for name in (values["algo"], asked))
        # These would turn the method that was asked for back into the file's.
        dropped |= {key for key in old | new if old.get(key) != new.get(key)}
        values["algo"] = asked
    values = given_only(with_underscores(values, ALIASES))
    return {k: v for k, v in values.items() if k not in dropped}, not (is_record or is_theirs)


def _continued(run: RunFolder, given: Mapping[str, Any]) -> tuple[TrainConfig, Family, Method]:
    others = {key: value for key, value in given.items() if key not in PARTS}
    others["algo"] = algo_name(given.get("algo", run.config.algo))
    config = TrainConfig.parse(dict(named_again(run, PARTS, given)) | others)
    config = with_start(config, run.config.pretrain_settings)
    if changed := differences(run.config, config):
        raise InputError(f"a resumed run keeps its settings. In {run.path}, {changed}")
    if config.never_trains and config.num_iterations:
        raise InputError("the untrained baseline takes no iterations")
    warn_of_changed_simulators(run)
    family = make_family(config.env, **config.family_settings())
    method = make_method(config, family)
    check_constants(run, method.policy)
    return config, family, method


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
