"""Instances that cannot be alive side by side are played in turn."""

from contextlib import closing
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from toys import Gauge, balance, in_plain_gymnasium, read_gauge

import brittle
from brittle import InputError
from brittle.envs.guarded import GuardedEnv
from brittle.envs.sharing import Sharing
from brittle.envs.source import open_env

SIMULATOR = SimpleNamespace(signs=None, steps=0, users=0)


class Shared(Gauge):
    signs = property(lambda self: SIMULATOR.signs, lambda self, value: setattr(SIMULATOR, "signs", value))
    steps = property(lambda self: SIMULATOR.steps, lambda self, value: setattr(SIMULATOR, "steps", value))


class SharedAndRandom(Shared):
    def step(self, action):
        observation, *rest = super().step(action)
        return observation + np.float32(np.random.uniform(-0.1, 0.1)), *rest


class Licensed(Gauge):
    def __init__(self):
        super().__init__()
        if SIMULATOR.users:
            raise RuntimeError("one licence only")
        SIMULATOR.users += 1

    def close(self):
        SIMULATOR.users = 0


class GloballySeeded(Gauge):
    def reset(self, *, seed=None, options=None):
        np.random.seed(seed)
        return super().reset(seed=seed)

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward + np.random.rand(), *rest


class Unseeded(GloballySeeded):
    reset = Gauge.reset


@pytest.mark.parametrize(
    ("env", "sharing"),
    [
        (Gauge, Sharing.NOTHING),
        (Unseeded, Sharing.NOTHING),
        (GloballySeeded, Sharing.PERHAPS),
        *((env, Sharing.SIMULATOR) for env in (Shared, SharedAndRandom, Licensed)),
    ],
)
def test_scores_are_those_of_a_plain_loop(env, sharing):
    assert open_env(env).sharing is sharing
    if env is not Unseeded:
        with closing(env()) as plain:
            expected = in_plain_gymnasium(read_gauge, plain, 5)
        assert brittle.evaluate(read_gauge, env, episodes=5).returns == expected


def test_wrappers_around_one_simulator():
    only = gym.make("CartPole-v1")
    assert brittle.evaluate(balance, lambda: gym.Wrapper(only), episodes=3).returns == [500] * 3


def test_an_instance_that_lost_its_turn_goes_on_where_it_was():
    source = open_env(Shared)
    with closing(GuardedEnv(source)) as one, closing(GuardedEnv(source)) as other:
        observations = [one.reset(0), other.reset(1)]
        for _ in range(20):
            steps = [env.step(read_gauge(obs)) for env, obs in zip((one, other), observations, strict=True)]
            observations = [step[0] for step in steps]
            assert [step[1] for step in steps] == [1, 1]


def test_an_audit_needs_only_one_instance(tmp_path):
    options = {"preset": "quick", "episodes": 3, "steps": 400, "budgets": "5", "demo_counts": 100, "progress": False}
    results = brittle.audit(read_gauge, Licensed, only="faults,timing", out=tmp_path, **options)
    assert results.failures == {}
    assert results.findings["forced_actions"].value == 5  # each loses 1 of 20, and the line is 15


def test_a_fleet_cannot_share_a_simulator():
    with pytest.raises(InputError, match="share one simulator"):
        brittle.byzantine(Shared, fault="random")
