"""One MAML-TRPO iteration on navigation, as learn2learn and cherry-rl are meant to be used."""

import copy
from typing import Any

import gym
import numpy as np
import torch
from torch.distributions import Normal, kl_divergence
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from maml_analysis.config.training import TrainConfig
from maml_analysis.learning.parameters import Params
from tests.parity.peers import GaussianPolicy, cherry, learn2learn

trpo = cherry.algorithms.trpo


class Navigation(gym.Env):
    observation_space = action_space = gym.spaces.Box(-np.inf, np.inf, (2,))

    def __init__(self, goal: np.ndarray) -> None:
        self.goal = goal

    def reset(self) -> np.ndarray:
        self.position, self.time = np.zeros(2, dtype=np.float32), 0
        return self.position

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, dict]:
        self.position, self.time = self.position + 0.1 * action.clip(-1, 1), self.time + 1
        offset = np.abs(self.position - self.goal)
        done = bool(offset.max() < 0.01 or self.time == 100)
        return self.position, -float(np.hypot(*offset)), done, {}


def _sample(policy: Any, runner: Any, config: TrainConfig) -> tuple[torch.Tensor, ...]:
    with torch.no_grad():
        replay = runner.run(lambda s: policy(s).sample(), episodes=config.adapt_batch_size)
    states, rewards, dones = replay.state(), replay.reward(), replay.done()
    baseline = cherry.models.robotics.LinearValue(2)
    baseline.fit(states, cherry.discount(config.gamma, rewards, dones))
    values = baseline(states).detach()
    advantages = cherry.generalized_advantage(
        config.gamma, config.gae_lambda, rewards, dones, values, torch.zeros(1)
    )
    return states, replay.action(), cherry.normalize(advantages)


def _log_probs(pi: Normal, actions: torch.Tensor) -> torch.Tensor:
    return pi.log_prob(actions).sum(1, keepdim=True)


def _adapted(maml: Any, states: torch.Tensor, actions: torch.Tensor, gains: torch.Tensor) -> Any:
    learner = maml.clone()
    learner.adapt(cherry.algorithms.a2c.policy_loss(_log_probs(learner(states), actions), gains))
    return learner


def _loss_and_kl(maml: Any, tasks: list[Any]) -> torch.Tensor:
    values = []
    for support, (states, actions, advantages), old in tasks:
        new = _adapted(maml, *support)(states)
        loss = trpo.policy_loss(_log_probs(new, actions), _log_probs(old, actions), advantages)
        values.append(torch.stack([loss, kl_divergence(old, new).sum(1).mean()]))
    return torch.stack(values).mean(0)


def iteration(config: TrainConfig, params: Params) -> None:
    maml, tasks = learn2learn.algorithms.MAML(GaussianPolicy(params), config.inner_lr), []
    for goal in np.random.default_rng(0).uniform(-0.5, 0.5, (config.meta_batch_size, 2)):
        runner = cherry.envs.Runner(cherry.envs.Torch(Navigation(goal)))
        support = _sample(maml, runner, config)
        learner = _adapted(maml, *support)
        query = _sample(learner, runner, config)
        with torch.no_grad():
            tasks.append((support, query, learner(query[0])))
    before, kl = _loss_and_kl(maml, tasks)
    gradient = parameters_to_vector(
        torch.autograd.grad(before, maml.parameters(), retain_graph=True)
    )
    fisher = trpo.hessian_vector_product(kl, maml.parameters())
    step = trpo.conjugate_gradient(fisher, gradient)
    step *= torch.sqrt(2 * config.max_kl / (step @ fisher(step)))
    for tries in range(config.ls_max_steps):
        tried = copy.deepcopy(maml)
        moved = parameters_to_vector(maml.parameters()) - config.ls_backtrack_ratio**tries * step
        vector_to_parameters(moved.detach(), tried.parameters())
        loss, kl = _loss_and_kl(tried, tasks)
        if loss < before and kl <= config.max_kl:
            break
