"""What changes inside a meta-learned policy when it adapts, and what it forgets.

The names below are the public interface; every sub-module is private. They load on first use, so
that importing the package does not import PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from maml_analysis.analyses.modules import compare_modules as compare_modules
    from maml_analysis.api.analyses import adapt_to as adapt_to
    from maml_analysis.api.analyses import adaptation as adaptation
    from maml_analysis.api.analyses import attribution as attribution
    from maml_analysis.api.analyses import between_runs as between_runs
    from maml_analysis.api.analyses import continual as continual
    from maml_analysis.api.analyses import probe as probe
    from maml_analysis.api.analyses import rep_change as rep_change
    from maml_analysis.api.analyses import through_training as through_training
    from maml_analysis.api.training import train as train
    from maml_analysis.envs.family import Task as Task
    from maml_analysis.envs.registry import make_family as make_family
    from maml_analysis.errors import InputError as InputError
    from maml_analysis.measures.catalogue import compare as compare
    from maml_analysis.measures.continual import continual_metrics as continual_metrics
    from maml_analysis.report.estimates import estimate as estimate
    from maml_analysis.store.run import Run as Run
    from maml_analysis.store.run import load_run as load_run

_MODULES = {
    "analyses.modules": "compare_modules",
    "api.analyses": "adapt_to adaptation attribution between_runs continual probe rep_change "
    "through_training",
    "api.training": "train",
    "envs.family": "Task",
    "envs.registry": "make_family",
    "errors": "InputError",
    "measures.catalogue": "compare",
    "measures.continual": "continual_metrics",
    "report.estimates": "estimate",
    "store.run": "Run load_run",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
