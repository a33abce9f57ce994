"""The measures of a network that work on the loss of plasticity follows."""

import math

from maml_analysis.instruments.analysed_run import Row
from maml_analysis.instruments.layers import ProbeStates
from maml_analysis.learning.inner import policy_gradients
from maml_analysis.learning.learners import Learner
from maml_analysis.learning.parameters import Params, as_one_task, flatten
from maml_analysis.learning.sampling import Rollout
from maml_analysis.measures.catalogue import MEASURES

_OF_THE_LAST_HIDDEN_LAYER = ("effective_rank", "dormant_units", "stable_rank")


def plasticity_measures(
    learner: Learner, params: Params, states: ProbeStates, rollout: Rollout
) -> Row:
    """The norms are Euclidean, over the parameters that learn. The gradient is the plain policy
    gradient of the `rollout`."""
    policy, own, names = learner.method.policy, as_one_task(params), learner.names(params)
    if policy.network.has_memory:  # Its weights do not change.
        return {}
    hidden = [None, *states.layers(policy, own).values()][-2]
    gradients = policy_gradients(policy, own, rollout.batch, names)
    return {
        **{
            k: float(MEASURES[k](hidden, hidden)) if hidden else math.nan
            for k in _OF_THE_LAST_HIDDEN_LAYER
        },
        "weight_norm": flatten(params[name] for name in names).norm().item(),
        "gradient_norm": flatten(gradients.values()).norm().item(),
    }
