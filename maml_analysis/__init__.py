"""What changes inside a meta-learned policy when it adapts, and what it forgets.

The names in `__all__`, and `maml_analysis.testing`, are the public interface; every other
sub-module is private. Names load on first use, so importing the package does not import PyTorch.
"""

from importlib import import_module
from typing import Any

from maml_analysis.analyses.catalogue import ANALYSES

_MODULES = {
    "api.adapting": "adapt_to",
    "api.analyses": " ".join([*ANALYSES, "analyse"]),
    "api.importing": "import_run",
    "api.rendering": "render",
    "api.runs": "Run load_run",
    "api.training": "train",
    "envs.tasks": "Task",
    "envs.registry": "make_family",
    "errors": "InputError",
    "models.attributing": "attribute_modules",
    "models.comparing": "compare_modules",
    "learning.baselines": "Baseline",
    "learning.inner": "InnerStep",
    "learning.outer_step": "OuterStep",
    "learning.remedies.remedy": "Remedy",
    "measures.catalogue": "compare",
    "measures.continual": "continual_metrics",
    "scores": "Score",
    "statistics.estimation": "estimate",
    "figures.module_figure": "heat_map",
    "study.results": "Study load_study",
    "study.stages": "run_study",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = import_module(f"{__name__}.{_HOMES[name]}")
    return home.function_for(name) if name in ANALYSES else getattr(home, name)


def __dir__() -> list[str]:
    return __all__
