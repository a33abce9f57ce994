"""The classic rules for bandits, as agents of a family's trials. Arrays are [task, trial, arm]."""

import numpy as np


class Rule:
    """It pulls at random. Others choose by their `index` of each arm."""

    def __init__(self, shape: tuple[int, int, int], rng: np.random.Generator) -> None:
        self.pulls, self.paid, self.rng = np.zeros(shape), np.zeros(shape), rng

    def index(self) -> np.ndarray:
        return self.rng.random(self.pulls.shape)

    def act(self, observations: np.ndarray) -> np.ndarray:
        arms = self.index().argmax(axis=-1)
        self._pulled = (*np.indices(arms.shape), arms)
        return np.asarray(arms)

    def hear(self, rewards: np.ndarray, running: np.ndarray) -> None:
        self.pulls[self._pulled] += 1
        self.paid[self._pulled] += rewards

    def end_episode(self) -> None:
        pass


class Ucb1(Rule):
    """mean + c sqrt(2 log t / pulls) (Auer et al. 2002).

    As in Duan et al. 2016, each arm starts with one success and one failure, and c is tuned.
    """

    def __init__(self, shape: tuple[int, int, int], rng: np.random.Generator, c: float) -> None:
        super().__init__(shape, rng)
        self.c = c

    def index(self) -> np.ndarray:
        pulls, time = self.pulls + 2, self.pulls[0, 0].sum() + 1
        return np.asarray((self.paid + 1) / pulls + self.c * np.sqrt(2 * np.log(time) / pulls))


class Thompson(Rule):
    """A draw from each arm's posterior (Thompson 1933), under the uniform prior."""

    def index(self) -> np.ndarray:
        return self.rng.beta(1 + self.paid, 1 + self.pulls - self.paid)


class GaussianThompson(Rule):
    """For rewards of variance 1, under a normal prior with the uniform one's mean and variance."""

    def index(self) -> np.ndarray:
        precision = 12 + self.pulls
        return self.rng.normal((6 + self.paid) / precision, precision**-0.5)
