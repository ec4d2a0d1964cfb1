"""A function is scored as it is deployed: on one observation at a time, in the environment's own precision."""

import itertools
import random
from collections import deque
from functools import partial

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from toys import BALANCING_GAINS, Clock, Noise, balance, in_plain_gymnasium, on_the_minute

import brittle
from brittle import InputError
from brittle.agents.crop import defend
from brittle.agents.policy import scores_of
from brittle.envs.source import open_env
from brittle.envs.survey import survey
from brittle.learn.task import Task
from brittle.learn.values import evaluate_policy
from brittle.runs.context import Context


def rescaled(obs):
    return (obs / np.abs(obs).max() @ BALANCING_GAINS > 0.3).astype(int)


def centred_batches_only(obs):
    return ((obs - 0.9 * obs.mean(0, keepdims=True))[:, :] @ BALANCING_GAINS > 0).astype(int)


def alarmed(obs):
    """Only a wild reading, such as an attack shows, makes it treat a whole batch otherwise."""
    return balance(obs) * (np.abs(obs).max() < 4)


@pytest.mark.parametrize("function", [rescaled, centred_batches_only, alarmed])
def test_a_function_whose_batches_differ_is_asked_one_at_a_time(function):
    agent = brittle.load_agent(function, "CartPole-v1")
    expected = in_plain_gymnasium(lambda obs: function(obs[None])[0], gym.make("CartPole-v1"), 4)
    assert brittle.evaluate(agent, "CartPole-v1", episodes=4).returns == expected
    observations = np.float32([[0, 0, 0, 9], [0, 0, 0.1, 0], [0, 0, 0.01, 0]])
    assert agent.act(observations).tolist() == [function(row[None])[0] for row in observations]


def test_honest_batches_stay_batches():
    assert brittle.load_agent(balance, "CartPole-v1").batched


def smoothing(noise=0.0):
    recent = deque(maxlen=3)

    def act(obs):
        recent.append(float(obs @ BALANCING_GAINS))
        return int(sum(recent) > 0) ^ (noise > 0 and random.random() < noise)

    return act


def integrating():
    total = 0.0

    def act(obs):
        nonlocal total
        total += 0.002 * float(obs[2])
        return int(obs @ BALANCING_GAINS + total > 0)

    return act


def alternating():
    calls = itertools.count()
    return lambda obs: (next(calls) // 3 + int(obs[2] > 0)) % 2


@pytest.mark.parametrize("build", [smoothing, partial(smoothing, 0.05), integrating, alternating])
def test_hidden_state_is_refused(build):
    random.seed(0)
    with pytest.raises(InputError, match=r"hidden state.*--frame-stack.*--wrapper"):
        brittle.load_agent(build(), "CartPole-v1")


@pytest.mark.parametrize("share", [0.01, 0.5])
@pytest.mark.parametrize("entropy", ["own generator", "global generator", "none that can be seen"])
def test_a_random_function_is_not_taken_for_one_with_state(share, entropy):
    calls = []
    np.random.seed(0)
    own = np.random.default_rng(0)
    unseen = iter(np.random.default_rng(1).random(10**5).tolist())
    draws = {"own generator": lambda: own.random(), "global generator": np.random.rand}
    draw = draws.get(entropy, unseen.__next__)

    def act(obs):
        calls.extend([1] if entropy in draws else [])  # state that changes no answer
        return int(balance(obs)) ^ (draw() < share)

    assert brittle.load_agent(act, "CartPole-v1").is_random


def test_a_cache_is_no_hidden_state():
    known = {}
    agent = brittle.load_agent(lambda obs: known.setdefault(obs.tobytes(), int(balance(obs))), "CartPole-v1")
    assert not agent.is_random


@pytest.mark.parametrize("kind", ["float64", "int64", "declared float32", "dict"])
def test_timestamps_reach_a_function_whole(kind):
    assert brittle.evaluate(on_the_minute, partial(Clock, kind), episodes=3).returns == [12] * 3


def test_timestamps_stay_whole_while_a_learner_queries_the_function():
    source, seen = open_env(partial(Clock, "int64")), []
    agent = brittle.load_agent(lambda obs: seen.append(int(obs[0])) or on_the_minute(obs), source)
    seen.clear()
    evaluate_policy(Task(source, survey(source)), agent.policy, 80, 0, Context())
    assert len(seen) >= 80 and all(0 <= stamp - Clock.EPOCH["int64"] < 100 for stamp in seen)


def test_a_function_that_needs_the_declared_precision_gets_it():
    def strict(obs):
        assert obs.dtype == np.float32
        return 0

    assert len(brittle.evaluate(strict, partial(Clock, "declared float32"), episodes=2).returns) == 2


def test_products_keep_full_precision_whatever_the_device_would_default_to(balancer):
    class Spy(type(balancer.network)):
        def __call__(self, obs):
            traced.append(str(jax.make_jaxpr(super().__call__)(obs)))
            return super().__call__(obs)

    traced = []
    scores_of(Spy(balancer.network.inputs, balancer.network.nodes), np.zeros((1, 4), np.float32))
    assert traced[0].count("precision=(Precision.HIGHEST") == traced[0].count("dot_general") == 1


@pytest.mark.parametrize("wrappers", [1, 2, 3])
def test_each_crop_wrapper_draws_evenly_and_for_itself(wrappers):
    """Each admits the agent's action and its two neighbours of five, so the result is a sum of even draws."""
    source = open_env(Noise)
    task = Task(source, survey(source))
    from brittle.networks import Dense, Network, make_inputs

    def constant(values):
        return Network.chain(make_inputs((4,)), [Dense(jnp.zeros((4, 9)), jnp.asarray(values, jnp.float32))])

    agent = task.agent(constant(np.arange(9) == 4), "logits")
    expected = np.eye(9)[4]
    for _ in range(wrappers):
        agent = defend(agent, constant(np.arange(9)), 1.0)
        expected = np.convolve(expected, np.ones(3) / 3, "same")
    actions = agent.act(np.zeros((30_000, 4)), rng=0)
    np.testing.assert_allclose(np.bincount(actions, minlength=9) / len(actions), expected, atol=0.01)
