"""A linear head on a body's features: adapting it alone, and setting it with no gradient."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from maml_analysis.errors import InputError
from maml_analysis.learning.batch import Batch
from maml_analysis.learning.inner import InnerStep, VpgInnerStep
from maml_analysis.learning.method import Method
from maml_analysis.learning.networks.inputs import Inputs
from maml_analysis.learning.networks.network import Network
from maml_analysis.learning.networks.perceptron import Perceptron
from maml_analysis.learning.parameters import Params
from maml_analysis.learning.policy import Policy


def check_linear_head(network: Network, what: str) -> None:
    if not network.has_linear_head:
        raise InputError(f"{what} needs a network whose last child is an nn.Linear with a bias")


def head_alone(method: Method) -> Policy | None:
    """The head as a network of the features, if nothing else adapts."""
    network = method.policy.network
    is_alone = method.groups == ("head",) and isinstance(method.inner, VpgInnerStep)
    is_alone = is_alone and not network.inputs.context_size
    if not (is_alone and network.has_linear_head):
        return None
    head = Perceptron(Inputs(network.shapes["head.weight"][1:]), network.outputs, ())
    return Policy(head, method.policy.distribution)


@dataclass(frozen=True)
class NearestMeanStep(InnerStep):
    """A query gets the class whose mean features are nearest by cosine (Raghu et al. 2020)."""

    differentiable = False

    def step(
        self, policy: Policy, params: Params, batch: Batch, names: Sequence[str], scale: float
    ) -> Params:
        network = policy.network
        features = torch.nn.functional.normalize(
            network.features(params, batch.observations), dim=-1
        )
        classes = torch.nn.functional.one_hot(batch.actions, network.outputs).to(features)
        weight, bias = (f"{network.head}.{kind}" for kind in ("weight", "bias"))
        means = torch.nn.functional.normalize(classes.mT @ features, dim=-1)
        return {name: params[name] for name in names} | {weight: means, bias: 0 * params[bias]}

    def describe(self) -> str:
        return "the nearest class mean of the body's features, by cosine"
