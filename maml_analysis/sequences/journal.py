"""What long work leaves on disk: a run folder for each pass, and all that a resume needs."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from maml_analysis.assembly import code_of, own_descriptions
from maml_analysis.config.methods import SEQUENCE
from maml_analysis.envs.abilities import UsersOwn
from maml_analysis.envs.family import Family
from maml_analysis.envs.registry import settings_of
from maml_analysis.errors import RunWarning
from maml_analysis.instruments.analysed_run import Row
from maml_analysis.instruments.layers import ProbeStates
from maml_analysis.learning.critic import CriticState
from maml_analysis.learning.loop import State
from maml_analysis.learning.parameters import CONTEXT, Params
from maml_analysis.sequences.settings import REVISION
from maml_analysis.sequences.setup import Setup, ppo_values
from maml_analysis.store import migrate
from maml_analysis.store.checkpoints import (
    DamagedCheckpointError,
    load_tensors,
    parameters_digest,
    save_tensors,
)
from maml_analysis.store.files import locked
from maml_analysis.store.keys import checkpoint_key, digest, run_key
from maml_analysis.store.record import RunRecord, facts_of
from maml_analysis.store.writer import RunWriter

FOLDER = "continual_runs"
_RESUME = "resume.safetensors"


@dataclass
class PassState:
    """All that the rest of a pass depends on. Stage k is after the k-th task, from 1."""

    params: list[Params] = field(default_factory=list)
    """At each stage so far, with the head of the task just learned."""
    states: list[ProbeStates] = field(default_factory=list)
    """The fresh task's for stage 0, then those of the task just learned."""
    critic: CriticState = field(default_factory=dict)
    memory: Params = field(default_factory=dict)
    """The remedy's."""
    rows: dict[str, list[Row]] = field(default_factory=dict)
    """By table."""


def kept_at(setup: Setup, pattern: str, name: str, *more: Any) -> Path:
    """Where the work of this learner, from its start and on `more`, is kept.

    `pattern` has places for a `name` to read it by, and for the digest by which it is found again.
    """
    folder, run = setup.analysed.folder / FOLDER, setup.analysed.run
    facts = [*_facts(setup), parameters_digest(setup.start), *more]
    own = digest(run_key(run.record), REVISION, facts)[:10]
    digests = [own, *migrate.sequence_digests(folder, run.config, facts)]
    found = (path for each in digests for path in folder.glob(pattern.format("*", each)))
    return next(found, folder / pattern.format(name, own))


def progress_file(setup: Setup, *more: Any) -> Path:
    """Its name leaves out the parameters, so that a study knows it before the run is trained."""
    return setup.analysed.folder / FOLDER / f".progress-{digest(_facts(setup), *more)}"


def _facts(setup: Setup) -> list[Any]:
    analysed, settings = setup.analysed, setup.settings
    code = code_of(analysed.config, analysed.method, analysed.family)
    return [
        *({key: hashes[0] for key, hashes in code.items()}, _family_settings(analysed.family)),
        *(analysed.family.name, ppo_values(analysed), setup.steps_of(setup.learner)),
        *(settings.seed, settings.eval_episodes, settings.actions),
    ]


def _family_settings(family: Family) -> dict[str, Any]:
    """Its conventions come with the run's key, where they are those of a user's environment."""
    own = settings_of(family)
    return {k: v for k, v in own.items() if k != "conventions" or not isinstance(family, UsersOwn)}


class Journal:
    """Short work keeps nothing."""

    @contextmanager
    def opened(self) -> Iterator[PassState]:
        yield PassState()

    def note_progress(self, share: float) -> None:
        pass

    def save(self, state: PassState) -> None:
        pass


@dataclass(frozen=True)
class RunJournal(Journal):
    """Checkpoint k of its run folder is stage k."""

    folder: Path
    progress: Path
    setup: Setup
    task_names: Sequence[str]

    @contextmanager
    def opened(self) -> Iterator[PassState]:
        with locked(self.folder):
            if not (self.folder / "config.json").exists():
                self._create()
            yield self._load()

    def _create(self) -> None:
        analysed = self.setup.analysed
        family = analysed.family
        settings: dict[str, Any] = {
            "env": family.name,
            "algo": SEQUENCE,
            "outer": "ppo",
            "init_from": None,
            "num_iterations": len(self.task_names),
            "meta_batch_size": 1,
            "save_every": 1,
            "pretrain_iterations": 0,
            "pretrain_settings": {},
        }
        unset = dict.fromkeys(analysed.config.family_settings())
        config = analysed.config.parse(
            dict(analysed.config) | unset | settings_of(family) | settings
        )
        code = code_of(config, analysed.method, family)
        words = own_descriptions(config, analysed.method)
        words["outer"] = f"PPO on one task after another ({', '.join(self.task_names)})"
        start = checkpoint_key(analysed.run.record, analysed.checkpoint)
        record = RunRecord(config, code=code, start=start, descriptions=words, **facts_of(family))
        RunWriter(self.folder).create(record, analysed.policy.network.constants)

    def _load(self) -> PassState:
        try:
            tensors, record = load_tensors(self.folder / _RESUME)
        except FileNotFoundError:
            return PassState()
        except DamagedCheckpointError as error:
            warnings.warn(f"{error}. The sequence starts again", RunWarning, stacklevel=1)
            return PassState()
        critic, memory, *stages = (
            {name: tensors[f"{number}.{name}"] for name in names}
            for number, names in enumerate(record["parts"])
        )
        states = [ProbeStates(each["distinct"], each["which"].numpy()) for each in stages[1::2]]
        return PassState(stages[::2], states, critic, memory, record["rows"])

    def note_progress(self, share: float) -> None:
        self.progress.write_text(str(share))

    def save(self, state: PassState) -> None:
        """The file that a resume reads goes last, so it is never ahead of the others."""
        writer, metrics = RunWriter(self.folder), state.rows.get("training", [])
        writer.metrics.append(*metrics)
        params = {name: value for name, value in state.params[-1].items() if name != CONTEXT}
        writer.save(State(len(metrics), metrics[-1]["env_steps"] if metrics else 0, params, {}))
        parts = [state.critic, state.memory]
        for params, (distinct, which, _) in zip(state.params, state.states, strict=True):
            parts += [params, {"distinct": distinct, "which": torch.from_numpy(which)}]
        tensors = {
            f"{n}.{name}": value for n, part in enumerate(parts) for name, value in part.items()
        }
        record = {"parts": [list(part) for part in parts], "rows": state.rows}
        save_tensors(self.folder / _RESUME, tensors, record)


def share_done(weights: Mapping[Path, float]) -> float:
    """From the progress files of several pieces of work, each with its size."""
    done = 0.0
    for path, weight in weights.items():
        with suppress(OSError, ValueError):  # Not begun, or being written.
            done += weight * float(path.read_text())
    return done / sum(weights.values())
