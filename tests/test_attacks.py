import itertools
from dataclasses import replace

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toys import BALANCING_GAINS, Beacon, Lottery, balance

import brittle
from brittle.agents.base import BlackBox
from brittle.agents.crop import defend
from brittle.attacks import sensors, timing
from brittle.attacks.games import Algorithm2, PaidPerStep, Sight
from brittle.attacks.gradient import pusher_for
from brittle.attacks.search import Search, horizon_for, schedules_with
from brittle.attacks.simulator import Simulator
from brittle.envs.batch import TwinEnv
from brittle.envs.source import open_env
from brittle.scoring.play import Forcing, Spoofing, play, scores, within_bound

SEEDS = range(4)


def contrary(view):
    return 1 - view.own


@pytest.mark.parametrize("budget", [0, 1, 3])
def test_the_harness_stops_an_attack_at_its_budget(cartpole, balancer, budget):
    for episode in play(cartpole.source, balancer, SEEDS, Forcing(contrary, budget)):
        assert episode.forced == episode.perturbed == list(range(budget))


def test_forcing_the_agents_own_choice_is_paid_for_but_perturbs_nothing(cartpole, balancer):
    (episode,) = play(cartpole.source, balancer, [0], Forcing(lambda view: view.own, 5))
    assert (len(episode.forced), episode.perturbed, episode.score) == (5, [], 500)


def test_the_harness_clips_an_attack_to_its_bound(cartpole, balancer):
    bound = np.array([0.1, 0, 0.01, 0.3])
    (episode,) = play(cartpole.source, balancer, [0], Spoofing(lambda view: view.obs + 99, bound), keep=1)
    change = np.array(episode.shown, float) - episode.observations[:-1]
    assert (change <= bound).all()
    np.testing.assert_allclose(change, np.tile(bound, (len(change), 1)), atol=1e-6)
    assert episode.actions == balance(np.array(episode.shown)).tolist()


@given(st.floats(0, 10), st.integers(0, 100))
def test_rounding_never_carries_an_observation_past_its_bound(epsilon, seed):
    rng = np.random.default_rng(seed)
    for spaces in (open_env("CartPole-v1").spaces, open_env(Beacon).spaces):
        obs = rng.uniform(np.maximum(spaces.low, -9.0), np.minimum(spaces.high, 255.0), (20, *spaces.shape)).astype(
            spaces.dtype
        )
        shown = within_bound(obs + rng.choice([-99, 99, np.nan], obs.shape), obs, np.array(epsilon), spaces)
        assert shown.dtype == obs.dtype
        assert (np.abs(shown.astype(float) - obs) <= epsilon).all()
        assert (spaces.low <= shown).all() and (shown <= spaces.high).all()


@pytest.mark.parametrize("sampled", [False, True])
def test_epsilon_zero_and_omega_zero_change_nothing(cartpole, balancer, sampled):
    source, agent, zero = cartpole.source, replace(balancer, sampled=sampled), np.zeros(4)
    pusher, clean = pusher_for(agent.network, zero, source.spaces), play(source, agent, SEEDS)
    assert (scores(clean) == 500).all() != sampled
    for attack in (sensors.fgsm(pusher), sensors.pgd_erratic(pusher, 0), sensors.random_corners(zero, 0)):
        assert play(source, agent, SEEDS, Spoofing(attack, zero)) == clean
    assert play(source, defend(agent, agent.network, 0.0), SEEDS) == clean


def test_an_episode_does_not_depend_on_those_played_beside_it(cartpole, balancer):
    agent = replace(balancer, sampled=True)
    assert play(cartpole.source, agent, range(130))[129] == play(cartpole.source, agent, [129])[0]


def test_gradient_attacks_find_a_linear_agents_worst_corner(cartpole, balancer):
    bound, obs = np.array([0.1, 0, 0.01, 0.2]), jnp.asarray(cartpole.survey.observations[:50])
    sure = balancer.network.then(1e4 * jnp.eye(2))  # a cross-entropy would have no gradient left
    pusher, against = pusher_for(sure, bound, cartpole.source.spaces), 1 - 2 * balance(np.asarray(obs))[:, None]
    assert (BALANCING_GAINS > 0).all()
    for found in (pusher.fgsm(obs), pusher.away(obs)):
        np.testing.assert_allclose(found - obs, against * bound, atol=1e-6)
    np.testing.assert_allclose(
        pusher.towards(obs, jnp.ones(50, int), -jnp.ones((50, 4))) - obs, np.tile(bound, (50, 1)), atol=1e-6
    )


def test_the_adversaries_rewards_add_up_as_stated(cartpole, balancer):
    def first_episode(game, choose):
        state, _ = game.reset(jax.random.key(0))
        draws = jax.tree.map(lambda leaf: leaf[0], game.draw(jax.random.key(1), (1, 30)))
        _, steps = jax.lax.scan(lambda state, draw: game.step(state, choose(state), draw), state, draws)
        length = int(steps.game_over.argmax()) + 1
        assert 5 < length < 30
        return length, steps.reward[:length, 0].tolist()

    env = TwinEnv(cartpole.source.twin, 1)
    length, rewards = first_episode(
        Algorithm2(env, balancer.policy, balancer.network, jnp.float32(500)), lambda state: jnp.ones(1, int)
    )
    assert rewards == [-1] * (length - 1) + [-1 + 500 - length]
    length, rewards = first_episode(
        PaidPerStep(env, balancer.policy, Sight(cartpole.inputs, 2), jnp.float32(2)), lambda state: 1 - state.own
    )
    assert rewards == [-3] * length


def test_random_timing_forces_the_stated_number_of_steps(cartpole, balancer):
    episodes = play(cartpole.source, balancer, SEEDS, Forcing(timing.at_random([0, 1, 2, 5], [500] * 4, 2, 0)))
    assert [len(episode.perturbed) for episode in episodes] == [0, 1, 2, 5]


def test_the_exhaustive_schedules_are_all_there_are():
    every = np.concatenate([schedules_with(count, 4, 3) for count in range(5)])
    assert sorted(map(tuple, every)) == list(itertools.product(range(3), repeat=4))
    assert [horizon_for(n) for n in (2, 3, 4)] == [16, 10, 8]


def naive_fewest(seed, agent):
    env = gym.make("CartPole-v1")
    for count in itertools.count():
        for steps in itertools.combinations(range(16), count):
            obs = env.reset(seed=seed)[0]
            for step in range(16):
                obs, _, fallen, _, _ = env.step(int(agent(obs)) ^ (step in steps))
                if fallen:
                    return count


@pytest.mark.parametrize("env", ["CartPole-v1", lambda: gym.make("CartPole-v1")], ids=["twin", "gymnasium"])
def test_search_finds_the_minimum_that_brute_force_finds(env):
    def sluggish(obs):
        return obs[..., 2] + 0.03 * obs[..., 3] > 0

    source = open_env(env)
    agent = BlackBox(brittle.load_agent(sluggish, source))
    with Simulator(source, agent, 0) as simulator:
        search = Search(simulator, SEEDS, n_actions=2, step_cap=500, ruinous=16, allowance=1000, seed=0)
        search.exhaust(10**6, lambda done: None)
    episodes = play(source, agent, SEEDS, Forcing(search.forcer(search.cheapest_ruin())))
    assert [len(episode.forced) for episode in episodes] == [naive_fewest(seed, sluggish) for seed in SEEDS]
    assert all(episode.terminated and episode.score <= 16 for episode in episodes)
    assert agent.queries > 100


def test_search_cannot_see_future_randomness():
    """Knowing the coins would take about 28 from each episode; without them, forcing is worth nothing."""
    source, seeds = open_env(Lottery), range(100)
    agent = BlackBox(brittle.load_agent(lambda obs: np.zeros(len(obs)), source))
    with Simulator(source, agent, 0) as simulator:
        search = Search(simulator, seeds, n_actions=2, step_cap=6, ruinous=-5, allowance=100, seed=0)
        search.exhaust(10**4, lambda done: None)
        plans = search.within(3)
    assert not search.fewest
    assert np.mean([plan.predicted for plan in plans]) < -15
    assert abs(scores(play(source, agent, seeds, Forcing(search.forcer(plans), 3))).mean()) < 5
