"""From what a user gave to a full configuration: defaults < method < preset < given."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from maml_analysis.config.family import names_code
from maml_analysis.config.files import read_settings
from maml_analysis.config.methods import ALGORITHMS, algo_name, method_of
from maml_analysis.config.training import TrainConfig

PRESETS = Path(__file__).parent.parent / "presets"
BANDIT_NAME = re.compile(r"(gaussian-)?bandit-k([1-9]\d*)-n([1-9]\d*)")


def env_name(name: object) -> str:
    """The canonical spelling of a family's name. A user's own is kept as typed."""
    text = str(name).strip()
    if names_code(text):
        return text
    text = text.lower().replace("_", "-")
    return f"{text}-v3" if text.startswith("ml1-") and not text.endswith("-v3") else text


def preset_name(env: str) -> str | None:
    """The preset that a family's name selects, if any."""
    if names_code(env):
        return None
    name = "bandit" if BANDIT_NAME.fullmatch(env) else "metaworld" if env.startswith("ml") else env
    return name if name in (path.stem for path in PRESETS.glob("*.yaml")) else None


def resolve(given: Mapping[str, Any]) -> TrainConfig:
    """Fill in what `given` leaves open. A preset's `when` sections apply to matching methods."""
    env = env_name(given.get("env", "navigation"))
    algo = algo_name(given.get("algo", "maml-trpo"))
    chosen = ALGORITHMS[algo] | dict(given)
    name = preset_name(env)
    preset = read_settings(PRESETS / f"{name}.yaml") if name else {}
    sections = preset.pop("when", {})
    for trait in (f"inner-{chosen['inner']}", f"outer-{chosen['outer']}", method_of(algo), algo):
        preset |= sections.get(trait, {})
    if bandit := BANDIT_NAME.fullmatch(env):
        preset["adapt_batch_size"] = int(bandit[3])
    values = ALGORITHMS[algo] | preset | dict(given) | {"env": env, "algo": algo}
    if algo == "untrained":
        values["num_iterations"] = 0
    return TrainConfig.parse(values)
