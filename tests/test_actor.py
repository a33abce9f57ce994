"""The NumPy forward pass of rollouts, against the PyTorch one of the losses."""

import numpy as np
import pytest
import torch

from maml_analysis.learning.actor import actor
from maml_analysis.learning.inner import adapt
from tests.builders import problem


@pytest.mark.parametrize(
    "settings",
    [
        {"activation": "relu"},
        {"env": "tabular-mdp", "hidden_sizes": ()},
        {"algo": "cavia-trpo", "input_offset": (0.3,), "input_scale": (2.0, 5.0)},
    ],
)
def test_each_task_acts_with_its_own_adapted_parameters(settings):
    policy, params, experience = problem(double=False, **settings)
    batch = experience.batches[0]
    adapted = adapt(policy, policy.for_tasks(params, len(batch.weights)), batch)
    with torch.no_grad():
        expected = policy.activations(adapted, batch.observations)["head"]
    found = actor(policy, adapted)(batch.observations.numpy())
    np.testing.assert_allclose(found, expected, atol=1e-5)
