"""Method names, each short for a few settings of the one training loop."""

from typing import Any

from maml_analysis.errors import InputError, unknown_name

_WHAT_ADAPTS: dict[str, dict[str, Any]] = {
    "maml": {},
    "anil": {"adapt_layers": ["head"]},
    "boil": {"adapt_layers": ["body"]},
    "cavia": {"adapt_layers": ["context"], "context_size": 5},
    "metasgd": {"learn_rates": True},
    "multitask": {},
    "oracle": {"reveal_task": True},
}
_STEPS: dict[str, dict[str, Any]] = {
    "vpg": {"inner": "vpg", "outer": "vpg"},
    "ppo": {"inner": "ppo", "outer": "ppo"},
    "trpo": {"inner": "vpg", "outer": "trpo"},
}

FOR_POLICIES: dict[str, dict[str, Any]] = {
    **{
        f"{what}-{how}": adapts | steps
        for what, adapts in _WHAT_ADAPTS.items()
        for how, steps in _STEPS.items()
    },
    "promp": {"inner": "vpg", "outer": "ppo", "curvature": True, "kl_penalty": 5e-4},
    "untrained": {"inner": "vpg", "outer": "trpo"},
}
FOR_LABELS: dict[str, dict[str, Any]] = {
    **{
        name: _WHAT_ADAPTS[name] | {"inner": "sgd", "outer": "adam"}
        for name in ("maml", "anil", "boil", "cavia", "metasgd")
    },
    "reptile": {"inner": "sgd", "outer": "reptile"},
    "pretrained": {"inner": "sgd", "outer": "pretraining", "adapt_layers": ["head"]},
    "untrained": {"inner": "sgd", "outer": "adam"},
}
WITH_MEMORY: dict[str, dict[str, Any]] = {
    "rl2-ppo": {"network": "gru", "inner": "memory", "outer": "ppo", "adapt_layers": ["state"]},
}
ALGORITHMS = FOR_LABELS | FOR_POLICIES | WITH_MEMORY
SEQUENCE = "sequence"
"""In place of a method, in the folder of a policy that learned tasks one after another."""


def algo_name(name: object) -> str:
    """The canonical spelling of `MAML_TRPO` and the like."""
    canonical = str(name).strip().lower().replace("_", "-")
    if canonical not in ALGORITHMS:
        raise unknown_name("algo", name, ALGORITHMS)
    return canonical


def meaning_of(algo: str, is_labelled: bool) -> dict[str, Any]:
    """The settings that it stands for, on labelled data or in an environment."""
    if algo not in (own := FOR_LABELS if is_labelled else FOR_POLICIES | WITH_MEMORY):
        if is_labelled:
            raise InputError(
                f"{algo} trains a policy. On labelled data, choose from {', '.join(own)}"
            )
        like = [name for name in own if method_of(name) == algo] or ["maml-trpo"]
        raise InputError(
            f"{algo} is for labelled data. For a policy, choose as in {' or '.join(like)}"
        )
    return own[algo]


def method_of(algo: str) -> str:
    """`anil` for `anil-ppo`."""
    return algo.partition("-")[0]


def is_baseline(algo: str) -> bool:
    return method_of(algo) in ("multitask", "oracle", "untrained", "pretrained", SEQUENCE)
