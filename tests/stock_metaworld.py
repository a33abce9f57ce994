"""Episodes of the `metaworld` package's own environments, and ours held to them."""

import pickle

import metaworld
import numpy as np
from metaworld.policies import ENV_POLICY_MAP

import maml_analysis as ma

HORIZON = 170


def stock_env(task, visible=False):
    kind = metaworld.env_dict.ALL_V3_ENVIRONMENTS[task.name]
    data = {"env_cls": kind, "rand_vec": np.array(task.params), "partially_observable": not visible}
    env = kind()
    env.set_task(metaworld.Task(task.name, pickle.dumps(data)))
    return env


def expert_action(name, observation, goal):
    return ENV_POLICY_MAP[name]().get_action(np.r_[observation[:36], goal])


def stock_episode(env, name, skill, noise, rng, horizon=HORIZON):
    observation, steps = env.reset()[0], []
    for _ in range(horizon):
        action = skill * expert_action(name, observation, env._target_pos).clip(-1, 1)
        action = action + rng.normal(0, noise, 4)
        after, reward, _, _, info = env.step(action)
        steps.append((observation, action, reward, bool(info["success"])))
        observation = after
    return [np.array(column) for column in zip(*steps, strict=True)]


def assert_replays(family, task, reference):
    observations, actions, rewards, successes = map(np.stack, zip(*reference, strict=True))
    script = iter(actions.swapaxes(0, 1))
    at_once = []

    def watch(simulation):
        """The reward as a policy with memory gets it, before the next step."""
        at_once.append(simulation.rewards_at(len(at_once) - 1)[0] if at_once else None)

    ours = family.rollout([task], lambda obs: next(script)[None], len(reference), watch=watch)
    np.testing.assert_allclose(np.stack(at_once[1:], 1), rewards[:, :-1], rtol=0, atol=1e-6)
    np.testing.assert_allclose(ours.observations[0, ..., :39], observations, rtol=0, atol=1e-6)
    # The hand's position is read without arithmetic, so it shows the physics to the last bit.
    np.testing.assert_array_equal(ours.observations[0, ..., :3], observations[..., :3])
    np.testing.assert_allclose(ours.rewards[0], rewards, rtol=0, atol=1e-6)
    np.testing.assert_array_equal(ours.successes[0], successes)
    return ours


def assert_matches_stock(name, noises, horizon=HORIZON, **settings):
    """Under the expert, the expert with each of `noises`, and random actions."""
    family = ma.make_family(f"ml1-{name}", max_path_length=horizon, **settings)
    rng = np.random.default_rng(0)
    # The stock experts miss some goals, and success is a branch to be checked.
    for task in family.sample_tasks(4, seed=len(settings)):
        env = stock_env(task, family.reveal_task)
        reference = [stock_episode(env, name, 1, 0, rng, horizon)]
        if reference[0][-1].any():
            break
    ways = [*((1, noise) for noise in noises), (0, 1)]
    reference += [stock_episode(env, name, *way, rng, horizon) for way in ways]
    assert assert_replays(family, task, reference).successes[0, 0].any()
