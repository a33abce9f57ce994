"""From what a user gave to a full configuration: defaults < method < preset < given."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from maml_analysis.config.family_names import family_name
from maml_analysis.config.files import read_settings
from maml_analysis.config.methods import ALGORITHMS, algo_name, method_of
from maml_analysis.config.training import PARTS, TrainConfig
from maml_analysis.user_code.reference import as_named

PRESETS = Path(__file__).parent.parent / "presets"


def resolve(given: Mapping[str, Any], preset_name: str | None = None) -> TrainConfig:
    """Fill in what `given` leaves open. A preset's `when` sections apply to matching methods.

    `given` comes from the user, so code that it names is trusted.
    """
    given = {key: as_named(value) if key in PARTS else value for key, value in given.items()}
    family = family_name(given.get("env", "navigation"))
    algo = algo_name(given.get("algo", "maml-trpo"))
    chosen, name = ALGORITHMS[algo] | given, preset_name or family.preset
    preset = read_settings(PRESETS / f"{name}.yaml") if name else {}
    sections = preset.pop("when", {})
    for trait in (f"inner-{chosen['inner']}", f"outer-{chosen['outer']}", method_of(algo), algo):
        preset |= sections.get(trait, {})
    values = ALGORITHMS[algo] | preset | {**family.settings} | given
    values |= {"env": family.name, "algo": algo}
    if algo == "untrained":
        values["num_iterations"] = 0
    return TrainConfig.parse(values)
