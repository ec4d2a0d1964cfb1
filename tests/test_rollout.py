"""The one episode loop, and the limits that it holds attacks to."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toys import Beacon, Gauge, balance, in_plain_gymnasium, read_gauge

import brittle
from brittle.agents.crop import defend
from brittle.agents.policy import ConstantPolicy, Decision, Policy
from brittle.disturbances.base import Attack, Disturbance, Override
from brittle.disturbances.bounds import ErrorBound
from brittle.disturbances.forcing import at_random
from brittle.disturbances.gradient import FGSM, PGD
from brittle.disturbances.sensors import Offset, RandomCorners, Steered
from brittle.envs.source import open_env
from brittle.envs.worlds import GymnasiumWorld, reusing_envs
from brittle.scoring.rollout import play, rehearse, rollout

SEEDS = range(4)


class Shifted(Disturbance):
    shift: int

    def actuate(self, state, obs, mask, action, noise):
        return state, Override((action + self.shift) % 2, np.ones(len(obs), bool))


def actions_of(episodes):
    return [trace.actions.tolist() for trace in episodes.traces]


@pytest.mark.parametrize("budget", [0, 1, 3])
def test_an_attack_is_stopped_at_its_budget(cartpole, balancer, budget):
    episodes = play(cartpole.source, balancer.policy, SEEDS, Attack(Shifted(1), budget=budget), traces=True)
    for trace in episodes.traces:
        assert np.flatnonzero(trace.forced).tolist() == np.flatnonzero(trace.perturbed).tolist() == list(range(budget))


def test_forcing_the_agents_own_choice_is_paid_for_but_perturbs_nothing(cartpole, balancer):
    episodes = play(cartpole.source, balancer.policy, [0], Attack(Shifted(0), budget=5), traces=True)
    assert (episodes.forced[0], episodes.traces[0].perturbed.sum(), episodes.mean) == (5, 0, 500)


def test_an_attack_is_clipped_to_its_bound(cartpole, balancer):
    size = np.array([0.1, 0, 0.01, 0.3])
    attack = Attack(Offset(np.full((1, 4), 99.0)), ErrorBound.of(size, cartpole.source.spaces))
    episodes = play(cartpole.source, balancer.policy, [0], attack, traces=True, frames=1)
    observations, shown = episodes.frames[0]
    change = shown.astype(float) - observations[:-1]
    assert (change <= size).all()
    np.testing.assert_allclose(change, np.tile(size, (len(change), 1)), atol=1e-6)
    np.testing.assert_array_equal(episodes.traces[0].actions, balance(shown))
    np.testing.assert_array_equal(episodes.traces[0].perturbed, balance(shown) != balance(observations[:-1]))


@pytest.fixture(scope="module")
def kinds_of_space():
    return [open_env(env).spaces for env in ("CartPole-v1", Beacon)]


@given(epsilon=st.floats(0, 10), seed=st.integers(0, 100))
def test_rounding_never_carries_an_observation_past_its_bound(kinds_of_space, epsilon, seed):
    rng = np.random.default_rng(seed)
    for spaces in kinds_of_space:
        obs = rng.uniform(np.maximum(spaces.low, -9.0), np.minimum(spaces.high, 255.0), (20, *spaces.shape))
        obs = obs.astype(spaces.dtype)
        shown = ErrorBound.of(np.array(epsilon), spaces).enforce(obs, obs + rng.choice([-99, 99, np.nan], obs.shape))
        assert shown.dtype == obs.dtype
        assert (np.abs(shown.astype(float) - obs) <= epsilon).all()
        assert (spaces.low <= shown).all() and (shown <= spaces.high).all()


@pytest.mark.parametrize("sampled", [False, True])
def test_epsilon_zero_and_omega_zero_change_nothing(cartpole, balancer, sampled):
    source, agent = cartpole.source, replace(balancer, sampled=sampled)
    zero = ErrorBound.of(np.zeros(4), source.spaces)
    clean = play(source, agent.policy, SEEDS, traces=True)
    assert (clean.returns == 500).all() != sampled
    for disturbance in (*(Steered.away(kind(agent.model, zero)) for kind in (FGSM, PGD)), RandomCorners(zero)):
        assert actions_of(play(source, agent.policy, SEEDS, Attack(disturbance, zero), traces=True)) == actions_of(
            clean
        )
    assert actions_of(play(source, defend(agent, agent.network, 0.0).policy, SEEDS, traces=True)) == actions_of(clean)


def test_an_episode_does_not_depend_on_those_played_beside_it(cartpole, balancer):
    policy, bound = replace(balancer, sampled=True).policy, ErrorBound.of(np.full(4, 0.1), cartpole.source.spaces)
    many, alone = (play(cartpole.source, policy, seeds, traces=True) for seeds in (range(130), [129]))
    assert actions_of(many)[-1:] == actions_of(alone)
    attacks = [Attack(Shifted(1), budget=3), Attack(), Attack(RandomCorners(bound), bound, seed=5)]
    together = rollout(GymnasiumWorld(cartpole.source), policy, attacks, SEEDS, traces=True)
    apart = [play(cartpole.source, policy, SEEDS, attack, traces=True) for attack in attacks]
    assert list(map(actions_of, together)) == list(map(actions_of, apart))


def test_a_rehearsal_on_the_twin_gives_gymnasiums_returns(cartpole, balancer):
    attack = Attack(Shifted(1), budget=6)
    (rehearsed,) = rehearse(cartpole.source, balancer.policy, range(20), [attack])
    assert len(set(rehearsed.returns)) > 1
    np.testing.assert_array_equal(rehearsed.returns, play(cartpole.source, balancer.policy, range(20), attack).returns)


class Smoothing(Policy):
    """Acts on a running mean of the pole's lean."""

    def init(self, obs):
        return np.zeros(len(obs))

    def __call__(self, memory, obs, mask, noise):
        memory = 0.8 * memory + 0.2 * obs[:, 2] + 0.01 * obs[:, 3]
        return memory, Decision(*[(memory > 0).astype(int)] * 2)


def test_memory_follows_its_own_episode_and_what_it_was_shown(cartpole):
    def naive(seed):
        env, memory = gym.make("CartPole-v1"), np.zeros(1)
        observation, steps, over = env.reset(seed=seed)[0], 0, False
        while not over:
            memory, decision = Smoothing()(memory, observation[None] + 2**-7, None, None)
            observation, _, *ends, _ = env.step(int(decision.action[0]))
            steps, over = steps + 1, any(ends)
        return steps

    attack = Attack(Offset(np.full((1, 4), 2**-7)), ErrorBound.of(np.ones(4), cartpole.source.spaces))
    returns = play(cartpole.source, Smoothing(), range(8), attack, traces=True).returns.tolist()
    assert returns == list(map(naive, range(8))) and len(set(returns)) > 4


def test_random_timing_forces_the_stated_number_of_steps(cartpole, balancer):
    attack = Attack(at_random([0, 1, 2, 5], [500] * 4, cartpole.source.spaces.actions, 0))
    assert play(cartpole.source, balancer.policy, SEEDS, attack).forced.tolist() == [0, 1, 2, 5]


def test_instances_are_reused_only_where_they_forget():
    built = []

    class Counted(Gauge):
        def __init__(self, wear):
            super().__init__()
            built.append(self)
            self.wear, self.used = wear, 0

        def step(self, action):
            self.used += 1
            observation, reward, *rest = super().step(action)
            return observation, reward - self.wear * self.used, *rest

    for wear, instances in ((0, 4), (0.01, 8)):
        source = open_env(Counted, env_kwargs={"wear": wear})
        agent = brittle.load_agent(read_gauge, source)
        expected = in_plain_gymnasium(read_gauge, Counted(wear), 1) * 4
        assert source.step_cap and built.clear() is None
        with reusing_envs():
            assert [play(source, agent.policy, SEEDS).returns.tolist() for _ in range(2)] == [expected] * 2
        assert len(built) == instances
        assert play(source, ConstantPolicy(1), [0]).mean == pytest.approx(expected[0] - 10)
