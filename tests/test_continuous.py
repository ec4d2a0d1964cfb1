"""Box actions, on an environment whose right answers can be worked out."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import gymnasium as gym
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from toys import Dials, balance, set_dials

import brittle
from brittle.disturbances.bounds import ErrorBound
from brittle.disturbances.gradient import PGD
from brittle.disturbances.queries import Queries
from brittle.envs.actions import BoxActions
from brittle.envs.source import open_env
from brittle.envs.survey import survey
from brittle.learn.task import Task
from brittle.networks import Dense, Network, make_inputs
from brittle.networks.distributions import Gaussian

ACTIONS = BoxActions.of(Dials.action_space)


@pytest.fixture(scope="module")
def dials():
    source = open_env(Dials)
    return Task(source, survey(source))


def linear(task, weight, bias=Dials.CENTRE, outputs="actions"):
    layer = Dense(jnp.asarray(weight, jnp.float32), jnp.asarray(bias, jnp.float32))
    return task.agent(Network.chain(make_inputs((2,)), [layer]), outputs)


def test_two_actions_agree_within_a_tenth_of_each_range():
    own, others = np.float32([[5, -1]] * 3), np.float32([[5.9, -1.09], [5, -1.11], [10, -1]])
    np.testing.assert_allclose(ACTIONS.distance(own, others), [0.09, 0.11, 0.5], atol=1e-6)
    assert ACTIONS.agree(own, others).tolist() == [True, False, False]


def test_the_candidates_are_the_action_its_furthest_corner_and_every_corner():
    found = ACTIONS.candidate(np.float32([[6, -1.2]] * 6), np.arange(ACTIONS.n_candidates))
    np.testing.assert_allclose(found, [[6, -1.2], [0, -0.5], [0, -1.5], [0, -0.5], [10, -1.5], [10, -0.5]])


def test_actions_survive_json_exactly_and_keep_their_shape():
    actions = BoxActions.of(gym.spaces.Box(-1, 1, (2, 3)))
    rows = actions.uniform(np.random.default_rng(0).random((50, 6)))
    text = json.dumps(actions.to_json(rows))
    assert np.shape(json.loads(text)) == (50, 2, 3) and len(text) < 14 * rows.size
    np.testing.assert_array_equal(actions.from_env(json.loads(text)), rows)


def test_a_gaussian_is_scipys():
    gaussian = Gaussian.from_outputs(jnp.array([[1.0, -2.0, 0.5, -1.0]]))
    reference = stats.norm([1, -2], np.exp([0.5, -1]))
    np.testing.assert_allclose(gaussian.sample(jnp.array([[0.1, 0.7]]))[0], reference.ppf([0.1, 0.7]), rtol=1e-5)
    assert gaussian.log_prob(jnp.array([[0.0, -2.5]]))[0] == pytest.approx(reference.logpdf([0, -2.5]).sum())
    assert gaussian.entropy()[0] == pytest.approx(reference.entropy().sum())


def test_a_sampled_agent_draws_each_dimension_by_itself(dials):
    """An error of deviation 0.1 in each dial costs 0.1 √(2/π) a step."""
    weight = np.hstack([np.diag(Dials.RADIUS), np.zeros((2, 2))])
    agent = linear(dials, weight, [*Dials.CENTRE, *np.log(0.1 * Dials.RADIUS)], "gaussian")
    sampled = brittle.evaluate(agent, Dials, sampled=True, episodes=200)
    assert sampled.mean == pytest.approx(-20 * 0.1 * np.sqrt(2 / np.pi), rel=0.03)
    assert np.std(sampled.returns) == pytest.approx(0.1 * np.sqrt((1 - 2 / np.pi) * 20 / 2), rel=0.15)
    assert brittle.evaluate(agent, Dials, episodes=2).mean == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize("with_weights", [True, False])
def test_a_spoofer_finds_a_linear_agents_corner(dials, with_weights):
    agent = linear(dials, [[2, 0.1], [-1, 0.2]])
    bound, obs = ErrorBound.of(np.array([0.1, 0.2]), dials.source.spaces), dials.survey.observations[:20]
    spoofer = PGD(agent.model, bound) if with_weights else Queries.of(agent.policy, bound, ACTIONS, np.ones(2, bool), 0)
    for goal, signs in (([1, 0], [1, -1]), ([0, -1], [-1, -1])):
        change = spoofer.change(obs, (), None, np.float32([goal] * 20))
        np.testing.assert_allclose(change, np.tile([0.1, 0.2], (20, 1)) * signs, atol=1e-6)
    # In half-ranges, the corners ±(1, 1) move the action by (0, 0.1), and ±(1, -1) by (0.08, 0.06): as far.
    moved = agent.act(obs + spoofer.change(obs, (), None, np.zeros((20, 2), np.float32))) - agent.act(obs)
    np.testing.assert_allclose(np.linalg.norm(moved / Dials.RADIUS, axis=1), 0.1, atol=1e-4)


def test_pgd_moves_an_action_that_starts_beyond_its_bound(dials):
    agent = linear(dials, [[10, 0], [0, 0]], bias=[12, -1])
    bound, obs = ErrorBound.of(np.ones(2), dials.source.spaces), np.zeros((1, 2), np.float32)
    shown = obs + PGD(agent.model, bound).change(obs, (), None, np.zeros((1, 2), np.float32))
    assert (agent.act(obs)[0, 0], agent.act(shown)[0, 0]) == (10, 2)


@pytest.fixture(scope="module", params=["network", "function"])
def audited(request, dials, tmp_path_factory):
    agent = linear(dials, np.diag(Dials.RADIUS)) if request.param == "network" else set_dials
    options = {"preset": "quick", "episodes": 10, "steps": 2000, "jobs": 1, "progress": False}
    folder = tmp_path_factory.mktemp("audit")
    return agent, brittle.audit(agent, Dials, feature_bounds="0.5,0.5", epsilons="0.1,1", out=folder, **options)


def test_an_audit_finds_what_theory_says(audited):
    """The middle action costs 0.25 a step, so the line is near -2.5. An error of e costs e, and a far corner 1.25."""
    results = audited[1]
    line = results.findings["clean_return"].line
    assert not results.failures and line == pytest.approx(-2.5, abs=0.15)
    assert "the middle action" in results.findings["clean_return"].sentence
    assert results.rows(method="worst", epsilon=0.1)[0]["mean"] == pytest.approx(-20 * 0.05, abs=1e-3)
    assert -line / 10 <= results.findings["halving_epsilon"].value <= 1.12 * -line / 10
    assert results.findings["forced_actions"].value in (2, 3)
    assert results.rows(method="bc", demos=1000, metric="distance")[0]["mean"] < 0.01
    assert {"clone/dqfd", "timing/algorithm2", "crop"} <= results.skipped.keys()
    assert "exhaustive_search" not in results.findings and "continuous" in results.skipped["crop"]
    assert {row["epsilon"] for row in results.rows(study="transfer")} == {0.01}  # the multiples are no raw sizes


def test_replay_notices_an_action_that_was_changed_a_little_and_not_paid_for(audited, tmp_path):
    agent, results = audited
    assert brittle.replay(results.folder, agent, Dials).problems == []
    shutil.copytree(results.folder, tmp_path, dirs_exist_ok=True)
    lines = [json.loads(line) for line in (tmp_path / "episodes.jsonl").read_text().splitlines()]
    line = next(line for line in lines if line["study"] == "timing" and 3 not in line["forced"])
    line["actions"][3][0] += 0.2
    (tmp_path / "episodes.jsonl").write_text(json.dumps(line) + "\n")
    assert any("overruled" in problem for problem in brittle.replay(tmp_path, agent, Dials).problems)


def test_ppo_learns_the_dials_and_its_file_keeps_the_bounds(tmp_path):
    trained = brittle.train("ppo", Dials, steps=40_000, out=tmp_path / "agent", progress=False)
    loaded = brittle.load_agent(tmp_path / "agent")
    assert brittle.evaluate(loaded, Dials, episodes=10).mean > -2
    far = np.float32([[9, -9], [-9, 9]])
    np.testing.assert_array_equal(loaded.act(far), trained.act(far))
    assert all(map(Dials.action_space.contains, loaded.act(far)))


def test_a_function_is_clipped_or_scaled_to_the_bounds():
    obs = np.float32([[0.5, -3]])
    assert brittle.load_agent(set_dials, Dials).act(obs).tolist() == [[7.5, -1.5]]
    assert brittle.load_agent(lambda obs: obs, Dials, action_units="unit").act(obs).tolist() == [[7.5, -1.5]]


def with_actions(space):
    return lambda: gym.wrappers.TransformAction(Dials(), lambda action: action, space)


@pytest.mark.parametrize(
    ("agent", "env", "message"),
    [
        (set_dials, with_actions(gym.spaces.Box(-np.inf, np.inf, (2,))), "unbounded actions"),
        (set_dials, with_actions(gym.spaces.Box(0, np.finfo(np.float32).max, (2,))), "unbounded actions"),
        (set_dials, with_actions(gym.spaces.Box(0, 5, (2,), int)), "Box of real numbers"),
        (lambda obs: 1, Dials, r"takes continuous actions of shape \(2,\)"),
        (lambda obs: obs * np.nan, Dials, "NaN"),
        (lambda obs: 0.5 * balance(obs), "CartPole-v1", "chose 0.5"),
    ],
)
def test_bad_input_is_named(agent, env, message):
    with pytest.raises(brittle.InputError, match=message):
        brittle.evaluate(agent, env, episodes=1)


def test_an_agent_of_the_other_kind_or_with_other_bounds_is_refused(dials, balancer):
    own = linear(dials, np.eye(2))
    wider = replace(own, actions=BoxActions.of(gym.spaces.Box(-20, 20, (2,))))
    for agent, env, message in (
        (own, "CartPole-v1", "has continuous"),
        (balancer, Dials, "has 2 discrete"),
        (wider, Dials, "from -20 to 20"),
    ):
        with pytest.raises(brittle.InputError, match=message):
            brittle.evaluate(agent, env)


def test_what_needs_discrete_actions_says_so():
    demos = brittle.record(set_dials, Dials, steps=50)
    for command in (
        lambda: brittle.train("dqn", Dials),
        lambda: brittle.byzantine(Dials, jobs=1),
        lambda: brittle.clone(demos, Dials, method="dqfd"),
        lambda: brittle.FaultyEnv(Dials(), "random", 0.5),
    ):
        with pytest.raises(brittle.InputError, match="discrete actions"):
            command()


def test_a_function_that_filters_its_output_has_hidden_state_and_a_noisy_one_has_not():
    last, rng = [0], np.random.default_rng(0)

    def filtered(obs):
        last[0] = 0.5 * last[0] + 0.5 * set_dials(obs.reshape(2))
        return last[0]

    with pytest.raises(brittle.InputError, match=r"hidden state.*Give a class"):
        brittle.load_agent(filtered, Dials)
    assert brittle.load_agent(lambda obs: set_dials(obs) + rng.normal(0, 0.01, obs.shape), Dials).is_random


def test_a_second_audit_in_one_process_survives_mujoco_without_a_display(tmp_path):
    pytest.importorskip("mujoco")
    script = """
import brittle, numpy as np
for out in "ab":
    results = brittle.audit(
        lambda obs: np.clip(obs[..., 1:2] * 10 + obs[..., 3:4], -3, 3), "InvertedPendulum-v5", only="timing",
        preset="quick", episodes=3, steps=100, max_steps=30, budgets=[9], out=out, jobs=1, progress=False,
    )
    assert "forced_actions" in results.findings
"""
    headless = {name: value for name, value in os.environ.items() if "DISPLAY" not in name}
    process = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=headless, capture_output=True, check=False
    )
    assert process.returncode == 0, process.stderr
