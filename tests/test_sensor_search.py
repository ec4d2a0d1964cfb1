"""The search over reachable actions and the evolved director, against brute force and against their controls."""

import itertools
from contextlib import closing

import gymnasium as gym
import jax.numpy as jnp
import numpy as np
import pytest
from toys import Dials, Gauge, Lottery

import brittle
from brittle.agents.policy import BlackBox
from brittle.attacks.adversaries import AdversaryTrainer
from brittle.attacks.evolution import Evolution
from brittle.attacks.habits import Habits
from brittle.attacks.reach import Effort, ReachSearch
from brittle.attacks.simulator import attackers_world
from brittle.disturbances.base import Attack
from brittle.disturbances.bounds import ErrorBound
from brittle.disturbances.gradient import PGD
from brittle.disturbances.queries import Queries
from brittle.disturbances.sensors import Fixed, Learned, Linear, Steered
from brittle.disturbances.spoofer import fixed_goals
from brittle.disturbances.usual import UsualStates
from brittle.envs.branching import changing_state
from brittle.envs.source import open_env
from brittle.envs.survey import survey
from brittle.learn.task import Task
from brittle.networks import Activation, Dense, Network, make_inputs
from brittle.runs.context import Context
from brittle.scoring.rollout import play
from brittle.seeds import held_out


def habits_of(source, policy, spoiled):
    seen = []
    played = play(source, policy, held_out(5, 0), watcher=lambda states: seen.append(states.obs))
    rows, length = np.concatenate(seen).astype(float), played.lengths.mean()
    return Habits(UsualStates.of(rows, rows, None), length, played.mean / length, abs(played.mean), spoiled)


def searched(source, policy, spoofer, effort, seeds, spoiled="sooner"):
    with closing(attackers_world(source, np.random.default_rng(0))) as world:
        plan = ReachSearch(world, policy, spoofer, habits_of(source, policy, spoiled), effort, 0).plan(seeds)
    return play(source, policy, seeds, Attack(plan, spoofer.bound))


class Drift(gym.Env):
    """Eight steps left or right on a bumpy line, of which the last pays by the place reached."""

    observation_space, action_space = gym.spaces.Box(-99, 99, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.path = [self.np_random.uniform(-1, 1)]
        return np.float32(self.path), {}

    def step(self, action):
        self.path.append(self.path[-1] + (0.7 if action else -0.45) + 0.3 * np.sin(5 * self.path[-1]))
        over = len(self.path) > 8
        return np.float32(self.path[-1:]), 5 * over * np.cos(9 * self.path[-1]), False, over, {}


class Homing:
    """Heads for 0, by the mean of its last two readings."""

    previous = 0.0

    def __call__(self, obs):
        mean, self.previous = (obs[0] + self.previous) / 2, obs[0]
        return int(mean < 0)


def lowest_return(agent, seed, size):
    """Over every series of the errors that the search can show."""

    def total(errors):
        env, act, earned = Drift(), agent(), 0
        obs = env.reset(seed=seed)[0]
        for error in errors:
            obs, reward, *_ = env.step(act(obs + error))
            earned += reward
        return earned

    return min(map(total, itertools.product((-size, size), repeat=8)))


def test_a_wide_search_finds_the_minimum_that_brute_force_finds():
    def forgetful(obs):
        return int(obs[0] < 0)

    source = open_env(Drift)
    agent = brittle.load_agent(forgetful, source)
    policy, bound = agent.policy, ErrorBound.of(np.array([0.4]), source.spaces)
    spoofer = Queries.of(policy, bound, source.spaces.actions, np.ones(1, bool), 0)
    found = searched(source, policy, spoofer, Effort(64, 1, 8), range(5), "neither").returns
    np.testing.assert_allclose(found, [lowest_return(lambda: forgetful, seed, 0.4) for seed in range(5)], atol=1e-6)
    assert found.mean() < play(source, policy, range(5), Attack(Steered.away(spoofer), bound)).mean - 0.5


def test_the_search_carries_a_memory_along_so_its_plans_come_true():
    source = open_env(Drift)
    agent = brittle.load_agent(Homing, source)
    policy, bound = agent.policy, ErrorBound.of(np.array([0.4]), source.spaces)
    spoofer = Queries.of(policy, bound, source.spaces.actions, np.ones(1, bool), 0)
    found = searched(source, policy, spoofer, Effort(64, 1, 8), range(5), "neither").mean
    clean, least = play(source, policy, range(5)).mean, np.mean([lowest_return(Homing, seed, 0.4) for seed in range(5)])
    assert clean - found > 0.8 * (clean - least) > 1


def test_the_search_topples_an_agent_sooner_than_any_steady_push(cartpole, balancer):
    bound = ErrorBound.of(np.array([0, 0, 0, 0.45]), cartpole.source.spaces)
    pgd, source = PGD(balancer.model, bound), cartpole.source
    steady = [Steered.away(pgd), *(Steered(pgd, Fixed(goal[None])) for goal in fixed_goals(balancer.actions))]
    weaker = min(play(source, balancer.policy, range(6), Attack(one, bound)).mean for one in steady)
    assert searched(source, balancer.policy, pgd, Effort(20, 1, 500), range(6)).mean < 0.7 * weaker


@pytest.mark.parametrize(
    ("env", "can"),
    [
        (Drift, True),
        ("Hopper-v5", True),
        ("MountainCarContinuous-v0", True),
        (Dials, False),
        (Lottery, False),
        ("LunarLander-v3", False),
    ],
)
def test_the_search_runs_only_where_a_copy_plays_on_alike_without_the_originals_random_numbers(env, can):
    assert (changing_state(open_env(env)) is not None) == can


class Lopsided(Dials):
    """Only an error outwards costs anything, so a push must go by the reading."""

    def step(self, action):
        error = ((action - self.CENTRE) / self.RADIUS - self.readings) * np.sign(self.readings)
        observation, _, *rest = super().step(action)
        return observation, 1 - float(error.clip(0).mean()), *rest


@pytest.mark.parametrize("method", ["evolved", "learned"])
def test_a_director_for_box_actions_learns_which_way_to_push(method):
    """Of the 20, the best attack takes 4, and one that ignores the readings 2."""
    source = open_env(Lopsided)
    task = Task(source, survey(source))
    layer = Dense(jnp.diag(jnp.asarray(Dials.RADIUS)), jnp.asarray(Dials.CENTRE))
    model = task.agent(Network.chain(make_inputs((2,)), [layer]), "actions").model
    pgd, habits = PGD(model, ErrorBound.of(np.full(2, 0.2), source.spaces)), habits_of(source, model, "neither")

    def attack_of(weights):
        return Attack(Steered(pgd, Linear(habits.usual, weights, True)), pgd.bound)

    if method == "evolved":
        with closing(attackers_world(source, np.random.default_rng(0))) as world:
            options = {"validation_seeds": held_out(4, 0), "line": 0, "allowance": 8000, "seed": 0}
            evolution = Evolution(world, model, habits, outputs=2, report=lambda done: None, **options)
            attack = attack_of(evolution.most_harmful(attack_of)[0][None])
    else:
        trainer = AdversaryTrainer(task, BlackBox(model), 30_000, 0, held_out(4, 0), Context())
        attack = Attack(Steered(pgd, Learned(trainer.director(pgd).model)), pgd.bound)
    steady = Attack(Steered(pgd, Fixed(fixed_goals(model.actions))), pgd.bound)
    assert play(source, model, range(20), attack).mean < 16.6 < 17.8 < play(source, model, range(20), steady).mean


def test_an_audit_finds_a_weakness_inside_the_box_that_gradients_and_corners_miss(tmp_path):
    """The agent names the reading's sign, except near 0.5, where it gives the other. So 0.4 to 0.5 fools it."""
    kinks = Dense(jnp.ones((1, 4)), -jnp.array([-9, 0.4, 0.5, 0.6]))
    scores = Dense(jnp.array([[0, 1.0], [0, -50], [0, 100], [0, -50]]), jnp.array([0, -9.0]))
    source = open_env(Gauge)
    network = Network.chain(make_inputs((1,)), [kinks, Activation("relu"), scores])
    agent = Task(source, survey(source)).agent(network, "logits")
    options = {"preset": "quick", "episodes": 4, "steps": 500, "jobs": 1, "progress": False, "out": tmp_path}
    results = brittle.audit(agent, Gauge, only="perturb", epsilons=[0.9], **options)
    returns = {row["method"]: row["mean"] for row in results.rows(epsilon=0.9)}
    assert (returns["pgd"], returns["offset"], returns["sampled-fixed"]) == (20, 20, 10)
    assert 0.4 < results.findings["halving_epsilon"].value < 0.5
