"""A learned baseline for the outer step. It sees the task, which the policy does not."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from maml_analysis.learning.adam import adam, clipped
from maml_analysis.learning.advantages import (
    Advantages,
    bootstrapped,
    carries_no_signal,
    discounted_sum,
    generalized_advantages,
    standardized,
)
from maml_analysis.learning.networks.derivatives import BackwardPass
from maml_analysis.learning.networks.inputs import Inputs
from maml_analysis.learning.networks.perceptron import Perceptron
from maml_analysis.learning.parameters import Params, flatten, select, unflatten
from maml_analysis.learning.part import Part
from maml_analysis.learning.trajectories import Trajectories

CriticState = dict[str, Tensor]
"""Its layers, `adam.*`, `input.*`, and `returns.*` for each class. It starts empty."""

_HIDDEN_SIZES = (128, 128)
_MINIBATCH, _MAX_GRAD_NORM = 500, 1.0
_MOMENTUM = 0.8
"""Of each class's mean and spread of returns, from one iteration to the next."""


@dataclass(frozen=True)
class Critic(Part):
    """V(state, task, class, inner steps taken), with one output for each class.

    Each output is in its class's own running units, so that a class with small rewards is fitted
    as well as any other (PopArt: Hessel et al. 2019).
    """

    classes: int = 1
    critic_lr: float = 1e-3
    critic_epochs: int = 4

    def advantages(
        self,
        steps: Sequence[Trajectories],
        estimator: Advantages,
        state: CriticState,
        rng: np.random.Generator,
    ) -> tuple[list[Tensor], Callable[[], tuple[CriticState, dict[str, float]]]]:
        """Advantages [T, N] of the episodes after 0, 1, ... inner steps, and the work of learning
        from them, which gives the new state and its metrics."""
        state = state or self._first_state(steps[0], rng)
        state = _with_new_classes(state, steps[0], estimator.gamma)
        advantages, samples = [], []
        for taken, episodes in enumerate(steps):
            x = self._inputs(episodes, taken, state)
            values = self.values(x, episodes.classes, state)
            raw, values = _generalized(episodes, values, estimator)
            scaled = _by_class(raw, episodes, estimator)
            advantages.append(torch.from_numpy(scaled).float().flatten(1))
            mask = episodes.mask
            classes = np.broadcast_to(episodes.classes[:, None, None], mask.shape)
            samples.append((x[:, :, :-1][mask], classes[mask], (raw + values)[mask]))
        x, classes, targets = map(np.concatenate, zip(*samples, strict=True))
        return advantages, partial(self._fitted, state, x, classes, targets, rng)

    def values(self, x: np.ndarray, classes: np.ndarray, state: CriticState) -> np.ndarray:
        """Inputs [T, episode, time, :] and classes [T] -> [T, episode, time], in reward units."""
        mean, std = state["returns.mean"].numpy(), state["returns.std"].numpy()
        outputs = (self._outputs(state, torch.from_numpy(own).flatten(0, 1)) for own in x)
        values = [
            own[:, k].numpy() * std[k] + mean[k] for own, k in zip(outputs, classes, strict=True)
        ]
        return np.reshape(values, x.shape[:-1])

    def _network(self, size: int) -> Perceptron:
        return Perceptron(Inputs((size,)), self.classes, _HIDDEN_SIZES)

    def _outputs(self, params: Params, x: Tensor) -> Tensor:
        network = self._network(x.shape[1])
        return network.forward({name: params[name][None] for name in network.shapes}, x[None])[0]

    def _first_state(self, episodes: Trajectories, rng: np.random.Generator) -> CriticState:
        """Inputs keep the scale of the first episodes, but states are never enlarged."""
        states, tasks = episodes.states[:, :, :-1][episodes.mask], episodes.tasks
        std = np.where(np.ptp(tasks, axis=0) > 0, tasks.std(0), np.abs(tasks[0]) + 1)
        offset = np.concatenate([states.mean(0), tasks.mean(0)])
        scale = 1 / np.concatenate([states.std(0).clip(min=1), std])
        params = self._network(len(offset) + self.classes + 1).initial_params(rng)
        return params | {
            "head.weight": torch.zeros_like(params["head.weight"]),
            "input.offset": torch.from_numpy(offset),
            "input.scale": torch.from_numpy(scale),
            "returns.mean": torch.zeros(self.classes, dtype=torch.float64),
            "returns.std": torch.zeros(self.classes, dtype=torch.float64),
        }

    def _inputs(self, episodes: Trajectories, taken: int, state: CriticState) -> np.ndarray:
        states, size = episodes.states, len(state["input.offset"])
        own = [episodes.tasks, np.eye(self.classes)[episodes.classes], [[taken]] * len(states)]
        constant = np.hstack(own).astype(np.float32)[:, None, None]
        constant = np.broadcast_to(constant, (*states.shape[:-1], constant.shape[-1]))
        x = np.concatenate([states, constant], axis=-1)
        x[..., :size] -= state["input.offset"].numpy()
        x[..., :size] *= state["input.scale"].numpy()
        return x.clip(-10, 10, out=x)

    def _fitted(
        self,
        state: CriticState,
        x: np.ndarray,
        classes: np.ndarray,
        targets: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[CriticState, dict[str, float]]:
        """Adam on the squared error in each class's units, and that error over the first epoch."""
        state, network = _rescaled(state, classes, targets), self._network(x.shape[1])
        mean, std = state["returns.mean"].numpy(), state["returns.std"].numpy()
        wanted = ((targets - mean[classes]) / std[classes]).astype(np.float32)
        params = {name: state[name][None] for name in network.shapes}
        moments = {k.removeprefix("adam."): v for k, v in select(state, ["adam"]).items()}
        count, flat = max(len(x) // _MINIBATCH, 1), flatten(params.values())
        losses: list[float] = []
        # Views of `flat`, which then moves in place.
        params, is_own = unflatten(flat, params), np.eye(self.classes, dtype=np.float32)[classes]
        for _ in range(self.critic_epochs):
            for chosen in np.array_split(rng.permutation(len(x)), count):
                own_x, own, own_wanted = (
                    torch.from_numpy(a[None, chosen]) for a in (x, is_own, wanted[:, None])
                )
                forward = network.forward_pass(params, own_x)
                errors = (forward.head - own_wanted) * own
                gradients = BackwardPass(forward, errors * (2 / len(chosen)), params).gradients
                gradient = clipped(flatten(gradients[name] for name in params), _MAX_GRAD_NORM)
                moments, step = adam(moments, gradient, self.critic_lr)
                flat += step
                if len(losses) < count:
                    losses.append(errors.square().sum().item() / len(chosen))
        state = (
            state
            | {name: value[0].clone() for name, value in params.items()}
            | {f"adam.{k}": v for k, v in moments.items()}
        )
        return state, {"critic_loss": float(np.mean(losses))}

    def describe(self) -> str:
        return "a linear baseline in inner steps, a critic that sees the task in the outer step,"


def _generalized(
    episodes: Trajectories, values: np.ndarray, estimator: Advantages
) -> tuple[np.ndarray, np.ndarray]:
    """Advantages and values [T, episode, time], from values that include the final state's."""
    final = np.where(episodes.truncated, values[..., -1], 0.0)
    rewards = bootstrapped(episodes.rewards, episodes.mask, final, estimator.gamma)
    values = np.where(episodes.mask, values[..., :-1], 0.0)
    return generalized_advantages(rewards, values, estimator.gamma, estimator.gae_lambda), values


def _by_class(raw: np.ndarray, episodes: Trajectories, estimator: Advantages) -> np.ndarray:
    """Standardised within each class, so that none outweighs the others by its rewards' size."""
    result, weights = raw.copy(), estimator.weights(episodes.mask)
    for own in (episodes.classes == k for k in np.unique(episodes.classes)):
        if carries_no_signal(episodes.rewards[own], episodes.mask[own]):
            result[own] = 0.0
        elif estimator.standardize_advantages:
            result[own] = standardized(
                raw[own] / estimator.unit_of(episodes.rewards[own]), weights[own]
            )
    return result


def _with_new_classes(state: CriticState, episodes: Trajectories, gamma: float) -> CriticState:
    """A class that is met for the first time takes the units of its plain discounted returns."""
    mean, std = state["returns.mean"].clone(), state["returns.std"].clone()
    for k in np.unique(episodes.classes):
        if std[k] == 0:
            own = episodes.classes == k
            returns = discounted_sum(episodes.rewards[own], gamma)[episodes.mask[own]]
            mean[k], std[k] = returns.mean(), _std(returns.var(), returns.mean())
    return state | {"returns.mean": mean, "returns.std": std}


def _rescaled(state: CriticState, classes: np.ndarray, targets: np.ndarray) -> CriticState:
    """Move each class's units towards those of `targets`, and the head so that no value changes."""
    names = "returns.mean", "returns.std", "head.weight", "head.bias"
    mean, std, weight, bias = (state[name].numpy().copy() for name in names)
    for k in np.unique(classes):
        own = targets[classes == k]
        new_mean = _MOMENTUM * mean[k] + (1 - _MOMENTUM) * own.mean()
        variance = _MOMENTUM * std[k] ** 2 + (1 - _MOMENTUM) * np.mean((own - new_mean) ** 2)
        new_std = _std(variance, new_mean)
        weight[k] *= std[k] / new_std
        bias[k] = (bias[k] * std[k] + mean[k] - new_mean) / new_std
        mean[k], std[k] = new_mean, new_std
    return state | dict(zip(names, map(torch.from_numpy, (mean, std, weight, bias)), strict=True))


def _std(variance: float, mean: float) -> float:
    """Never zero, and with a floor that follows the rewards' units."""
    return float(max(np.sqrt(variance), 1e-3 * abs(mean), 1e-12))
