"""The code that a run folder names. It runs only when the user names it again."""

import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from maml_analysis.config.base import flag
from maml_analysis.config.family_names import family_name
from maml_analysis.config.training import TrainConfig
from maml_analysis.envs.abilities import UsersOwn
from maml_analysis.envs.family import Family
from maml_analysis.envs.registry import known_family, make_family, settings_of, understood_settings
from maml_analysis.errors import InputError, RunWarning
from maml_analysis.learning.policy import Policy
from maml_analysis.store.checkpoints import CONSTANTS, load_tensors
from maml_analysis.store.keys import is_known
from maml_analysis.store.run import RunFolder
from maml_analysis.user_code.reference import Reference, as_named, names_code, short_name


def untrusted_code(source: Path, names: Mapping[str, str]) -> InputError:
    words = " ".join(f"{flag(key)} {name}" for key, name in names.items())
    trust = f"If you trust it, repeat it: {words}. From Python, give the same names or the objects"
    return InputError(f"{source} names code to run. {trust}")


def named_again(run: RunFolder, keys: Iterable[str], given: Mapping[str, Any]) -> TrainConfig:
    """The run's settings, with the code that `keys` name as the user names it now."""
    own, missing = {}, {}
    for key in keys:
        stored, offered = getattr(run.config, key), _offered(run, key, given)
        if offered is None and names_code(stored):
            missing[key] = stored
        elif offered is not None and not is_same(run, key, offered):
            raise InputError(
                f"a run keeps its settings. In {run.path}, {key} is {stored}, not {offered}"
            )
        elif isinstance(offered, Reference):
            own[key] = offered.as_now(stored)
            digests = run.record.code.get(key, [])
            if digests and is_known(digests[-1]) and not own[key].code.matches(digests[-1]):
                cause = f"{offered} has changed since {run.path} was trained with it"
                warnings.warn(f"{cause}, so results may differ", RunWarning, stacklevel=1)
    if missing:
        raise untrusted_code(run.path, missing)
    return run.config.model_copy(update=own)


def _offered(run: RunFolder, key: str, given: Mapping[str, Any]) -> str | None:
    offered = as_named(given.get(key)) or run.named.get(key)
    return family_name(offered).name if offered and key == "env" else offered


def is_same(run: RunFolder, key: str, offered: str) -> bool:
    """Whether it is the run's own: perhaps moved, named from another folder, or as an object."""
    stored = getattr(run.config, key)
    if offered == stored or not (isinstance(offered, Reference) and names_code(stored)):
        return bool(offered == stored)
    if short_name(offered) != short_name(stored):
        return False
    file = offered.code.file
    if file is None or any(map(offered.code.matches, run.record.code.get(key, ()))):
        return True
    old = Path(stored.rpartition(":")[0]).expanduser()
    return old.resolve() == file if old.is_file() else old.stem == file.stem


def open_parts(
    run: RunFolder, keys: Iterable[str], given: Mapping[str, Any], overrides: Mapping[str, Any]
) -> tuple[TrainConfig, Family]:
    """The settings and the family. Another family gets those of the run's that it understands."""
    env, inherited = _offered(run, "env", given), run.config.family_settings()
    if env is None or is_same(run, "env", env):
        config = named_again(run, ["env", *keys], given)
        family = known_family(config.env, inherited | dict(overrides), run.record.trial)
        if "data" not in overrides:
            check_same_data(run, family)
        return config, family
    env = env.as_now() if isinstance(env, Reference) else env
    understood = understood_settings(env) - {
        "task_range",
        "env_kwargs",
        "validation_classes",
        "data",
    }
    if (family_name(env).kind == "user") != (family_name(run.config.env).kind == "user"):
        understood -= {"conventions"}
    inherited = {key: value for key, value in inherited.items() if key in understood}
    return named_again(run, keys, given), make_family(env, **inherited | dict(overrides))


def check_same_data(run: RunFolder, family: Family) -> None:
    """Other data has other splits: a class that the run trained on could now be a test class."""
    if run.config.is_labelled and family.code_digest not in run.record.code.get("env", [None]):
        advice = "Restore it; or to test on what it is now, give it as --data"
        raise InputError(f"the data of {family.name} has changed since {run.path} began. {advice}")


def restore_constants(run: RunFolder, policy: Policy) -> None:
    """Give the network the buffers and frozen parameters that the run was trained with."""
    digests = run.record.code.get("constants")
    if (path := run.path / CONSTANTS).exists():
        policy.network.use_constants(load_tensors(path)[0])
    elif digests and digests[-1] != policy.network.constants_digest:
        cause = (
            f"the network's buffers or frozen parameters have changed since {run.path} was trained"
        )
        warnings.warn(f"{cause}, so results may differ", RunWarning, stacklevel=1)


def warn_of_a_changed_environment(run: RunFolder, family: Family) -> None:
    """Its code may be the same, and read a file that is not."""
    is_its_own = (
        family.name == run.config.env
        and settings_of(family).get("test_vary") == run.config.test_vary
    )
    if is_its_own and isinstance(family, UsersOwn) and family.has_changed():
        cause = f"{family.name} no longer gives the episodes that it did when {run.path} began"
        warnings.warn(f"{cause}, so results may differ", RunWarning, stacklevel=1)
