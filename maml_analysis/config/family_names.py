"""What a family's name says. This is the one place that reads it."""

import re
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from maml_analysis.errors import unknown_name
from maml_analysis.user_code.reference import Reference, as_named

LOCOMOTION = ("cheetah-dir", "cheetah-vel", "ant-dir", "ant-vel", "ant-goal")
LABELLED = ("sinusoid", "omniglot", "few-shot")
EXAMPLES = (
    *("navigation", "bandit-k5-n10", "gaussian-bandit-k5-n10", "tabular-mdp", *LOCOMOTION),
    *("ml1-reach-v3", "ml10", "ml45"),
)
"""One name of each built-in kind of environment."""
VALIDATION_CLASSES = (
    *("button-press", "stick-push", "reach-wall", "box-close", "button-press-topdown-wall"),
    *("peg-unplug-side", "plate-slide-side", "handle-pull", "door-lock", "bin-picking"),
    *("assembly", "handle-press", "push-back", "disassemble", "dial-turn", "coffee-button"),
    *("window-close", "handle-pull-side", "coffee-push", "hand-insert"),
)
"""ML10's: drawn once, at random, from the 35 Meta-World classes that it does not have."""


class FamilyName(NamedTuple):
    name: str
    """In its usual spelling. A user's own is kept as typed."""
    kind: str
    preset: str | None = None
    arguments: Mapping[str, Any] = MappingProxyType({})
    """Those of the family's class."""
    settings: Mapping[str, Any] = MappingProxyType({})
    """Training settings that the name stands for."""
    variety: str | None = None
    """Among the families that share a preset, those with sections of their own in it."""


def family_name(given: Any) -> FamilyName:
    """`given` comes from the user, so code that it names is trusted."""
    typed = as_named(given)
    if isinstance(typed, Reference):
        return FamilyName(typed, "user")
    name = typed.lower().replace("_", "-")
    if bandit := re.fullmatch(r"(gaussian-)?bandit-k([1-9]\d*)-n([1-9]\d*)", name):
        pulls = int(bandit[3])
        arguments = {"arms": int(bandit[2]), "gaussian": bool(bandit[1]), "pulls": pulls}
        return FamilyName(name, "bandit", "bandit", arguments, {"adapt_batch_size": pulls})
    if name in ("ml10", "ml45") or name.startswith("ml1-"):
        variety = name.partition("-")[0]
        name = f"{name}-v3" if variety == "ml1" and not name.endswith("-v3") else name
        return FamilyName(name, "metaworld", "metaworld", variety=variety)
    if name in LABELLED:
        return FamilyName(name, "labelled", "few-shot-images" if name == "omniglot" else name)
    if name in EXAMPLES:
        return FamilyName(name, "locomotion" if name in LOCOMOTION else name, name)
    if re.fullmatch(r".+-v\d+", name):
        return FamilyName(typed, "user")  # A Gymnasium id.
    return FamilyName(_newest_version(name), "user")


def _newest_version(name: str) -> str:
    """Of a Gymnasium id without one."""
    from gymnasium import registry

    ids = {key.lower().replace("_", "-"): spec for key, spec in registry.items()}
    specs = [spec for key, spec in ids.items() if name in (key, key.rpartition("-v")[0])]
    if not specs:
        raise unknown_name("family", name, (*EXAMPLES, *LABELLED))
    return str(max(specs, key=lambda spec: spec.version or 0).id)
