"""Turning another tool's checkpoint into a run folder."""

from pathlib import Path

from maml_analysis.api.request import complete
from maml_analysis.config.commands import ImportSettings
from maml_analysis.learning.loop import State
from maml_analysis.learning.policy import Policy
from maml_analysis.store.importers import read_foreign
from maml_analysis.store.writer import RunWriter, check_unused, locked


def import_run(source: Path, settings: ImportSettings) -> list[str]:
    """Write the run, and return everything that had to be assumed."""
    check_unused(settings.out)
    found = read_foreign(source, settings.model_dump(exclude={"out"}, exclude_none=True))
    # Other tools' policies read raw observations, whatever the family's preset says.
    raw = {"input_offset": (), "input_scale": (), "num_iterations": max(found.checkpoints)}
    config, family = complete(found.settings | raw)
    for params in found.checkpoints.values():
        Policy.for_family(config, family).check_fit(params, source, family.name)
    writer = RunWriter(settings.out)
    with locked(settings.out):
        writer.create(config, family.code, imported={"tool": found.tool, "assumed": found.assumed})
        for iteration, params in found.checkpoints.items():
            writer.save(State(iteration, 0, params, {}))
    return found.assumed
