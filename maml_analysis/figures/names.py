"""Methods, layers and measures as people write them. Tables keep the names that are typed."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

Methods = Mapping[str, Mapping[str, Any]]
"""By its label, what a method is: its `algo`, and its `remedy` or None."""

OUTSIDE = " (outside)"
"""After the name of a method whose scores come from other code."""
_METHODS = {
    "metasgd": "Meta-SGD with ",
    "multitask": "Multi-task ",
    "oracle": "Oracle ",
    "promp": "ProMP",
    "rl2": "RL\N{SUPERSCRIPT TWO}-",
    "reptile": "Reptile",
    "pretrained": "Pretrained",
    "untrained": "Untrained",
    "sequence": "PPO in sequence",
}
_REMEDIES = {"l2": "L2", "ewc": "EWC", "mas": "MAS", "packnet": "PackNet", "redo": "ReDo"}
_REMEDIES |= {"rehearsal": "rehearsal", "shrink-perturb": "shrink and perturb"}
_REMEDIES |= {"si": "SI", "continual-backprop": "continual backprop"}
WORDS = {
    "cca": "CCA",
    "svcca": "SVCCA",
    "pwcca": "PWCCA",
    "cka_linear": "linear CKA",
    "cka_linear_debiased": "debiased linear CKA",
    "cka_minibatch": "minibatch CKA",
    "cka_rbf": "RBF CKA",
    "procrustes": "Procrustes angle",
    "angular_cka": "CKA angle",
    "angular_cca": "CCA angle",
    "rsa": "RSA",
    "knn_overlap": "neighbour overlap",
    "distance_correlation": "distance correlation",
    "relative_change": "relative change",
    "mean_shift_share": "share of mean shift",
    "effective_rank": "effective rank",
    "stable_rank": "stable rank",
    "dormant_units": "share of dormant units",
    "weight_norm": "norm of the weights",
    "gradient_norm": "norm of the gradient",
    "tasks_learned": "tasks learned",
    "kl": "KL of the actions",
    "head.bias": "head's bias",
    "other_task": "another task",
    "random_network": "random network",
}


def written(name: object, own: Mapping[str, str] | None = None) -> str:
    """A layer, class or measure. `own` names come first, and one that is not ours stays."""
    name, own = str(name), own or {}
    usual = WORDS.get(name) or re.sub(r"^(hidden|conv)(\d+)$", r"\1 \2", name).removesuffix("-v3")
    return own.get(name) or own.get(usual) or usual


def with_methods(methods: Methods, own: Mapping[str, str]) -> dict[str, str]:
    """`own` names, and one for each method."""
    return {**own} | {
        label: own.get(label) or own.get(_method(label, row, {})) or _method(label, row, own)
        for label, row in methods.items()
    }


def _method(label: str, row: Mapping[str, Any], own: Mapping[str, str]) -> str:
    """Where a label begins with its method's name, that and its remedy's are spelt as in papers."""
    if theirs := row.get("outside"):
        return own.get(theirs, theirs) + OUTSIDE
    algo, remedy = row["algo"], row["remedy"]
    if not algo or not re.match(rf"{re.escape(algo)}($|[-, ])", label):
        return label
    method, _, step = algo.partition("-")
    usual = _METHODS.get(method, f"{method.upper()}-") + step.upper()
    first = own.get(algo) or usual.removesuffix("-").removesuffix(" with ")
    rest = re.sub(r"^-", ", ", label.removeprefix(algo))
    if remedy in _REMEDIES:
        rest = re.sub(rf" (\+ )?{remedy}$", f" + {_REMEDIES[remedy]}", rest)
    return first + rest


def in_words(names: Iterable[str]) -> str:
    """`a, b and c`."""
    *first, last = names
    return f"{', '.join(first)} and {last}" if first else last
