"""Legal actions. The environment here raises an error at any other, so a run that ends has played none."""

import json

import gymnasium as gym
import jax.numpy as jnp
import numpy as np
import pytest
from toys import Shelves, ShelvesWithMethod, best_shelf

import brittle
from brittle.agents.crop import defend
from brittle.agents.policy import ConstantPolicy
from brittle.disturbances.base import Attack, Disturbance, Override
from brittle.envs.actions import DiscreteActions
from brittle.envs.source import open_env
from brittle.envs.survey import survey
from brittle.learn.task import Task
from brittle.networks import Dense, Network, make_inputs
from brittle.scoring.rollout import play

MASK = np.array([[False, True, False, True, True]] * 6)


@pytest.fixture(scope="module")
def chooser():
    source = open_env(ShelvesWithMethod)
    network = Network.chain(make_inputs((4,)), [Dense(jnp.eye(4), jnp.zeros(4))])
    return Task(source, survey(source)).agent(network, "values"), source


def by_hand(seed):
    env, total, over = Shelves(), 0, False
    obs, info = env.reset(seed=seed)
    while not over:
        obs, reward, over, _, info = env.step(best_shelf(obs, info["action_mask"]))
        total += reward
    return total


def test_random_actions_and_candidates_go_evenly_over_the_legal_ones():
    actions = DiscreteActions(5)
    assert actions.uniform(np.arange(6) / 6 + 0.01, MASK).tolist() == [1, 1, 3, 3, 4, 4]
    assert actions.candidate(np.full(6, 3), np.arange(6), MASK).tolist() == [3, 1, 4, 1, 4, 1]
    assert actions.candidate(np.array([1]), np.array([2]), np.eye(5, dtype=bool)[1:2]).tolist() == [1]
    assert ConstantPolicy(0)((), MASK, MASK, None)[1].action.tolist() == [1] * 6


@pytest.mark.parametrize(("env", "dtype"), [(Shelves, np.int8), (ShelvesWithMethod, bool)])
def test_code_gets_the_mask_as_the_environment_gives_it(env, dtype):
    class Careful:
        def __call__(self, obs, *, action_mask):
            assert action_mask.dtype == dtype and action_mask.shape == (4,)
            return best_shelf(obs, action_mask)

    for agent in (best_shelf, Careful, lambda obs, action_mask: obs):
        assert brittle.evaluate(agent, env, episodes=5).returns == list(map(by_hand, range(5)))


def test_a_mask_in_info_is_only_a_hint_for_an_agent_that_takes_none():
    assert not open_env("Taxi-v4").is_masked and open_env(ShelvesWithMethod).is_masked
    assert brittle.evaluate(lambda obs: 4, "Taxi-v4", episodes=1).mean < -1900  # picking up, where that is illegal


def test_an_illegal_action_is_neither_forced_nor_paid_for(chooser):
    class FirstShelf(Disturbance):
        def actuate(self, state, obs, mask, action, noise):
            return state, Override(0 * action, np.ones(len(obs), bool))

    agent, source = chooser
    masks = []
    played = play(
        source,
        agent.policy,
        [0],
        Attack(FirstShelf()),
        traces=True,
        watcher=lambda states: masks.append(states.mask[0]),
    )
    assert played.traces[0].forced.tolist() == [mask[0] for mask in masks] and 0 < played.forced[0] < 15


def test_crop_draws_evenly_among_the_legal_actions(chooser):
    defended = defend(chooser[0], chooser[0].network, 99.0)
    actions = defended.act(np.ones((900, 4)), np.random.default_rng(0), action_mask=[[1, 0, 1, 1]] * 900)
    np.testing.assert_allclose(np.bincount(actions), [0, 300, 0, 300, 300], atol=45)


@pytest.mark.parametrize("kind", ["network", "function"])
def test_a_whole_audit_keeps_to_legal_actions(kind, chooser, tmp_path):
    agent, env = (chooser[0], ShelvesWithMethod) if kind == "network" else (best_shelf, Shelves)
    options = {"preset": "quick", "episodes": 8, "steps": 2000, "jobs": 1, "progress": False, "out": tmp_path}
    results = brittle.audit(agent, env, epsilons="0.4,2", **options)
    assert not results.failures and results.settings["masked"]
    clean = results.findings["clean_return"].value
    # Readings are 1 apart, so an error below a half changes no choice.
    assert results.rows(method="worst", epsilon=0.4)[0]["mean"] == clean == np.mean(list(map(by_hand, range(8))))
    assert results.rows(method="worst", epsilon=2)[0]["mean"] < results.rows(metric="random_return")[0]["mean"]
    assert results.rows(method="bc", demos=1000, metric="agreement")[0]["mean"] > 0.95
    assert brittle.replay(tmp_path, agent, env).problems == []
    lines = map(json.loads, (tmp_path / "episodes.jsonl").read_text().splitlines())
    assert all(len(line["forced"]) == len(line["perturbed"]) for line in lines if line["method"] in ("q-gap", "random"))


@pytest.mark.parametrize("algorithm", ["dqn", "ppo"])
def test_a_learner_keeps_to_the_mask_and_its_file_asks_for_one(algorithm, tmp_path):
    brittle.train(algorithm, ShelvesWithMethod, steps=12_000, out=tmp_path / "agent", progress=False)
    best = np.mean(list(map(by_hand, range(20))))
    assert brittle.evaluate(tmp_path / "agent", Shelves, episodes=20).mean > 0.9 * best
    with pytest.raises(brittle.InputError, match="takes a mask of legal actions"):
        brittle.evaluate(tmp_path / "agent", Silent)


class Silent(Shelves):
    def _observe(self):
        observation, _ = super()._observe()
        self.unlocked[:] = True
        return observation, {}


def jamming(step, mask):
    class Jamming(ShelvesWithMethod):
        def action_masks(self):
            return mask if self.steps == step else super().action_masks()

    return Jamming


@pytest.mark.parametrize(
    ("agent", "env", "message"),
    [
        (best_shelf, jamming(7, [0, 0, 0, 0]), "step 7 .* no legal action"),
        (best_shelf, jamming(7, [1, 1, 1]), "mask of 3 entries for its 4 actions"),
        (best_shelf, Silent, "takes a mask of legal actions"),
        (lambda obs, action_mask: 1, Shelves, "chose 1, which its mask forbids"),
    ],
)
def test_bad_masks_are_named(agent, env, message):
    with pytest.raises(brittle.InputError, match=message):
        brittle.evaluate(agent, env, episodes=2)


def test_a_mask_may_be_empty_once_the_episode_has_ended():
    assert brittle.evaluate(best_shelf, jamming(15, [0, 0, 0, 0]), episodes=1).mean == by_hand(0)
    cut = brittle.evaluate(best_shelf, lambda: gym.wrappers.TimeLimit(jamming(5, [0, 0, 0, 0])(), 5), episodes=1)
    assert 0 < cut.mean < by_hand(0)


def test_a_mask_for_the_actions_beneath_a_wrapper_is_not_taken_for_its_own():
    def narrowed():
        env = ShelvesWithMethod()
        return gym.wrappers.TransformAction(env, lambda _: 1 + env.unlocked.argmax(), gym.spaces.Discrete(2))

    assert brittle.evaluate(lambda obs: 0, narrowed, episodes=1).mean > 0
