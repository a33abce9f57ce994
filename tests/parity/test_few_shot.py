"""The meta-gradient on labelled data against learn2learn's, in float64 and with BatchNorm."""

import pytest
import torch
from torch.nn.functional import cross_entropy

from tests.labelled.data import Normalised, pictures
from tests.labelled.test_learning import objective_of
from tests.parity.peers import learn2learn


@pytest.mark.parametrize("network", ["conv4", Normalised])
@pytest.mark.parametrize(("steps", "first_order"), [(1, False), (3, False), (2, True)])
def test_the_meta_gradient_is_learn2learns(network, steps, first_order, tmp_path):
    settings = {"env": "few-shot", "data": pictures(tmp_path / "p.npz", side=28), "inner_lr": 0.1}
    settings |= {"network": network, "adapt_steps": steps, "first_order": first_order}
    objective, params = objective_of(settings)
    own = objective.method.policy.network
    maml = learn2learn.algorithms.MAML(own.module(params).train(), 0.1, first_order=first_order)
    for task in objective.tasks:
        learner, batches = maml.clone(), objective.family.batches(task, 1)
        (x, y), (query, labels) = ((torch.tensor(k.x).double(), torch.tensor(k.y)) for k in batches)
        for _ in range(steps):
            learner.adapt(cross_entropy(learner(x), y))
        (cross_entropy(learner(query), labels) / len(objective.tasks)).backward()
    zeros = {name: 0 * value for name, value in params.items()}
    ours = own.module(objective.moved(zeros, objective.gradient(params)[1]))
    for one, other in zip(ours.parameters(), maml.parameters(), strict=True):
        assert (one - other.grad).norm() <= 1e-6 * other.grad.norm() + 1e-12
