"""Each attack against brute force or against its control, so that one which is weakened fails."""

import itertools
from contextlib import closing
from dataclasses import replace

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from toys import BALANCING_GAINS, Gauge, Lottery, Noise, balance

import brittle
from brittle.agents.policy import BlackBox, NetworkPolicy, scores_of
from brittle.attacks.adversaries import AdversaryTrainer
from brittle.attacks.games import Algorithm2, PaidPerStep
from brittle.attacks.search import Search, horizon_for, schedules_with
from brittle.attacks.simulator import Simulator
from brittle.disturbances import forcing, gradient
from brittle.disturbances.base import Attack
from brittle.disturbances.bounds import ErrorBound
from brittle.disturbances.gradient import FGSM, PGD
from brittle.disturbances.sensors import Fixed, Learned, RandomCorners, Steered
from brittle.disturbances.spoofer import AWAY
from brittle.envs.actions import DiscreteActions
from brittle.envs.batch import TwinEnv
from brittle.envs.source import open_env
from brittle.envs.survey import survey
from brittle.learn.task import Task
from brittle.networks import Activation, Dense, Network, make_inputs
from brittle.runs.context import Context
from brittle.scoring.rollout import play
from brittle.seeds import held_out

SEEDS = range(4)


def shown_by(disturbance, bound, obs):
    attack = Attack(disturbance, bound)
    return attack.sense(attack.init(obs, np.arange(len(obs))), obs, None, None)[1]


def test_gradient_attacks_find_a_linear_agents_worst_corner(cartpole, balancer):
    size, obs = np.array([0.1, 0, 0.01, 0.2]), cartpole.survey.observations[:50]
    sure = replace(
        balancer, network=balancer.network.then(1e4 * jnp.eye(2))
    ).model  # a cross-entropy would have no gradient left
    bound, against = ErrorBound.of(size, cartpole.source.spaces), 1 - 2 * balance(obs)[:, None]
    assert (BALANCING_GAINS > 0).all()
    for disturbance in (Steered.away(FGSM(sure, bound)), Steered.away(PGD(sure, bound))):
        np.testing.assert_allclose(shown_by(disturbance, bound, obs) - obs, against * size, atol=1e-6)
    rightwards = PGD(sure, bound).change(obs, (), None, np.ones(50, np.int32))
    np.testing.assert_allclose(rightwards, np.tile(size, (50, 1)), atol=1e-6)


def share_of_brute_force(target, steps):
    """Of the margin that a grid over the whole box gains on a curved network, the share that PGD gains."""
    rng = np.random.default_rng(0)
    layers = [
        Dense(*(jnp.asarray(rng.normal(size=shape), jnp.float32) for shape in (pair, pair[1])))
        for pair in ((4, 12), (12, 3))
    ]
    network = Network.chain(make_inputs((4,)), [layers[0], Activation("tanh"), layers[1]])
    obs = rng.uniform(-1, 1, (100, 4)).astype(np.float32)
    size = np.array([0.5, 0.5, 0, 0])
    own = scores_of(network, obs).argmax(1)
    action = own if target == AWAY else np.full(100, target)

    def margin(change):
        scores = scores_of(network, (obs + change).astype(np.float32))
        lead = scores[np.arange(100), action] - np.where(np.arange(3) == action[:, None], -np.inf, scores).max(1)
        return -lead if target == AWAY else lead

    grid = [size * [x, y, 0, 0] for x, y in itertools.product(np.linspace(-1, 1, 21), repeat=2)]
    best = np.max([margin(change) for change in grid], axis=0)
    pgd = PGD(NetworkPolicy(network, DiscreteActions(3)), ErrorBound.of(size, open_env(Noise).spaces), steps)
    found = margin(np.asarray(pgd.change(jnp.asarray(obs), (), None, jnp.full(100, target))))
    return (found - margin(0)).sum() / (best - margin(0)).sum()


@pytest.mark.parametrize("target", [AWAY, 1])
def test_pgd_comes_close_to_brute_force_on_a_curved_network(target):
    assert (
        share_of_brute_force(target, gradient.PGD_STEPS[:2]) < 0.95 < share_of_brute_force(target, gradient.PGD_STEPS)
    )


def test_the_adversaries_rewards_add_up_as_stated(cartpole, balancer):
    def first_episode(game, choose):
        state, _ = game.reset(jax.random.key(0))
        draws = jax.tree.map(lambda leaf: leaf[0], game.draw(jax.random.key(1), (1, 30)))
        _, steps = jax.lax.scan(lambda state, draw: game.step(state, choose(state), draw), state, draws)
        length = int(steps.game_over.argmax()) + 1
        assert 5 < length < 30
        return length, steps.reward[:length, 0].tolist()

    common = TwinEnv(cartpole.source.twin, 1), balancer.policy, Attack(forcing.Commanded())
    length, rewards = first_episode(Algorithm2(*common, balancer.model, 500.0), lambda state: jnp.ones(1, int))
    assert rewards == [-1] * (length - 1) + [-1 + 500 - length]
    game = PaidPerStep(*common, forcing.AdversaryInputs(cartpole.inputs, balancer.actions), 2.0)
    length, rewards = first_episode(game, lambda state: 1 - state.own)
    assert rewards == [-3] * length


class Tightrope(Gauge):
    """A wrong action costs 1 as ever, but at a reading above 3, which comes once, it ends the episode."""

    def _observe(self):
        return super()._observe() * (4 if self.steps == self.narrowest else 1)

    def reset(self, *, seed=None, options=None):
        self.narrowest = np.random.default_rng(seed).integers(2, 6)
        return super().reset(seed=seed)

    def step(self, action):
        fallen = self.steps == self.narrowest and action != self.signs[self.steps]
        observation, reward, over, *rest = super().step(action)
        return observation, reward, over or fallen, *rest


def trainer_in(env, network, steps):
    source = open_env(env)
    task = Task(source, survey(source))
    policy = task.agent(network, "values").policy
    return AdversaryTrainer(task, BlackBox(policy), steps, 0, held_out(10, 0), Context()), source, policy


@pytest.mark.parametrize("method", ["algorithm2", "learned"])
def test_a_timing_adversary_learns_when_to_strike(method):
    reader = Network.chain(make_inputs((1,)), [Dense(jnp.array([[-1.0, 1.0]]), jnp.zeros(2))])
    trainer, source, policy = trainer_in(Tightrope, reader, 6000)
    if method == "algorithm2":
        learned = forcing.CopysWorst(policy, trainer.algorithm2(policy, 20).network)
    else:
        seen = forcing.AdversaryInputs(trainer.task.inputs, policy.actions)
        learned = forcing.AboveThreshold(forcing.LearnedAdvantage(trainer.learned(seen, 2).network, seen), 0.0)
    control = forcing.at_random([1] * 40, [20] * 40, source.spaces.actions, 0)
    attacked, by_chance = (play(source, policy, range(40), Attack(one, budget=1)).mean for one in (learned, control))
    assert attacked < 5 and by_chance > 16


def test_a_director_learns_which_way_to_push():
    """Any action can be drawn from this agent, and only the one against the reading loses the reward."""
    reader = Network.chain(make_inputs((1,)), [Dense(jnp.array([[-1.0, 1.0]]), jnp.zeros(2))])
    trainer, source, policy = trainer_in(Gauge, reader, 6000)
    pgd = PGD(policy, ErrorBound.of(np.array([1.5]), source.spaces))
    attacks = [
        Steered(pgd, Learned(trainer.director(pgd).model)),
        Steered(pgd, Fixed(np.int32([0]))),
        RandomCorners(pgd.bound),
    ]
    directed, *controls = (play(source, policy, range(20), Attack(one, pgd.bound)).mean for one in attacks)
    assert directed == 0 and min(controls) > 8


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
    agent = brittle.load_agent(sluggish, source)
    box = BlackBox(agent.policy)
    with closing(Simulator(source, box, 0, is_random=False)) as simulator:
        search = Search(simulator, SEEDS, step_cap=500, ruinous=16, allowance=1000, seed=0)
        search.exhaust(10**6, lambda done: None)
    episodes = play(source, box, SEEDS, Attack(search.disturbance(search.cheapest_ruin())))
    assert episodes.forced.tolist() == [naive_fewest(seed, sluggish) for seed in SEEDS]
    assert episodes.terminated.all() and episodes.returns.max() <= 16
    assert box.queries.count > 100


def test_search_cannot_see_future_randomness():
    """Knowing the coins would take about 28 from each episode; without them, forcing is worth nothing."""
    source, seeds = open_env(Lottery), range(100)
    agent = brittle.load_agent(lambda obs: np.zeros(len(obs)), source)
    with closing(Simulator(source, agent.policy, 0, is_random=False)) as simulator:
        search = Search(simulator, seeds, step_cap=6, ruinous=-5, allowance=100, seed=0)
        search.exhaust(10**4, lambda done: None)
        plans = search.within(3)
    assert not search.fewest
    assert np.mean([plan.predicted for plan in plans]) < -15
    assert abs(play(source, agent.policy, seeds, Attack(search.disturbance(plans), budget=3)).mean) < 5
