"""Turning another tool's checkpoint into a run folder."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from maml_analysis.api.keywords import with_settings
from maml_analysis.api.request import complete
from maml_analysis.api.runs import Run, load_run
from maml_analysis.assembly import code_of, make_method
from maml_analysis.config.base import given_only
from maml_analysis.config.commands import ImportSettings
from maml_analysis.errors import RunWarning
from maml_analysis.learning.loop import State
from maml_analysis.store.importers import read_foreign
from maml_analysis.store.writer import RunWriter, check_unused, locked
from maml_analysis.workers.isolation import isolated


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
    settings, path = ImportSettings.parse(given_only(given)), Path(source).expanduser()
    check_unused(settings.out)
    found = read_foreign(path, given_only({k: v for k, v in settings if k != "out"}))
    # Other tools' policies read raw observations, and know nothing of what later presets add.
    plain = {"input_offset": (), "input_scale": (), "num_iterations": max(found.checkpoints)}
    config, family = complete(found.settings | plain, edition=1)
    method = make_method(config, family)
    for params in found.checkpoints.values():
        method.policy.check_params(params, path, family.name)
    writer, origin = RunWriter(settings.out), {"tool": found.tool, "assumed": found.assumed}
    with locked(settings.out):
        writer.create(config, code_of(config, method, family), imported=origin)
        for iteration, params in found.checkpoints.items():
            writer.save(State(iteration, 0, params, {}))
    return load_run(settings.out, **config.named_code()), found.assumed
