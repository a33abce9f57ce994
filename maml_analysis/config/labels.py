"""What a method is called in messages, tables and figures."""

from collections.abc import Mapping
from typing import Any

from maml_analysis.config.methods import ALGORITHMS, FOR_LABELS
from maml_analysis.config.training import TrainConfig
from maml_analysis.user_code.reference import short_name

_ADAPTED_WITH: dict[Any, str] = {
    "nearest-mean": "by nearest means",
    "hill-climb": "by hill-climbing",
}
# The settings that make a run another method: their words when on, and when off.
_TRAITS = {
    "first_order": ("first-order", "second-order"),
    "learn_rates": ("learned rates", "fixed rates"),
    "context_size": ("with a context", "without a context"),
    "reveal_task": ("task shown", "task hidden"),
    "show_goal": ("goal shown", "goal hidden"),
    "one_hot": ("class shown", "class hidden"),
    "kl_penalty": ("with a KL penalty", "without a KL penalty"),
    "pretrain_iterations": ("multi-task start", "cold start"),
    "init_from": ("pre-trained", "from scratch"),
}


def method_label(
    config: TrainConfig, label: str | None = None, swept: Mapping[str, Any] | None = None
) -> str:
    """`algo`, with each choice that makes this another method than that name stands for.

    A study's own `label` replaces both. The values of its sweep follow, as `key=value`.
    """
    said = {key: value for key, value in (swept or {}).items() if label or key != "algo"}
    departures = [text for key, text in _departures(config).items() if key not in said]
    name = label or ", ".join([config.algo, *departures])
    return " ".join([name, *(f"{key}={value}" for key, value in said.items())])


def _departures(config: TrainConfig) -> dict[str, str]:
    if not (meaning := (FOR_LABELS if config.is_labelled else ALGORITHMS).get(config.algo)):
        return {}
    usual = {key: field.default for key, field in TrainConfig.model_fields.items()} | meaning
    found = {}
    if config.adapted_groups != config.spelt_out(usual["adapt_layers"]):
        found["adapt_layers"] = f"adapting {'+'.join(config.adapted_groups)}"
    for key in ("inner", "outer"):
        if getattr(config, key) != usual[key]:
            found[key] = f"{key} {short_name(getattr(config, key))}"
    for key, (on, off) in _TRAITS.items():
        is_idle = config.has_memory and key in ("first_order", "kl_penalty")
        if bool(value := getattr(config, key)) != bool(usual[key]) and not is_idle:
            found[key] = on if value else off
    # Elsewhere this is a preset's choice of estimator, and no part of the method's name.
    if meaning.get("curvature") and not config.curvature:
        found["curvature"] = "without curvature"
    return found


def result_label(method: str, config: TrainConfig, record: Mapping[str, Any]) -> str:
    """A method's label, with what sets one of its analyses apart: its family, and its tag or
    else its layers and remedy."""
    origin = f"from {config.env}" if record["env"] != config.env else None
    remedy = record.get("remedy", "none")
    layers = record.get("adapt_layers")
    own: list[Any] = [
        _ADAPTED_WITH.get(step := record.get("adapt_with")),
        layers and step != "nearest-mean" and f"tested adapting {'+'.join(layers)}",
        remedy != "none" and f"+ {short_name(remedy)}",
    ]
    return " ".join(filter(None, [method, origin, *([tag] if (tag := record.get("tag")) else own)]))


def family_of(record: Mapping[str, Any]) -> str:
    """What a result is filed under. A named sequence has tasks of its own."""
    return "-".join(filter(None, [record["env"], record.get("sequence")]))


def method_row(config: TrainConfig, record: Mapping[str, Any]) -> dict[str, Any]:
    """What the method of a result is, whatever it is called."""
    remedy = record.get("remedy", "none")
    return {"algo": config.algo, "remedy": None if remedy == "none" else short_name(remedy)}
