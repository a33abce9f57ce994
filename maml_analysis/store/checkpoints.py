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
import torch

from maml_analysis.errors import InputError
from maml_analysis.learning.loop import State
from maml_analysis.learning.parameters import Params
from maml_analysis.store.files import write_atomically

CONSTANTS = "constants.safetensors"
"""In a run's folder: its network's buffers and frozen parameters, if it has any."""
_OPTIMIZER, _CRITIC = "optimizer.", "critic."


class DamagedCheckpointError(InputError):
    pass


def checkpoint_path(run: Path, iteration: int) -> Path:
    return run / "checkpoints" / f"iter_{iteration:06d}.safetensors"


def saved_iterations(run: Path) -> list[int]:
    return sorted(n for n in map(iteration_in, run.glob("checkpoints/*")) if n is not None)


def iteration_in(path: Path) -> int | None:
    return int(match[1]) if (match := re.fullmatch(r"iter_(\d+)\.safetensors", path.name)) else None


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
        if (named := iteration_in(path)) not in (None, record["iteration"]):
            raise ValueError(f"its record says iteration {record['iteration']}, not {named}")
        params = {name: tensors.pop(name) for name in record["parameters"]}
        optimizer, critic = (
            {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}
            for prefix in (_OPTIMIZER, _CRITIC)
        )
        return State(record["iteration"], record["env_steps"], params, optimizer, critic)


def save_tensors(path: Path, tensors: Params, record: Mapping[str, Any]) -> None:
    """With a record in JSON, and a checksum of each."""
    tensors = {name: value.contiguous().clone() for name, value in tensors.items()}
    record = {**record, "sha256": parameters_digest(tensors)}
    # One metadata entry, because several would be written in an arbitrary order.
    metadata = {"maml_analysis": json.dumps(record | {"record_sha256": _record_digest(record)})}
    write_atomically(path, safetensors.torch.save(tensors, metadata))


def load_tensors(path: Path) -> tuple[Params, dict[str, Any]]:
    with _as_damage(path), safetensors.safe_open(path, "pt") as file:
        record = json.loads((file.metadata() or {})["maml_analysis"])
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if record["sha256"] != parameters_digest(tensors):
            raise ValueError("its checksum does not match")
        if record.pop("record_sha256", None) not in (None, _record_digest(record)):
            raise ValueError("its record has been changed")
    return tensors, record


def _record_digest(record: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()


@contextmanager
def _as_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise DamagedCheckpointError(f"the checkpoint {path} is damaged: {error}") from None


def parameters_digest(tensors: Params) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        content = tensors[name].reshape(-1).contiguous().view(torch.uint8)
        digest.update(name.encode() + content.numpy().tobytes())
    return digest.hexdigest()
