"""From what a user gave to a full configuration: defaults < method < preset < given."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from maml_analysis.config.base import with_underscores
from maml_analysis.config.family_names import family_name
from maml_analysis.config.files import read_settings
from maml_analysis.config.methods import ALGORITHMS, algo_name, is_baseline, method_of
from maml_analysis.config.training import PARTS, PRETRAIN_KEYS, TrainConfig
from maml_analysis.user_code.reference import as_named

PRESETS = Path(__file__).parent.parent / "presets"
EDITION = 2
"""Of the presets. presets/v1 keeps the first, so that a study begun under it can go on."""

# A setting that the user gives, and the preset's that would otherwise take its place.
OVERRULES = {
    "adapt_batch_size": "outer_batch_size",
    "max_path_length": "adapt_path_length",
    "ppo_epochs": "inner_epochs",
    "inner_lr": "search_inner_lr",
    "learn_rates": "learn_tensor_rates",
    "input_offset": "inputs",
    "input_scale": "inputs",
    "init_from": "pretrain_iterations",
}


def resolve(
    given: Mapping[str, Any], preset_name: str | None = None, edition: int = EDITION
) -> TrainConfig:
    """Fill in what `given` leaves open. It is the user's, so code that it names is trusted."""
    given = {key: as_named(value) if key in PARTS else value for key, value in given.items()}
    family = family_name(given.get("env", "navigation"))
    algo = algo_name(given.get("algo", "maml-trpo"))
    name = preset_name or family.preset
    preset = _preset(name, edition, algo, ALGORITHMS[algo] | given, family.variety)
    for key in OVERRULES.keys() & given:
        preset.pop(OVERRULES[key], None)
    values = ALGORITHMS[algo] | preset | {**family.settings} | given
    values |= {"env": family.name, "algo": algo}
    if algo == "untrained":
        values["num_iterations"] = 0
    if is_baseline(algo):
        values["pretrain_iterations"] = 0
    config = TrainConfig.parse(values)
    if config.pretrain_iterations >= config.num_iterations and "pretrain_iterations" not in given:
        # A short run is still of the method that was asked for.
        config = config.model_copy(update={"pretrain_iterations": 0})
    if not config.pretrain_iterations:
        return config
    start = "multitask-ppo"
    usual = TrainConfig.parse(_preset(name, edition, start, ALGORITHMS[start], family.variety))
    own = {key: getattr(usual, key) for key in PRETRAIN_KEYS}
    if given.keys() & {"max_path_length", "adapt_path_length"}:
        own["adapt_path_length"] = config.adapt_path_length
    return with_start(config, own)


def with_start(config: TrainConfig, defaults: Mapping[str, Any]) -> TrainConfig:
    """With `pretrain_settings` filled up from `defaults`, and checked."""
    own = {**defaults, **with_underscores(config.pretrain_settings)}
    start = config.model_copy(update={"pretrain_settings": own}).pretraining
    return config.model_copy(update={"pretrain_settings": {k: getattr(start, k) for k in own}})


def _preset(
    name: str | None, edition: int, algo: str, chosen: Mapping[str, Any], variety: str | None
) -> dict[str, Any]:
    """With the `when` sections that match the method, from the least to the most particular."""
    path = PRESETS / ("" if edition == EDITION else f"v{edition}") / f"{name}.yaml"
    preset = read_settings(path) if path.exists() else {}
    sections, kind = preset.pop("when", {}), "baselines" if is_baseline(algo) else "meta-learners"
    steps = f"inner-{chosen['inner']}", f"outer-{chosen['outer']}"
    for trait in (
        kind,
        *steps,
        f"{kind}-{chosen['outer']}",
        method_of(algo),
        algo,
        f"{variety}-{kind}",
    ):
        preset |= sections.get(trait, {})
    return preset
