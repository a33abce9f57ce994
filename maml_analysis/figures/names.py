"""Methods, layers and measures as people write them. Tables keep the names that are typed."""

import re
from collections.abc import Iterable, Mapping

from maml_analysis.config.methods import ALGORITHMS

_METHODS = {
    "metasgd": "Meta-SGD with ",
    "multitask": "Multi-task ",
    "oracle": "Oracle ",
    "promp": "ProMP",
    "untrained": "Untrained",
}
_REMEDIES = {"l2": "L2", "ewc": "EWC", "mas": "MAS", "packnet": "PackNet", "redo": "ReDo"}
_REMEDIES |= {"rehearsal": "rehearsal", "shrink-perturb": "shrink and perturb"}
_WITH_A_REMEDY = re.compile(rf"(.*?) (?:\+ )?({'|'.join(_REMEDIES)})")
_WORDS = {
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
    "kl": "KL of the actions",
    "success": "success rate",
}


def algo_in(label: str) -> str | None:
    """The method that a label begins with."""
    return next((algo for algo in ALGORITHMS if re.match(rf"{algo}($|[-, ])", label)), None)


def remedy_in(label: str) -> str | None:
    """The built-in remedy that a label ends in."""
    return found[2] if (found := _WITH_A_REMEDY.fullmatch(label)) else None


def written(name: object, own: Mapping[str, str] | None = None) -> str:
    """`own` are a user's names, which come first. Any name that is not ours stays as it is."""
    name, own = str(name), own or {}
    if own and name not in own and written(name) in own:
        return own[written(name)]
    if name in own or name in _WORDS:
        return own.get(name) or _WORDS[name]
    if not (algo := algo_in(name)):
        return re.sub(r"^(hidden|conv)(\d+)$", r"\1 \2", name).removesuffix("-v3")
    method, _, step = algo.partition("-")
    first = own.get(algo) or _METHODS.get(method, f"{method.upper()}-") + step.upper()
    rest = re.sub(r"^-", ", ", name.removeprefix(algo))
    remedy = _WITH_A_REMEDY.fullmatch(rest)
    return first + (f"{remedy[1]} + {_REMEDIES[remedy[2]]}" if remedy else rest)


def in_words(names: Iterable[str]) -> str:
    """`a, b and c`."""
    *first, last = names
    return f"{', '.join(first)} and {last}" if first else last
