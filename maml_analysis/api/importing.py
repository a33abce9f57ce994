"""Turning another tool's checkpoint into a run folder."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from maml_analysis.api.keywords import with_settings
from maml_analysis.api.request import inspect_and_resolve
from maml_analysis.api.runs import Run, load_run
from maml_analysis.assembly import code_of, make_method
from maml_analysis.config.commands import ImportSettings
from maml_analysis.errors import RunWarning
from maml_analysis.learning.loop import State
from maml_analysis.store.checkpoints import parameters_digest
from maml_analysis.store.files import locked
from maml_analysis.store.importers import read_foreign
from maml_analysis.store.record import RunRecord, facts_of
from maml_analysis.store.writer import RunWriter, check_unused
from maml_analysis.workers.isolation import isolated

_PLAIN: dict[str, Any] = {"network": "mlp", "inputs": "plain", "baseline": "linear"}
_PLAIN |= dict.fromkeys(("map_actions", "search_inner_lr", "learn_tensor_rates"), False)
_PLAIN |= dict.fromkeys(("adapt_path_length", "inner_epochs", "pretrain_iterations"), 0)
"""Other tools' policies know nothing of what our presets add."""


@with_settings(ImportSettings)
def import_run(source: str | os.PathLike[str], out: str | os.PathLike[str], **settings: Any) -> Run:
    """Turn a pytorch-maml-rl or exploring_meta folder, or a learn2learn state dict, into a run.

    A warning lists what had to be assumed.
    """
    run, assumed = write_imported(source, settings | {"out": out})
    if assumed:
        warnings.warn(f"assumed: {'; '.join(assumed)}", RunWarning, stacklevel=2)
    return run


@isolated()
def write_imported(
    source: str | os.PathLike[str], given: Mapping[str, Any]
) -> tuple[Run, list[str]]:
    """The run, and everything that had to be assumed."""
    settings, path = ImportSettings.parse(given), Path(source).expanduser()
    check_unused(settings.out)
    found = read_foreign(path, {k: v for k, v in settings if k != "out" and v is not None})
    length = {"num_iterations": max(found.checkpoints)}
    resolved, family = inspect_and_resolve(_PLAIN | found.settings | length)
    config, method = resolved.config, make_method(resolved.config, family)
    for params in found.checkpoints.values():
        method.policy.check_params(params, path, family.name)
    writer, origin = RunWriter(settings.out), {"tool": found.tool, "assumed": found.assumed}
    weights = parameters_digest(found.checkpoints[min(found.checkpoints)])
    code = code_of(config, method, family)
    with locked(settings.out):
        writer.create(
            RunRecord(config, code=code, start=weights, imported=origin, **facts_of(family)),
            method.policy.network.constants,
        )
        for iteration, params in found.checkpoints.items():
            writer.save(State(iteration, 0, params, {}))
    return load_run(settings.out, **config.named_code()), found.assumed
