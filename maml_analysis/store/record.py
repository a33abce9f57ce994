"""What a run is: its settings, and whatever else decided its numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self

from maml_analysis.config.methods import SEQUENCE
from maml_analysis.config.training import TrainConfig
from maml_analysis.envs.abilities import Trial, UsersOwn
from maml_analysis.envs.family import Family
from maml_analysis.learning.loop import REVISION
from maml_analysis.scores import BY_RETURN, Scores

FORMAT_VERSION = 2


@dataclass(frozen=True)
class RunRecord:
    """The content of config.json. docs/run-format.md describes it."""

    config: TrainConfig
    measured: frozenset[str] = frozenset()
    """The settings that were `auto`, and found when the run started."""
    code: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each setting that names a user's code, the hash of each version that trained the run."""
    start: str | None = None
    """The key of the checkpoint that it started from, or the hash of imported weights."""
    revisions: Sequence[int] = field(default_factory=lambda: [REVISION])
    versions: Mapping[str, str] = field(default_factory=dict)
    imported: Mapping[str, Any] | None = None
    descriptions: Mapping[str, str] = field(default_factory=dict)
    """The words of a user's parts, for the report."""
    scores: Scores = BY_RETURN
    """As its family declares them."""
    trial: Trial | None = None
    """Of a user's environment."""

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        config = TrainConfig.parse({k: v for k, v in values.items() if k not in NOT_SETTINGS})
        facts = {key: values[key] for key in _FACTS if key in values}
        facts["measured"] = frozenset(values.get("measured", ()))
        facts["scores"] = Scores.parse(values["scores"]) if "scores" in values else BY_RETURN
        if trial := values.get("trial"):
            facts["trial"] = Trial(
                **trial | {key: tuple(trial[key]) for key in ("doubts", "whole", "marks")}
            )
        return cls(config, **facts)

    def as_json(self) -> dict[str, Any]:
        settings = self.config.model_dump(mode="json")
        kind = SEQUENCE if self.config.algo == SEQUENCE else "training"
        first = {"format_version": FORMAT_VERSION, "kind": kind, "env": None, "algo": None}
        facts = {key: getattr(self, key) for key in _FACTS}
        facts["measured"] = {key: settings[key] for key in sorted(self.measured)}
        facts["scores"] = self.scores.as_json()
        facts["trial"] = self.trial and self.trial._asdict()
        return first | settings | {key: value for key, value in facts.items() if value}


def facts_of(family: Family) -> dict[str, Any]:
    """What a run's record keeps of it, besides its settings."""
    return {
        "scores": family.scores,
        "trial": family.trial if isinstance(family, UsersOwn) else None,
    }


_FACTS = [each.name for each in fields(RunRecord)][1:]
NOT_SETTINGS = ("format_version", "kind", *_FACTS)
