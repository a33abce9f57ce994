"""The code that a run folder names. It runs only when the user names it again."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from maml_analysis.config.family import names_code
from maml_analysis.config.resolve import env_name
from maml_analysis.envs.family import Family
from maml_analysis.envs.registry import make_family, settings_of
from maml_analysis.errors import InputError, RunWarning
from maml_analysis.store.run import Run
from maml_analysis.user_code.loading import Code


def untrusted_code(source: Path, env: str) -> InputError:
    trust = f"If you trust it, repeat it: --env {env}"
    return InputError(f"{source} names code to run as its environment. {trust}")


def family_for(run: Run, requested: str | None, overrides: Mapping[str, Any]) -> Family:
    """The run's family; or another, with those of the run's settings that it understands."""
    name = requested or run._allowed_env
    if name is None and names_code(run.config.env):
        raise untrusted_code(run.path, run.config.env)
    name, inherited = env_name(name or run.config.env), run.config.family_settings()
    if not is_own_env(run, name):
        understood = settings_of(make_family(name)).keys() - {"task_range"}
        inherited = {key: value for key, value in inherited.items() if key in understood}
        return make_family(name, **inherited | dict(overrides))
    family = make_family(name, **inherited | dict(overrides))
    family.name = run.config.env
    if (digests := run._code.get("env")) and digests[-1] != family.code_digest:
        cause = f"{name} has changed since {run.path} was trained on it"
        warnings.warn(f"{cause}, so its results may not be comparable", RunWarning, stacklevel=1)
    return family


def is_own_env(run: Run, name: str) -> bool:
    """Whether `name` is the run's family, perhaps moved or named from another folder."""
    own = run.config.env
    if name == own or not (names_code(name) and names_code(own)):
        return name == own
    (source, _, attribute), code = own.rpartition(":"), Code.named(name)
    if attribute != name.rpartition(":")[2]:
        return False
    if code.digest in run._code.get("env", ()):
        return True
    old = Path(source).expanduser()
    return old.resolve() == code.file if old.is_file() else old.name == code.file.name
