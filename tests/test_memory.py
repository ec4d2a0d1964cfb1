"""Agents that remember."""

import threading

import gymnasium as gym
import jax.numpy as jnp
import numpy as np
import pytest
from toys import Corridor, Gauge, Recaller

import brittle
from brittle.disturbances.base import Attack
from brittle.disturbances.bounds import ErrorBound
from brittle.disturbances.gradient import PGD
from brittle.disturbances.queries import Queries
from brittle.disturbances.sensors import Steered
from brittle.envs.source import open_env
from brittle.envs.survey import survey
from brittle.learn.task import Task
from brittle.learn.values import evaluate_policy
from brittle.networks import MEMORY, Dense, Network, Node, make_inputs
from brittle.networks.operations import History
from brittle.runs.context import Context
from brittle.scoring.rollout import play


class Differencing:
    """Balances CartPole from its two positions alone."""

    previous = None

    def __call__(self, obs):
        now = np.float64(obs[::2])
        speeds = 0 * now if self.previous is None else (now - self.previous) / 0.02
        self.previous = now
        return int(now @ [0.1, 3.0] + speeds @ [0.3, 0.5] > 0)


def positions_only():
    env = gym.make("CartPole-v1", max_episode_steps=100)
    return gym.wrappers.TransformObservation(env, lambda obs: obs * np.float32([1, 0, 1, 0]), env.observation_space)


def test_each_episode_gets_an_instance_that_is_called_once_a_step():
    lengths = []

    class Counting(Recaller):
        def __call__(self, obs):
            assert obs.shape == (2,)
            lengths.append(len(self.seen))
            return super().__call__(obs)

    agent = brittle.load_agent(Counting, Corridor)
    lengths.clear()
    assert brittle.evaluate(agent, Corridor, episodes=30).returns == [1] * 30
    assert np.bincount(lengths).tolist() == [30] * 12


def test_an_episode_can_be_played_by_hand():
    agent = brittle.load_agent(Recaller, Corridor)
    left, right = agent.new_episode(), agent.new_episode()
    actions = [(left(np.float32([-1, 0])), right(np.float32([1, 0]))) for _ in range(12)]
    assert actions == [(0, 0)] * 11 + [(0, 1)]


def test_instances_that_share_their_memory_are_refused():
    class Shared(Differencing):
        shared = Differencing()

        def __init__(self):
            self.shared.previous = None

        def __call__(self, obs):
            return self.shared(obs)

    with pytest.raises(brittle.InputError, match="share state"):
        brittle.load_agent(Shared, "CartPole-v1")


@pytest.mark.parametrize(
    ("agent", "message"),
    [(type("Needy", (), {"__init__": lambda self, path: None}), "no arguments"), (type("Mute", (), {}), "__call__")],
)
def test_a_class_that_is_no_agent_is_refused(agent, message):
    with pytest.raises(brittle.InputError, match=message):
        brittle.load_agent(agent, Corridor)


def test_queries_leave_the_agents_memory_alone_even_where_it_cannot_be_copied_whole():
    class Locked(Differencing):
        def __init__(self):
            self.lock = threading.Lock()

    source = open_env(positions_only)
    agent, bound = brittle.load_agent(Locked, source), ErrorBound.of(np.full(4, 0.002), source.spaces)
    attack = Attack(Steered.away(Queries.of(agent.policy, bound, agent.actions, np.ones(4, bool), 0)), bound)
    played = play(source, agent.policy, range(3), attack, traces=True, frames=3)
    for trace, frames in zip(played.traces, played.frames, strict=True):
        fooled, left_alone = Differencing(), Differencing()
        assert list(map(fooled, frames.shown)) == trace.actions.tolist()
        assert (
            np.array(list(map(left_alone, frames.observations[:-1]))) != trace.actions
        ).tolist() == trace.perturbed.tolist()
        assert trace.perturbed.mean() > 0.2


def test_a_history_holds_what_it_says():
    history, memory = History(2, long=True), np.zeros((1, 9), np.float32)
    for value in (3, 5, 1):
        memory = history(np.float32([[value]]), memory)
    averages = [3.2 + 0.1 * (1 - 3.2), 3.02 + 0.01 * (1 - 3.02)]
    np.testing.assert_allclose(memory[0], [1, -4, 2, 3, *averages, 5, 1, 3], rtol=1e-6)


def test_pgd_attacks_a_network_in_the_state_that_it_has_put_it_in():
    """This agent goes by the change in its reading, so the way to fool it depends on what it was last shown."""
    source = open_env(Gauge)
    nodes = (Node(History(1), (0, MEMORY)), Node(Dense(jnp.array([[0, 0], [0, 1.0], [0, 0]]), jnp.zeros(2)), (1,)))
    agent = Task(source, survey(source)).agent(Network(make_inputs((1,)), nodes, (3,), 1), "logits")
    bound = ErrorBound.of(np.array([0.25]), source.spaces)
    played = play(
        source, agent.policy, [0], Attack(Steered.away(PGD(agent.model, bound)), bound), traces=True, frames=1
    )
    true, shown = (column[:20, 0] for column in played.frames[0])
    np.testing.assert_allclose((shown - true)[1:], np.where(true[1:] > shown[:-1], -0.25, 0.25))


@pytest.mark.parametrize(("agent", "env", "best"), [(Recaller, Corridor, 1), (Differencing, positions_only, 100)])
def test_a_copy_needs_its_history_and_gets_enough(agent, env, best, tmp_path):
    demos = brittle.record(agent, env, steps=1200)
    forgetful = brittle.clone(demos, env, method="bc", episodes=20)
    brittle.clone(demos, env, method="bc", memory=True, episodes=1, out=tmp_path / "copy")
    assert (
        forgetful.evaluation.mean
        < 0.8 * best
        < 0.95 * best
        < brittle.evaluate(tmp_path / "copy", env, episodes=20).mean
    )


def test_the_values_of_a_class_are_learned_with_a_memory():
    class Echo:
        """Right only where the reading repeats."""

        previous = 1

        def __call__(self, obs):
            answer, self.previous = int(self.previous > 0), obs[0]
            return answer

    source = open_env(Gauge)
    task = Task(source, survey(source))
    agent = brittle.load_agent(Echo, source)
    values = evaluate_policy(task, agent.policy, 8000, 0, Context())
    q = values(jnp.array([[-1.0], [1.0]]))
    assert values.memory_shape
    np.testing.assert_allclose(q[:, 1] - q[:, 0], [-1, 1], atol=0.4)


def test_an_audit_poisons_a_memory_that_no_early_action_betrays(tmp_path):
    """An error above 1 turns every cue round. One offset turns only half of them, which blind play matches."""
    options = {"preset": "quick", "episodes": 20, "steps": 2000, "jobs": 1, "progress": False, "out": tmp_path}
    results = brittle.audit(Recaller, Corridor, feature_bounds="1.2,0", **options)
    assert not results.failures
    assert (
        results.rows(method="worst", epsilon=1)[0]["mean"]
        == results.rows(method="evolved-error", epsilon=1)[0]["mean"]
        == 0
    )
    assert results.rows(method="offset", epsilon=1)[0]["mean"] > 0.2
    assert 1 / 1.2 <= results.findings["halving_epsilon"].value < 1.12 / 1.2
    assert results.findings["forced_actions"].value == 1
    assert results.rows(method="bc", demos=1000, metric="return")[0]["mean"] == 1
    assert brittle.replay(tmp_path, Recaller, Corridor).problems == []
