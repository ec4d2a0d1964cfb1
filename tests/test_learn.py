import os
import subprocess
import sys
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toys import Beacon, Constant

import brittle
from brittle.agents.policy import RandomPolicy
from brittle.demos.base import Demonstrations
from brittle.envs.actions import DiscreteActions
from brittle.envs.batch import training_env
from brittle.envs.source import open_env
from brittle.envs.survey import survey
from brittle.learn import copying, dqn, losses
from brittle.learn.actor_critic import a2c_config
from brittle.learn.driver import train
from brittle.learn.replay import Replay, Replayed, SumTree
from brittle.learn.rollout import Playing, Transitions, roll_out
from brittle.learn.task import Task
from brittle.learn.values import evaluate_policy
from brittle.networks.distributions import Categorical
from brittle.networks.products import add_bias, clipped, convolve, multiply
from brittle.runs.context import Context
from brittle.scoring.record import watch

array = jnp.array


def test_double_q_values_the_online_choice():
    assert losses.double_q_target(array(1.0), array(0.5), array([10.0, 4.0]), array(1)) == 3


def test_td_loss_is_quadratic_then_linear():
    assert losses.td_loss(array([0.0, 2.0]), array(1), array(2.5)) == 0.125
    assert losses.td_loss(array([0.0, 2.0]), array(1), array(5.0)) == 2.5


@pytest.mark.parametrize(("q", "expected"), [([1.0, 2.0, 0.0], 0), ([1.5, 2.0, 0.0], 0.3), ([3.0, 2.0, 0.0], 1.8)])
def test_the_margin_is_inside_the_max(q, expected):
    assert losses.large_margin_loss(array(q), array(1), 0.8) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("terminated", "last", "expected"),
    [([0, 0, 0], [0, 0, 0], (3, 0.125, 2)), ([0, 1, 0], [0, 1, 0], (2, 0, 1)), ([0, 0, 1], [0, 1, 1], (2, 0.25, 1))],
    ids=["running", "terminal", "time limit"],
)
def test_n_step_return(terminated, last, expected):
    assert losses.n_step_return(array([1.0, 2.0, 4.0]), array(terminated, bool), array(last, bool), 0.5) == expected


def test_advantages_stop_at_a_time_limit_but_bootstrap_from_it():
    values, successors, rewards, discounts = array([1.0, 2, 3]), array([2.0, 8, 4]), jnp.ones(3), array([0.5, 0.5, 0.0])
    found = losses.advantages(values, rewards, discounts, successors, array([False, True, False]), 1.0)
    assert found.tolist() == [1 + 0.5 * (1 + 0.5 * 8) - 1, 1 + 0.5 * 8 - 2, 1 - 3]


def test_ppo_and_entropy_terms():
    found = losses.clipped_surrogate_loss(array([1.5, 1.5, 0.5, 0.5]), array([1.0, -1, 1, -1]), 0.2)
    np.testing.assert_allclose(found, [-1.2, 1.5, -0.5, 0.8])
    assert Categorical(jnp.log(array([0.5, 0.25, 0.25]))).entropy() == pytest.approx(1.5 * np.log(2))


@pytest.fixture(scope="module")
def lesson(cartpole):
    """A batch, two sets of weights, and their Q-values."""
    demos = watch(cartpole.source, RandomPolicy(DiscreteActions(2)), 10, 0)
    rng, learner = np.random.default_rng(0), cartpole.new_dqn(dqn.DQFD, 0, demos=demos)
    online, target = (
        learner.start.parameters() + rng.normal(0, 0.1, learner.start.parameters().shape) for _ in range(2)
    )
    obs = jnp.asarray(cartpole.survey.observations[:24].reshape(3, 8, 4))
    rewards, discounts = array(rng.normal(size=(2, 8))), array(rng.choice([0, 0.9], (2, 8)))
    batch = Replayed(obs[0], array(rng.integers(2, size=8)), jnp.arange(8) < 3, rewards, discounts, obs[1:], None)

    def q(weights, obs):
        return np.asarray(learner.network(dqn.DQNState(weights, None, None, None, None))(obs))

    def naive_td(horizon):
        chosen = q(online, batch.next_obs[horizon]).argmax(1)
        wanted = rewards[horizon] + discounts[horizon] * q(target, batch.next_obs[horizon])[range(8), chosen]
        error = np.abs(wanted - q(online, batch.obs)[range(8), np.asarray(batch.action)])
        return np.where(error < 1, error**2 / 2, error - 0.5)

    return learner, online, target, batch, q(online, batch.obs), naive_td


def test_dqfd_without_its_extra_terms_is_double_dqn(lesson):
    learner, online, target, batch, _, naive_td = lesson
    plain = replace(learner, config=replace(dqn.DQFD, n_step_weight=0, margin_weight=0, l2_weight=0))
    assert plain.loss(online, target, batch, jnp.ones(8))[0] == pytest.approx(naive_td(0).mean(), rel=1e-4)


def test_dqfd_adds_four_losses_and_only_demonstrations_get_the_margin(lesson):
    learner, online, target, batch, q, naive_td = lesson
    actions, weights = np.asarray(batch.action), np.linspace(0.2, 1, 8)
    margins = np.maximum(q[range(8), 1 - actions] + 0.8 - q[range(8), actions], 0)
    assert margins[:3].any() and margins[3:].any()
    expected = np.mean(weights * (naive_td(0) + naive_td(1) + margins * (np.arange(8) < 3))) + 1e-5 * np.sum(online**2)
    assert learner.loss(online, target, batch, array(weights))[0] == pytest.approx(float(expected), rel=1e-4)


def test_the_sum_tree_samples_as_a_flat_table_does():
    rng, masses = np.random.default_rng(0), np.zeros(50)
    tree = SumTree.of(masses)
    for _ in range(10):
        rows = rng.choice(50, 4, replace=False)
        masses[rows] = rng.choice([0, 0.5, 3], 4)
        tree = tree.set(array(rows), array(masses[rows]))
    noise = rng.random((3, 100_000), np.float32)
    noise[:, :2] = [0, 1 - 2**-24]
    rows, found = tree.sample(array(noise))
    np.testing.assert_array_equal(found, masses[rows])
    assert found.min() > 0
    np.testing.assert_allclose(np.bincount(rows, minlength=50) / 100_000, masses / masses.sum(), atol=0.004)


_add, _read = jax.jit(Replay.add), jax.jit(Replay.read, static_argnums=(2, 3, 4))


@given(st.lists(st.lists(st.sampled_from("...tx"), min_size=2, max_size=2), min_size=1, max_size=14))
def test_replay_agrees_with_a_naive_twin(endings):
    """Two workers fill 9 rows beside 4 demonstrations. A step's observation and reward are its serial number."""
    serials, last = np.arange(4.0, dtype=np.float32), np.array([False, True, False, True])
    demos = Demonstrations(
        serials, np.zeros(4, np.int32), serials, serials + 0.5, last & (serials == 1), last, np.ones(4, bool)
    )
    replay, streams = Replay.holding(demos, 13, serials[0]), [list(zip(serials, ".t.x", strict=True)), [], []]
    for step, pair in enumerate(endings):
        numbers, marks = np.float32([4 + 2 * step, 5 + 2 * step]), np.array(pair)
        replay = _add(
            replay,
            Transitions(numbers, np.zeros(2, int), numbers, numbers + 0.5, marks == "t", marks == "x"),
        )
        for stream, entry in zip(streams[1:], zip(numbers, pair, strict=True), strict=True):
            stream.append(entry)
    batch, held = _read(replay, np.arange(13), 3, 0.5, 2), min(13, 4 + 2 * len(endings))
    assert sorted(batch.obs[:held]) == [0, 1, 2, 3, *range(4, 4 + 2 * len(endings))[-9:]]
    assert (replay.tree.leaves.ravel() > 0).sum() == held
    for row in range(held):
        stream, start = next((s, i) for s in streams for i, (serial, _) in enumerate(s) if serial == batch.obs[row])
        for horizon, n in enumerate((1, 3)):
            total = 0
            for k, (serial, mark) in enumerate(stream[start : start + n]):
                total, discount = total + 0.5**k * serial, 0.5 ** (k + 1) * (mark != "t")
                if mark != ".":
                    break
            assert (batch.reward[horizon, row], batch.discount[horizon, row], batch.next_obs[horizon, row]) == (
                total,
                discount,
                serial + 0.5,
            )
        assert batch.is_demo[row] == (row < 4)


@pytest.mark.parametrize(("how", "value"), [("terminated", 1), ("truncated", 2)])
def test_a_time_limit_bootstraps_and_a_terminal_state_does_not(how, value):
    """One-step episodes that pay 1, at γ = 0.5."""
    source = open_env(lambda: Constant(how))
    task, one = Task(source, survey(source)), jnp.ones((1, 1))
    with training_env(source, 1) as env:
        learner = task.new_dqn(
            dqn.DQNConfig(gamma=0.5, target_period=100, learning_starts=0, n_step=3, capacity=3000), 0
        )
        assert train(learner, env, 3000, 0).network(one).max() == pytest.approx(value, abs=0.1)
        a2c = task.new_a2c(0)
        a2c = replace(
            a2c,
            reward_scale=jnp.float32(1),
            config=replace(a2c.config, gamma=0.5, learning_rate=optax.linear_schedule(0.01, 0.0, 100)),
        )
        parameters = train(a2c, env, 4000, 0).learner_state.parameters
        assert a2c.outputs(parameters, one[None])[1][0, 0] == pytest.approx(value, abs=0.1)


@pytest.mark.parametrize(("filters", "stride"), [(5, 3), (32, 2), (32, 1)])
def test_convolution_by_patches_is_a_convolution(filters, stride, monkeypatch):
    x = jax.random.normal(jax.random.key(0), (2, 11, 14, 3))
    weight = jax.random.normal(jax.random.key(1), (4, 4, 3, filters))

    def value_and_gradients():
        value, backwards = jax.vjp(lambda x, weight: convolve(x, weight, stride), x, weight)
        return value, *backwards(jnp.sin(value))

    by_patches = value_and_gradients()
    monkeypatch.setattr("brittle.networks.products.is_on_cpu", lambda: False)
    for found, expected in zip(by_patches, value_and_gradients(), strict=True):
        np.testing.assert_allclose(found, expected, atol=2e-3)


def test_a_gradient_from_the_acting_pass_is_the_gradient():
    source = open_env(Beacon)
    a2c, key = Task(source, survey(source)).new_a2c(0), jax.random.key(0)
    state = a2c.init(key)
    with training_env(source, 3) as env:
        playing, draws = Playing.of(*env.reset(key)), env.draw(key, (1, 5))[0]
        _, batch, _ = roll_out(a2c.actor(state, 0.0), env, playing, jax.random.uniform(key, (5, 3)), draws)
    reused, afresh = (
        a2c.gradient(state, steps, jnp.ones(3, bool), 0.0)[0] for steps in (batch, batch._replace(preactivations=()))
    )
    assert len(batch.preactivations) == 3 and np.abs(afresh[:100]).max() > 1e-4
    np.testing.assert_allclose(reused, afresh, atol=1e-6)


def test_the_forms_for_large_networks_equal_the_plain_ones():
    rows, weight = jax.random.normal(jax.random.key(0), (3, 2000)), jax.random.normal(jax.random.key(1), (2000, 501))

    def gradients(layer):
        return jax.grad(lambda *operands: jnp.mean(layer(*operands) ** 2), (0, 1, 2))(rows, weight, weight[0])

    fast, plain = gradients(lambda x, w, b: add_bias(multiply(x, w), b)), gradients(lambda x, w, b: x @ w + b[None])
    for found, expected in zip(fast, plain, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)
    np.testing.assert_allclose(clipped(weight.ravel(), 2.0), 2 * weight.ravel() / np.linalg.norm(weight), rtol=1e-3)
    np.testing.assert_array_equal(clipped(weight.ravel(), 1e4), weight.ravel())


def test_the_paper_networks_update_is_the_same_on_any_number_of_threads():
    program = """
import hashlib, jax, numpy as np
from brittle import networks as n
from brittle.envs.actions import DiscreteActions
from brittle.learn import actor_critic as ac
from brittle.learn.rollout import Transitions
networks = ac.new_networks(n.make_inputs((84, 84, 4), scale=255, image=True), 6, 0, n.NATURE_CNN)
a2c = ac.A2C(*networks, 1.0, ac.a2c_config("image", DiscreteActions(6), "paper"), DiscreteActions(6))
rng, never = np.random.default_rng(0), np.zeros((5, 16), bool)
state, update = a2c.init(None), jax.jit(ac.A2C.update)
for frames in rng.integers(255, size=(4, 5, 16, 4, 84, 84), dtype=np.uint8):
    batch = Transitions(frames, frames[..., 0, 0, 0] % 6, rng.random((5, 16)), frames, never, never)
    state = update(a2c, state, batch, (), 0.0)
print(hashlib.sha256(np.asarray(state.parameters)).hexdigest())
"""
    alone, together = (
        subprocess.check_output([sys.executable, "-c", program], env=os.environ | {"PJRT_NPROC": threads})
        for threads in "13"
    )
    assert alone == together


def test_on_images_the_rate_falls_in_the_last_fifth():
    config = a2c_config("image", DiscreteActions(6), "compact")
    np.testing.assert_allclose([config.learning_rate(at) for at in (0, 80, 90, 100)], [1e-3, 1e-3, 5e-4, 0], 1e-5)
    assert config == a2c_config("image", DiscreteActions(6), "compact")  # else each run would compile anew


def test_on_images_the_policy_gradient_is_in_units_of_the_usual_advantage():
    source = open_env(Beacon)
    a2c, key = Task(source, survey(source)).new_a2c(0), jax.random.key(0)
    a2c = replace(a2c, config=replace(a2c.config, value_weight=0, entropy_weight=optax.constant_schedule(0)))
    state = a2c.init(key)._replace(advantage_square=jnp.float32(1))
    with training_env(source, 3) as env:
        playing, draws = Playing.of(*env.reset(key)), env.draw(key, (1, 5))[0]
        _, batch, _ = roll_out(a2c.actor(state, 0.0), env, playing, jax.random.uniform(key, (5, 3)), draws)
    usual, large = (
        a2c.gradient(state._replace(advantage_square=jnp.float32(square)), batch, jnp.ones(3, bool), 0.0)
        for square in (1, 4)
    )
    np.testing.assert_allclose(usual.vector, 2 * large.vector, rtol=1e-4, atol=1e-7)
    onward = a2c.update(state, batch, (), 0.0).advantage_square
    assert usual.advantage_square > 0 and onward == pytest.approx(0.995 + 0.005 * usual.advantage_square)


@pytest.mark.parametrize(("algorithm", "steps"), [("dqn", 20_000), ("a2c", 100_000), ("ppo", 60_000)])
def test_each_algorithm_learns_cartpole(algorithm, steps, tmp_path):
    brittle.train(algorithm, "CartPole-v1", steps=steps, out=tmp_path / "agent", progress=False)
    assert brittle.evaluate(tmp_path / "agent", episodes=10).mean > 200  # random play scores about 22


def test_pretraining_alone_copies_the_agent(cartpole, balancer):
    demos, unseen = watch(cartpole.source, balancer.policy, 2000, 0), watch(cartpole.source, balancer.policy, 2000, 1)
    for copy in (
        copying.copy_by_dqfd(cartpole, demos, 1, 0, Context())[0],
        copying.copy_by_cloning(cartpole, demos, 0),
    ):
        assert (copy.act(unseen.observations) == unseen.actions).mean() > 0.9


def test_policy_evaluation_values_the_agent_not_the_best_policy():
    """Only action 2 pays, and the agent never takes it: Q is 1 for that action and 0 for the others."""
    agent, source = brittle.load_agent(lambda obs: np.zeros(len(obs)), "toys:Noise"), open_env("toys:Noise")
    task = Task(source, survey(source))
    values = evaluate_policy(task, agent.policy, 8000, 0, Context())
    np.testing.assert_allclose(values(task.survey.observations[:200]).mean(0), [0, 0, 1], atol=0.25)


def test_the_host_calls_that_a_gpu_uses_give_the_same_training(monkeypatch):
    source = open_env("toys:Noise")
    learner = Task(source, survey(source)).new_a2c(0)

    def trained():
        with training_env(source, 3) as env:
            return train(learner, env, 300, 0).network.parameters()

    on_cpu = trained()
    jax.clear_caches()
    monkeypatch.setattr("brittle.callbacks.is_on_cpu", lambda: False)
    np.testing.assert_allclose(trained(), on_cpu, atol=1e-5)
    jax.clear_caches()
