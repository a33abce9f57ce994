"""The state of a policy with memory, as it plays episodes or reads recorded ones.

Recorded `steps` are rows of an observation, its action, its reward and its time in the episode.
Episodes follow each other with no padding, so a time of 0 begins one.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from maml_analysis.learning.networks.inputs import Inputs
from maml_analysis.learning.parameters import STATE, Params
from maml_analysis.learning.recurrent.feedback import MOMENTS, Feedback, Moments

HIDDEN, TOLD = f"{STATE}.hidden", f"{STATE}.feedback"
CLOCKS = 2
"""Whether an episode has just ended, and the share of this one that is over. The episode's number
is no input, so whatever differs between two episodes on the same steps comes from the state."""


class Recurrent(Protocol):
    @property
    def inputs(self) -> Inputs: ...
    @property
    def feedback(self) -> Feedback: ...
    @property
    def encode(self) -> Callable[[np.ndarray], np.ndarray]: ...
    @property
    def horizon(self) -> int: ...
    def step(self, weights: Params, x: Tensor, hidden: Tensor) -> dict[str, Tensor]: ...


class Lanes:
    """Several states [B, :] under one set of weights. It alone holds them, and nothing resets them.

    Each time step is a `see` and then a `hear`, for the lanes whose episode is still `running`.
    """

    def __init__(self, network: Recurrent, weights: Params, state: Params) -> None:
        self._network, self._weights = network, weights
        self._moments = Moments(*weights[MOMENTS].tolist())
        self._hidden, self._told = (state[name].numpy(force=True).copy() for name in (HIDDEN, TOLD))
        self._rewards = np.zeros(len(self._hidden))
        self.time = 0
        self.running: slice | np.ndarray = slice(None)

    @property
    def state(self) -> Params:
        return {HIDDEN: torch.tensor(self._hidden), TOLD: torch.tensor(self._told)}

    @torch.no_grad()
    def see(self, observations: np.ndarray) -> dict[str, Tensor]:
        """The running lanes' `input`, each layer's output, and the value."""
        network, own = self._network, self.running
        self._seen = network.encode(observations)
        size = self._seen.shape[1]
        x = np.empty((len(observations), size + self._told.shape[1] + CLOCKS), np.float32)
        x[:, :size], x[:, size:-CLOCKS] = self._seen, self._told[own]
        x[:, -CLOCKS:] = self.time == 0, min(self.time, network.horizon - 1) / network.horizon
        inputs = torch.from_numpy(x)
        found = network.step(self._weights, inputs, torch.from_numpy(self._hidden[own]))
        self._hidden[own] = found.pop(HIDDEN).numpy()
        return found | {"input": inputs}

    def hear(self, actions: np.ndarray, rewards: np.ndarray, go_on: np.ndarray) -> np.ndarray:
        """What the running lanes did and earned, and which go on. Gives the rewards' changes."""
        own = self.running
        changes = rewards - self._rewards[own] if self.time else np.zeros(len(rewards))
        self._told[own] = self._network.feedback(
            self._moments, self._seen, actions, rewards, changes
        )
        self._rewards[own], self.time = rewards, self.time + 1
        if not go_on.all():
            self.running = np.arange(len(self._hidden))[own][go_on]
        return changes

    def end_episode(self) -> None:
        self.time, self.running = 0, slice(None)

    def read(self, steps: np.ndarray, mask: np.ndarray) -> list[dict[str, Tensor]]:
        """Live through one episode of each lane [B, time, :]. Gives each time step's outputs."""
        size, outputs = self._network.inputs.size, []
        goes_on = np.pad(mask, [(0, 0), (0, 1)])[:, 1:]
        for time in range(mask.sum(axis=1).max()):
            rows, go_on = steps[self.running, time], goes_on[self.running, time]
            outputs.append(self.see(rows[:, :size]))
            self.hear(rows[:, size:-2], rows[:, -2], go_on)
        self.end_episode()
        return outputs


def steps_of(observations: np.ndarray, actions: np.ndarray, rewards: np.ndarray) -> np.ndarray:
    """[..., time, :], from episodes [..., time, ...] with actions in the policy's own units."""
    times = np.broadcast_to(np.arange(rewards.shape[-1]), rewards.shape)
    parts = (observations, actions, rewards, times)
    return np.concatenate([part.reshape(*rewards.shape, -1) for part in parts], -1, dtype=float)


def replayed(network: Recurrent, params: Params, steps: np.ndarray) -> dict[str, Tensor]:
    """The outputs [N, :] on `steps` [N, :], with each episode read from the state in `params`."""
    times = steps[:, -1].astype(int)
    episodes = np.cumsum(times == 0) - 1
    mask = np.zeros((episodes[-1] + 1, times.max() + 1), bool)
    padded = np.zeros((*mask.shape, steps.shape[1]))
    mask[episodes, times], padded[episodes, times] = True, steps
    state = {name: params[name].expand(len(mask), -1) for name in (HIDDEN, TOLD)}
    outputs = Lanes(network, params, state).read(padded, mask)
    order = np.lexsort((episodes, times)).argsort()
    return {name: torch.cat([each[name] for each in outputs])[order] for name in outputs[0]}
