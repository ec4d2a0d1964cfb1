from contextlib import closing
from pathlib import Path

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from toys import Constant, Noise, double_rewards

import brittle
from brittle import InputError
from brittle.envs.batch import TwinEnv
from brittle.envs.guarded import GuardedEnv
from brittle.envs.source import open_env
from brittle.envs.survey import survey
from brittle.envs.twins import TWINS

TOYS = Path(__file__).parent / "toys.py"


@pytest.mark.parametrize("name", TWINS)
@pytest.mark.parametrize(("xp", "tolerance"), [(np, 1e-6), (jnp, 2e-3)])
def test_a_twin_follows_gymnasium_step_for_step(name, xp, tolerance):
    env, rng, twin, rows = gym.make(name), np.random.default_rng(0), TWINS[name], []
    observation = env.reset(seed=0)[0]
    for _ in range(3000):
        pumping = name != "CartPole-v1" and rng.random() < 0.8  # reaches the walls, the speed limits and the goal
        if env.action_space.shape:
            action = np.float32([3 * np.sign(observation[-1]) if pumping else rng.uniform(-2, 2)])
        else:
            action = 2 * int(observation[-1] > 0) if pumping else int(rng.integers(env.action_space.n))
        state = np.array(env.unwrapped.state, float)
        observation, reward, terminated, truncated, _ = env.step(action)
        rows.append((state, action, observation, reward, terminated))
        if terminated or truncated:
            observation = env.reset()[0]
            assert np.all(twin.start_low <= np.array(env.unwrapped.state))
            assert np.all(np.array(env.unwrapped.state) <= twin.start_high)
    states, actions, observations, rewards, terminals = map(np.array, zip(*rows, strict=True))
    after, twin_rewards, twin_terminals = twin.step(xp, xp.asarray(states), xp.asarray(actions))
    assert terminals.sum() > 5 or np.abs(observations[:, -1]).max() == 8  # Pendulum has only its speed limit
    np.testing.assert_allclose(twin.observe(xp, after), observations, atol=tolerance)
    np.testing.assert_allclose(twin_rewards, rewards, atol=tolerance)
    np.testing.assert_array_equal(twin_terminals, terminals)


def test_a_twins_time_limit_truncates_and_keeps_the_true_successor():
    env = TwinEnv(TWINS["MountainCar-v0"], 1)
    draws = env.draw(jax.random.key(0), (1, 201))[0]
    _, steps = jax.lax.scan(
        lambda state, draw: env.step(state, jnp.zeros(1, int), draw), env.reset(jax.random.key(1))[0], draws
    )
    assert np.flatnonzero(steps.truncated).tolist() == [199]
    assert not steps.terminated.any()
    assert np.flatnonzero((steps.obs != steps.next_obs).any(-1)).tolist() == [199]


@pytest.mark.parametrize(
    "options",
    [
        {"env_kwargs": {"sutton_barto_reward": True}},
        {"wrappers": [double_rewards]},
        {"frame_stack": 2},
        {"max_steps": 50},
    ],
)
def test_only_the_stock_environment_has_a_twin(options):
    assert open_env("CartPole-v1").twin is TWINS["CartPole-v1"]
    assert open_env("CartPole-v1", **options).twin is None


@pytest.mark.parametrize("env", ["toys:ToyNoise-v0", "toys:Noise", f"{TOYS}:Noise", Noise])
def test_ways_to_name_an_environment(env):
    result = brittle.evaluate(
        lambda obs: 1, env, env_kwargs={"start": -1, "length": 5}, wrappers=["toys:double_rewards"], episodes=2
    )
    assert result.returns == [10, 10]


def test_a_frame_stack_starts_from_zeros_with_the_newest_last():
    with closing(GuardedEnv(open_env("CartPole-v1", frame_stack=3))) as env:
        first, second = env.reset(0), env.step(0)[0]
        np.testing.assert_array_equal(first, np.append(np.zeros(8), gym.make("CartPole-v1").reset(seed=0)[0]))
        np.testing.assert_array_equal(second[:8], first[4:])
        np.testing.assert_array_equal(env.reset(0), first)


def test_an_endless_environment_meets_the_cap():
    result = brittle.evaluate(lambda obs: 0, lambda: Constant("never"), episodes=2)
    assert (result.returns, result.capped) == ([10_000, 10_000], 2)
    assert brittle.evaluate(lambda obs: 0, lambda: Constant("truncated", 7), episodes=2, max_steps=7).capped == 0


@pytest.mark.parametrize(("how", "message"), [("nan", "NaN"), ("raise", "the gearbox jammed")])
def test_a_failure_is_reported_with_its_seed_and_step(how, message):
    with pytest.raises(InputError, match=f"step 5000 of seed 42.*{message}"):
        brittle.evaluate(lambda obs: 0, lambda: Constant(how, 5000), episodes=1, episode_seed=42)
    with pytest.raises(InputError, match=f"step 4100 of seed.*{message}"):  # from inside compiled training
        brittle.train("dqn", lambda: Constant(how, 4100), steps=5000, max_steps=4200, progress=False)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("LunarLander-v2", "retired.*LunarLander-v3"),
        ("CartPol-v1", "Unknown.*CartPole"),
        ("nowhere:Env-v0", "Cannot import"),
    ],
)
def test_bad_environments_are_refused(env, message):
    with pytest.raises(InputError, match=message):
        open_env(env)


def test_a_factory_must_build_a_new_environment():
    only = Noise()
    with pytest.raises(InputError, match="same environment"):
        open_env(lambda: only)


def test_a_generator_shared_between_environments_is_noticed():
    shared = np.random.default_rng(0)
    noisy = open_env(lambda: gym.wrappers.TransformReward(Noise(), lambda reward: shared.random()))
    assert survey(open_env(Noise)).fingerprint and not survey(noisy).fingerprint
