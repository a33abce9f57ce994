"""Method names, each short for a few settings of the one training loop."""

from typing import Any

from maml_analysis.errors import unknown_name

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

ALGORITHMS: dict[str, dict[str, Any]] = {
    **{
        f"{what}-{how}": adapts | steps
        for what, adapts in _WHAT_ADAPTS.items()
        for how, steps in _STEPS.items()
    },
    "promp": {"inner": "vpg", "outer": "ppo", "curvature": True, "kl_penalty": 5e-4},
    "untrained": {"inner": "vpg", "outer": "trpo"},
}
SEQUENCE = "sequence"
"""In place of a method, in the folder of a policy that learned tasks one after another."""


def algo_name(name: object) -> str:
    """The canonical spelling of `MAML_TRPO` and the like."""
    canonical = str(name).strip().lower().replace("_", "-")
    if canonical not in ALGORITHMS:
        raise unknown_name("algo", name, ALGORITHMS)
    return canonical


def method_of(algo: str) -> str:
    """`anil` for `anil-ppo`."""
    return algo.partition("-")[0]


def is_baseline(algo: str) -> bool:
    return method_of(algo) in ("multitask", "oracle", "untrained", SEQUENCE)
