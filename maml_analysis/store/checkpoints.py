"""A training state as one safetensors file."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch

from maml_analysis.errors import InputError
from maml_analysis.learning.loop import State
from maml_analysis.learning.parameters import Params
from maml_analysis.store.files import write_atomically

_OPTIMIZER, _CRITIC = "optimizer.", "critic."


class DamagedCheckpointError(InputError):
    pass


def checkpoint_path(run: Path, iteration: int) -> Path:
    return run / "checkpoints" / f"iter_{iteration:06d}.safetensors"


def saved_iterations(run: Path) -> list[int]:
    names = (re.fullmatch(r"iter_(\d+)\.safetensors", p.name) for p in run.glob("checkpoints/*"))
    return sorted(int(match[1]) for match in names if match)


def save_checkpoint(run: Path, state: State) -> None:
    tensors = state.params | {_OPTIMIZER + name: value for name, value in state.optimizer.items()}
    tensors |= {_CRITIC + name: value for name, value in state.critic.items()}
    record = {
        "iteration": state.iteration,
        "env_steps": state.env_steps,
        "parameters": list(state.params),
    }
    save_tensors(checkpoint_path(run, state.iteration), tensors, record)


def load_checkpoint(path: Path) -> State:
    tensors, record = load_tensors(path)
    with _as_damage(path):
        params = {name: tensors.pop(name) for name in record["parameters"]}
        optimizer, critic = (
            {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}
            for prefix in (_OPTIMIZER, _CRITIC)
        )
        return State(record["iteration"], record["env_steps"], params, optimizer, critic)


def save_tensors(path: Path, tensors: Params, record: Mapping[str, Any]) -> None:
    """With a record in JSON, and a checksum."""
    tensors = {name: value.contiguous().clone() for name, value in tensors.items()}
    # One metadata entry, because several would be written in an arbitrary order.
    metadata = {"maml_analysis": json.dumps({**record, "sha256": parameters_digest(tensors)})}
    write_atomically(path, safetensors.torch.save(tensors, metadata))


def load_tensors(path: Path) -> tuple[Params, dict[str, Any]]:
    with _as_damage(path), safetensors.safe_open(path, "pt") as file:
        record = json.loads((file.metadata() or {})["maml_analysis"])
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if record["sha256"] != parameters_digest(tensors):
            raise ValueError("its checksum does not match")
    return tensors, record


@contextmanager
def _as_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise DamagedCheckpointError(f"the checkpoint {path} is damaged: {error}") from None


def parameters_digest(tensors: Params) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(name.encode() + tensors[name].numpy().tobytes())
    return digest.hexdigest()
