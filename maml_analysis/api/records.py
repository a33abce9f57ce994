"""Where an analysis's tables go, and the record that is stored beside them."""

import os
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from maml_analysis.api.drawing import figure_paths
from maml_analysis.config.analyses import NAMING_CODE
from maml_analysis.errors import InputError
from maml_analysis.instruments.analysed_run import AnalysedRun
from maml_analysis.store.checkpoints import parameters_digest
from maml_analysis.store.csv_tables import DamagedTableError
from maml_analysis.store.files import check_writable
from maml_analysis.store.replacing import check_replaceable
from maml_analysis.store.run import run_id, state_of
from maml_analysis.store.tables import Destination, StoredTable
from maml_analysis.store.versions import package_versions
from maml_analysis.user_code.reference import Reference, name_of


def destination_of(analysis: str, analysed: AnalysedRun[Any]) -> Destination:
    """The test split at the last checkpoint gets the plain name.

    That name stays with a result whose checkpoint is gone, since it cannot be made again.
    """
    settings, saved = analysed.settings, analysed.checkpoints

    def place(with_iteration: bool) -> Destination:
        parts = [
            None if analysed.split == "test" else analysed.split,
            f"iter{analysed.checkpoint}" if with_iteration else None,
            settings.tag,
        ]
        suffix = "".join(f"_{part}" for part in parts if part)
        return Destination(analysed.folder, suffix)

    plain = place(with_iteration=False)
    gone = [old for old in plain.stored(analysis) if old.record["checkpoint"] not in saved]
    is_taken = bool(gone) and _is_of_this_run(gone[0], analysed) is not False
    return place(with_iteration=True) if is_taken or analysed.checkpoint != saved[-1] else plain


def check_destination(
    analysis: str, tables: Collection[str], analysed: AnalysedRun[Any], place: Destination
) -> str | None:
    """Refuse what must not be replaced. Gives the reason, if old tables must be set aside."""
    check_writable(place.folder)
    place.check_free(analysis, tables)
    old = place.stored(analysis)
    if not _is_in_the_run(place, analysed):
        drawn = figure_paths(place, (table.name for table in old))
        check_replaceable(figure_paths(place, tables), drawn)
    is_ours = _is_of_this_run(old[0], analysed) if old else True
    if is_ours is False:
        other = os.path.normpath(place.folder / old[0].record["run"])
        advice = "Choose another --out, or add a --tag"
        raise InputError(f"{old[0].path} is the result of another run, {other}. {advice}")
    for table in old:
        with suppress(DamagedTableError):  # It is set aside in any case.
            if gone := set(table.read()["checkpoint"]) - set(analysed.checkpoints):
                return f"covers iteration {min(gone)}, whose checkpoint is gone"
    return None if is_ours else "does not say which run it is from"


def _is_in_the_run(place: Destination, analysed: AnalysedRun[Any]) -> bool:
    return place.folder.resolve() == (analysed.run.path / "analysis").resolve()


def _is_of_this_run(table: StoredTable, analysed: AnalysedRun[Any]) -> bool | None:
    """None if the record is too old to say."""
    record, run = table.record, analysed.run
    if "run_id" not in record:
        return _is_in_the_run(table.place, analysed) or None
    if record["run_id"] != run_id(run.config):
        return False
    # Imported runs can differ in nothing but their parameters.
    if _is_in_the_run(table.place, analysed) or record["checkpoint"] not in run.checkpoints:
        return True
    return bool(
        record["parameters"] == parameters_digest(state_of(run, record["checkpoint"]).params)
    )


def settings_record(analysed: AnalysedRun[Any]) -> dict[str, Any]:
    """The settings that decide an analysis's tables, as resolved."""
    record = analysed.settings.model_dump(
        mode="json", exclude={"workers", "out", *NAMING_CODE}, fallback=name_of
    )
    if record.get("step_scales"):
        del record["step_scale"]  # The sweep chooses it, and the table holds it.
    return dict(record) | {
        "checkpoint": analysed.checkpoint,
        "split": analysed.split,
        "env": analysed.family.name,
        "code": analysed.family.code_digest,
        "max_path_length": analysed.family.max_path_length,
        "adapt_steps": analysed.steps,
        "adapt_batch_size": analysed.adapt_episodes,
        "full_rate_steps": analysed.full_rate_steps,
        "standardized_by": analysed.config.loss_average,
    }


def provenance(analysed: AnalysedRun[Any], place: Destination) -> dict[str, Any]:
    """The run is named from the record's own folder, so both can be moved together."""
    return {
        "run": os.path.relpath(analysed.run.path.resolve(), place.folder.resolve()),
        "run_id": run_id(analysed.run.config),
        "parameters": parameters_digest(analysed.params),
        "parts": _parts(analysed) or None,
        "versions": package_versions(),
    }


def _parts(analysed: AnalysedRun[Any]) -> dict[str, str]:
    """The hash of the user's code that the analysis runs, besides the environment."""
    parts = [analysed.config.network, analysed.config.inner, analysed.config.baseline]
    named = [*parts, *getattr(analysed.settings, "measures", ())]
    named.append(getattr(analysed.settings, "remedy", None))
    return {str(name): name.code.digest for name in named if isinstance(name, Reference)}
