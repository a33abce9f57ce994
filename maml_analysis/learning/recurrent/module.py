"""A policy with memory and fixed parameters, for a loop of the user's own."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from torch import Tensor, nn

from maml_analysis.errors import InputError
from maml_analysis.learning.parameters import Params, as_one_task
from maml_analysis.learning.policy import Policy
from maml_analysis.learning.recurrent.lanes import HIDDEN
from maml_analysis.learning.recurrent.network import RecurrentNetwork


class MemoryModule(nn.Module):
    """It plays one environment, and owns its state. After each `act`, it must `hear` the outcome.

    Its children are named as the layers, and hold their weights. They are not called, so in place
    of hooks it has `activations`.
    """

    def __init__(
        self, policy: Policy, params: Params, flatten: Callable[[Any], Any], seed: int = 0
    ) -> None:
        """`params` are one task's, with its state and without the task axis."""
        super().__init__()
        assert isinstance(policy.network, RecurrentNetwork)
        self._policy, self._network, self._params = policy, policy.network, params
        self._flatten, self._rng = flatten, np.random.default_rng(seed)
        self._modules = policy.network.module(params)._modules
        self.register_load_state_dict_post_hook(lambda module, _: module.reset())
        self.reset()

    def reset(self) -> None:
        """Go back to the state that it came with: for a new task, and not between episodes."""
        self._params = self._params | self.state_dict()
        self._lanes = self._network.lanes(as_one_task(self._params))
        self._action: np.ndarray | None = None
        self.activations: dict[str, Tensor] = {}
        """Each layer's output at the last `act`."""

    @property
    def state(self) -> Tensor:
        """The memory's units; in an LSTM, followed by its cells."""
        return self._lanes.state[HIDDEN][0]

    def forward(self, *arguments: Any) -> NoReturn:
        raise InputError("a policy with memory is played by act and hear. See its activations")

    def act(self, observation: Any, sample: bool = False) -> np.ndarray:
        """The most likely action, or a sampled one."""
        if self._action is not None:
            raise InputError("a policy with memory must hear(reward, done) after each action")
        flat, policy = np.asarray(self._flatten(observation), dtype=float), self._policy
        if flat.size != self._network.inputs.size:
            raise InputError(f"a policy with memory takes one observation, not {flat.shape}")
        found = self._lanes.see(flat.reshape(1, -1))
        self.activations = {layer: found[layer][0] for layer in self._network.layers}
        head, scale = found["head"].numpy(), policy.noise_scale(as_one_task(self._params))[0]
        noise = sample * scale * policy.distribution.noise(self._rng, head.shape)
        self._action = action = policy.distribution.sample(head, noise)
        return np.asarray(policy.action_map(action) if policy.action_map else action, action.dtype)[
            0
        ]

    def hear(self, reward: float, done: bool) -> None:
        """What the last action earned, and whether the episode is over."""
        if self._action is None:
            raise InputError("a policy with memory must act before it can hear the outcome")
        if (
            not np.isfinite(rewards := np.array(reward, dtype=float).ravel()).all()
            or len(rewards) != 1
        ):
            raise InputError(f"a reward is one finite number, not {reward}")
        self._lanes.hear(self._action, rewards, np.ones(1, bool))
        self._action = None
        if done:
            self._lanes.end_episode()
