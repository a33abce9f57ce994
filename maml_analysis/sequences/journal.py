"""What long work leaves on disk: a run folder for each pass, and all that a resume needs."""

import hashlib
import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from maml_analysis.assembly import code_of, own_descriptions
from maml_analysis.envs.registry import settings_of
from maml_analysis.errors import RunWarning
from maml_analysis.instruments.analysed_run import Row
from maml_analysis.instruments.layers import ProbeStates
from maml_analysis.learning.critic import CriticState
from maml_analysis.learning.loop import State
from maml_analysis.learning.parameters import CONTEXT, Params
from maml_analysis.sequences.setup import Setup, ppo_values
from maml_analysis.store.checkpoints import (
    DamagedCheckpointError,
    load_tensors,
    parameters_digest,
    save_tensors,
)
from maml_analysis.store.run import run_id
from maml_analysis.store.versions import package_versions
from maml_analysis.store.writer import RunWriter, locked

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


def fingerprint(setup: Setup, *more: Any) -> str:
    """Of the learner, its start, and `more`. Work on disk is used again only under an equal one."""
    return _digest(setup, parameters_digest(setup.start), *more)


def progress_file(setup: Setup, *more: Any) -> Path:
    """Its name leaves out the parameters, so that a study knows it before the run is trained."""
    return setup.analysed.folder / FOLDER / f".progress-{_digest(setup, *more)}"


def _digest(setup: Setup, *more: Any) -> str:
    analysed, settings = setup.analysed, setup.settings
    facts = [
        *(run_id(analysed.config), package_versions()),
        *(code_of(analysed.config, analysed.method, analysed.family), settings_of(analysed.family)),
        *(analysed.family.name, ppo_values(analysed), setup.steps_of(setup.learner)),
        *(settings.seed, settings.eval_episodes, settings.actions, *more),
    ]
    return hashlib.sha256(json.dumps(facts, sort_keys=True, default=str).encode()).hexdigest()[:10]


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
        settings = {
            "env": family.name,
            "algo": "multitask-ppo",
            "outer": "ppo",
            "init_from": analysed.run.path,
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
        code, words = (
            code_of(config, analysed.method, family),
            own_descriptions(config, analysed.method),
        )
        words["outer"] = f"PPO on one task after another ({', '.join(self.task_names)})"
        RunWriter(self.folder).create(config, code, descriptions=words)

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
        for params, (distinct, which) in zip(state.params, state.states, strict=True):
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
