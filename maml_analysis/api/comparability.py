"""Whether runs' tables can stand side by side, judged from the settings that made them."""

from collections.abc import Iterator, Sequence
from typing import Any

from maml_analysis.config.family import FamilySettings
from maml_analysis.store.run import RunFolder
from maml_analysis.store.tables import PROVENANCE, Record

_DECIDE_THE_TASKS = (
    *("seed", "n_tasks", "goals_per_class", "classes", "tasks", "task_range", "env"),
    *("benchmark_seed", "vary", "test_vary", "env_kwargs", "code", "their tasks"),
)
_DECIDE_THE_SCALE = (
    *(
        "max_path_length",
        "control_step",
        "action_scale",
        "alive_bonus",
        "conventions",
        "vary",
        "env_kwargs",
    ),
)
_DECIDE_THE_STEPS = ("adapt_steps", "adapt_batch_size", "halve_rate", "full_rate_steps")


def effective_settings(run: RunFolder, record: Record) -> dict[str, Any]:
    """An analysis's settings, with the family's own where it left them alone."""
    family = run.config.model_dump(mode="json", include=set(FamilySettings.model_fields))
    return family | {k: v for k, v in record.items() if v is not None or k not in family}


def disagreement(records: Sequence[tuple[str, Record]]) -> str | None:
    """A setting that differs between seeds of one method, or gives two methods other tasks."""
    first_of_label: dict[str, Record] = {}
    for label, record in records:
        peer = first_of_label.setdefault(label, record)
        # A later release may store more tables for the same settings.
        for key in [key for key in record if key not in (*PROVENANCE, "tables")]:
            other = records[0][1] if key in _DECIDE_THE_TASKS else peer
            if record[key] != other.get(key):
                return key
    return None


def cautions(what: str, records: Sequence[Record]) -> Iterator[str]:
    """Differences that allow a comparison, but that its reader must know of."""

    def differing(keys: Sequence[str], among: Sequence[Record] = records) -> list[str]:
        return [key for key in keys if len({repr(each.get(key)) for each in among}) > 1]

    if keys := differing(_DECIDE_THE_SCALE):
        yield f"the returns of {what} are not on one scale: they differ in {', '.join(keys)}"
    # How a method would adapt does not matter if it takes no step, as an oracle need not.
    adapting = [each for each in records if each.get("adapt_steps") != 0]
    if keys := differing(_DECIDE_THE_STEPS, adapting) + differing(["actions"]):
        yield f"the protocols in {what} differ in {', '.join(keys)}"
    if len(records) > 1 and any(each.get("normalize") for each in records):
        yield f"the normalized returns of {what} are not on one scale: each run has its own divisor"
