"""Action distributions, as functions of the policy's outputs [..., K]."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor


class Distribution(Protocol):
    def log_prob(self, outputs: Tensor, actions: Tensor) -> Tensor:
        """log pi(action), summed over action dimensions: [...]."""

    def kl(self, old: Tensor, new: Tensor) -> Tensor:
        """KL(old || new): [...]."""

    def entropy(self, outputs: Tensor) -> Tensor: ...

    def fisher_product(self, outputs: Tensor, tangent: Tensor) -> Tensor:
        """The Fisher matrix with respect to the outputs, times `tangent` [..., K]."""

    def noise(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """Unit noise for `sample`, drawn ahead so that rollouts can share it."""

    def sample(self, head: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Actions from the means or logits, and scaled noise. Zero noise gives the most likely."""


@dataclass(frozen=True)
class Gaussian:
    """Independent normals. Outputs are the means, then the log standard deviations."""

    init_std: float = 1.0

    def log_prob(self, outputs: Tensor, actions: Tensor) -> Tensor:
        mean, log_std = outputs.chunk(2, dim=-1)
        z = (actions - mean) * torch.exp(-log_std)
        return -(0.5 * z * z + log_std).sum(-1) - 0.5 * math.log(2 * math.pi) * mean.shape[-1]

    def kl(self, old: Tensor, new: Tensor) -> Tensor:
        shift, log_ratio = (old - new).chunk(2, dim=-1)
        z = shift * torch.exp(-new.chunk(2, dim=-1)[1])
        return (0.5 * (z * z + torch.expm1(2 * log_ratio)) - log_ratio).sum(-1)

    def entropy(self, outputs: Tensor) -> Tensor:
        return (outputs.chunk(2, dim=-1)[1] + 0.5 * math.log(2 * math.pi * math.e)).sum(-1)

    def fisher_product(self, outputs: Tensor, tangent: Tensor) -> Tensor:
        of_mean, of_log_std = tangent.chunk(2, dim=-1)
        precision = torch.exp(-2 * outputs.chunk(2, dim=-1)[1])
        return torch.cat([of_mean * precision, 2 * of_log_std], dim=-1)

    def noise(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.standard_normal(shape, dtype=np.float32)

    def sample(self, head: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return head + noise


def correlated(noise: np.ndarray, correlation: float) -> np.ndarray:
    """Unit normal noise [time, ...] as an AR(1) process: still unit normal at each step, and with
    this correlation from one step to the next."""
    lasting = noise.copy()
    lasting[1:] *= math.sqrt(1 - correlation**2)
    for time in range(1, len(noise)):
        lasting[time] += correlation * lasting[time - 1]
    return lasting


def pull_on_spread(correlation: float) -> float:
    """How much more strongly a loss draws such noise's spread down: the sum over all lags of the
    squared noise's autocorrelation. An entropy bonus must grow by as much to hold it."""
    return (1 + correlation**2) / (1 - correlation**2)


class SquaredError:
    """A normal of variance 1/2 around the outputs, so that -log p is the squared error."""

    def log_prob(self, outputs: Tensor, actions: Tensor) -> Tensor:
        """Without its constant."""
        return -(outputs - actions).square().sum(-1)

    def kl(self, old: Tensor, new: Tensor) -> Tensor:
        return (old - new).square().sum(-1)

    def entropy(self, outputs: Tensor) -> Tensor:
        return torch.full_like(outputs, math.log(math.pi * math.e) / 2).sum(-1)

    def fisher_product(self, outputs: Tensor, tangent: Tensor) -> Tensor:
        return 2 * tangent

    def noise(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return math.sqrt(0.5) * rng.standard_normal(shape, dtype=np.float32)

    def sample(self, head: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return head + noise


class Categorical:
    """One of K actions. Outputs are the logits."""

    def log_prob(self, outputs: Tensor, actions: Tensor) -> Tensor:
        return outputs.log_softmax(-1).gather(-1, actions[..., None])[..., 0]

    def kl(self, old: Tensor, new: Tensor) -> Tensor:
        return (old.softmax(-1) * (old.log_softmax(-1) - new.log_softmax(-1))).sum(-1)

    def entropy(self, outputs: Tensor) -> Tensor:
        return -(outputs.softmax(-1) * outputs.log_softmax(-1)).sum(-1)

    def fisher_product(self, outputs: Tensor, tangent: Tensor) -> Tensor:
        p = outputs.softmax(-1)
        return p * (tangent - (p * tangent).sum(-1, keepdim=True))

    def noise(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.gumbel(size=shape).astype(np.float32)

    def sample(self, head: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return np.argmax(head + noise, axis=-1)


class CategoricalBySample(Categorical):
    """The same for [..., N, K], but for rounding. A softmax of few logits is faster along N."""

    def _logs(self, outputs: Tensor) -> Tensor:
        return outputs.mT.log_softmax(-2)

    def log_prob(self, outputs: Tensor, actions: Tensor) -> Tensor:
        return self._logs(outputs).gather(-2, actions[..., None, :])[..., 0, :]

    def kl(self, old: Tensor, new: Tensor) -> Tensor:
        return (old.mT.softmax(-2) * (self._logs(old) - self._logs(new))).sum(-2)

    def entropy(self, outputs: Tensor) -> Tensor:
        return -(outputs.mT.softmax(-2) * self._logs(outputs)).sum(-2)


@dataclass(frozen=True)
class MultiCategorical:
    """Independent choices, each among its own number of options. Outputs are all their logits."""

    options: tuple[int, ...]

    def _each(self, function: Callable[..., Tensor], *outputs: Tensor) -> list[Tensor]:
        return list(map(function, *(each.split(self.options, dim=-1) for each in outputs)))

    def log_prob(self, outputs: Tensor, actions: Tensor) -> Tensor:
        each = map(_ONE.log_prob, outputs.split(self.options, dim=-1), actions.unbind(-1))
        return torch.stack(list(each)).sum(0)

    def kl(self, old: Tensor, new: Tensor) -> Tensor:
        return torch.stack(self._each(_ONE.kl, old, new)).sum(0)

    def entropy(self, outputs: Tensor) -> Tensor:
        return torch.stack(self._each(_ONE.entropy, outputs)).sum(0)

    def fisher_product(self, outputs: Tensor, tangent: Tensor) -> Tensor:
        return torch.cat(self._each(_ONE.fisher_product, outputs, tangent), dim=-1)

    def noise(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return _ONE.noise(rng, shape)

    def sample(self, head: np.ndarray, noise: np.ndarray) -> np.ndarray:
        choices = np.split(head + noise, np.cumsum(self.options[:-1], dtype=int), axis=-1)
        return np.stack([choice.argmax(axis=-1) for choice in choices], axis=-1)


_ONE = Categorical()
