"""Refusing, before any work, a batch that cannot fit in memory."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from maml_analysis.envs.family import Family
from maml_analysis.errors import InputError
from maml_analysis.learning.policy import Policy


def check_memory(
    policy: Policy, family: Family, episodes: int, tasks: int, steps: int, flags: str
) -> None:
    """Compare a low estimate of the bytes that `steps` inner steps need with those allowed.

    `flags` are those that the user could lower.
    """
    samples = episodes * family.max_path_length * (steps + 1)
    network, itemsize = policy.network, min(np.dtype(family.observation_dtype).itemsize, 4)
    weights = sum(map(math.prod, network.shapes.values()))
    numbers = network.inputs.size * itemsize // 4 + 3 * network.outputs + 3
    stored = tasks * (samples * numbers + weights)
    one_graph = 4 * (samples * network.units + weights)
    # Batches exist twice while they are joined.
    needed, limit = 4 * (2 * stored + one_graph), memory_limit()
    if needed > limit:
        batch = f"{tasks} tasks x {episodes} episodes x {family.max_path_length} steps"
        sizes = f"{needed / 2**30:,.1f} GB of memory, and the limit here is {limit / 2**30:.1f} GB"
        raise InputError(f"a batch of {batch} on {family.name} needs about {sizes}. Lower {flags}")


def memory_limit(root: Path = Path("/")) -> int:
    """The bytes that this process may use: the least that the machine, a container, SLURM
    and `ulimit -v` allow."""
    limits = [psutil.virtual_memory().total, *_control_group_limits(root)]
    if (megabytes := os.environ.get("SLURM_MEM_PER_NODE", "")).isdecimal() and int(megabytes):
        limits.append(int(megabytes) * 2**20)
    if sys.platform == "linux":
        this = psutil.Process()
        if (addresses := this.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            limits.append(max(addresses - this.memory_info().vms, 0))
    return int(min(limits))


def _control_group_limits(root: Path) -> Iterator[int]:
    """Those of this process's groups and of the groups above them (cgroups(7), both versions)."""
    listing = root / "proc/self/cgroup"
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, controllers, path = line.split(":", 2)
        name, own = "memory.limit_in_bytes" if controllers else "memory.max", Path(path.lstrip("/"))
        for group in (own, *own.parents):
            with suppress(OSError, ValueError):  # No such file, or "max".
                yield int((root / "sys/fs/cgroup" / controllers / group / name).read_text())
