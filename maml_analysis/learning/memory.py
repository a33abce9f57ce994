"""Refusing, before any work, a batch that cannot fit in memory."""

import psutil

from maml_analysis.envs.family import Family
from maml_analysis.errors import InputError
from maml_analysis.learning.policy import Policy


def check_fits(
    policy: Policy, family: Family, episodes: int, tasks: int = 1, steps: int = 1
) -> None:
    """Compare a low estimate of the bytes that `steps` inner steps need with the machine's."""
    samples = episodes * family.max_path_length * (steps + 1)
    weights = sum(fan_in * fan_out for fan_in, fan_out in policy.layer_shapes.values())
    stored = tasks * (samples * (policy.observation_size + 3 * policy.action_size + 3) + weights)
    one_graph = 4 * (samples * sum(policy.config.hidden_sizes) + weights)
    # Batches exist twice while they are joined.
    needed, total = 4 * (2 * stored + one_graph), psutil.virtual_memory().total
    if needed > total:
        batch = f"{tasks} tasks x {episodes} episodes x {family.max_path_length} steps"
        sizes = f"{needed / 2**30:,.0f} GB of memory, and this machine has {total / 2**30:.0f} GB"
        advice = "Lower meta_batch_size, adapt_batch_size, max_path_length or hidden_sizes"
        raise InputError(f"a batch of {batch} needs about {sizes}. {advice}")
