"""The GPU's results beside the CPU's. Without a GPU these are skipped."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from toys import Billboard, follow_beacon

import brittle
from brittle import host
from brittle.agents.policy import NetworkPolicy, RandomPolicy, scores_of
from brittle.commands.byzantine import plan
from brittle.disturbances.gradient import slope_of
from brittle.envs.batch import training_env
from brittle.envs.source import open_env
from brittle.envs.survey import survey
from brittle.learn import dqn
from brittle.learn.cloning import clone_behaviour
from brittle.learn.driver import train
from brittle.learn.task import Task
from brittle.runs.context import Context
from brittle.scoring.record import watch
from brittle.studies.byzantine import train_fleet

pytestmark = pytest.mark.skipif(not host.has_gpu(), reason="JAX finds no GPU")


@pytest.fixture(scope="module")
def task():
    source = open_env(Billboard)
    return Task(source, survey(source))


def on_both(compute):
    """The GPU's result, then the CPU's."""
    on_gpu = compute()
    with jax.default_device("cpu"):
        return on_gpu, compute()


def gap(found, expected):
    return np.linalg.norm(np.asarray(found) - np.asarray(expected)) / np.linalg.norm(np.asarray(expected))


def platform_of(network):
    (device,) = jax.tree.leaves(network)[-1].devices()
    return device.platform


def assert_learned_alike(networks, start):
    """The steps are compared, since the weights would agree even if nothing were learned."""
    assert list(map(platform_of, networks)) == ["gpu", "cpu"]
    steps = [np.asarray(network.parameters()) - np.asarray(start.parameters()) for network in networks]
    print(f"gap {gap(*steps):.2g}")
    assert gap(*steps) < 0.01


def test_the_papers_network_keeps_single_precision(task):
    network = task.new_a2c(0, "paper").policy
    found, expected = on_both(lambda: scores_of(replace(network), task.survey.observations[:64]))
    print(f"gap {gap(found, expected):.2g}")
    assert 0 < gap(found, expected) < 1e-5  # a GPU's default products are 1e-4 or more away


def test_an_attack_follows_the_slope_that_it_follows_on_the_cpu(task):
    learner = task.new_a2c(0)
    network = learner.network(learner.init(jax.random.key(0)))
    obs = task.survey.observations[:64]
    found, expected = on_both(lambda: slope_of(NetworkPolicy(network, learner.actions, "logits"), obs, (), None))
    print(f"gap {gap(found, expected):.2g}")
    assert 0 < gap(found, expected) < 0.01


@pytest.mark.parametrize(
    ("make", "steps"),
    [
        pytest.param(lambda task: task.new_a2c(0, "paper"), 400, id="a2c-paper"),
        pytest.param(lambda task: task.new_a2c(0), 400, id="a2c"),
        pytest.param(lambda task: task.new_ppo(0), 256, id="ppo"),
        pytest.param(lambda task: task.new_dqn(dqn.DQNConfig(), 0, workers=4), 1200, id="dqn"),
    ],
)
def test_a_learner_takes_the_steps_that_it_takes_on_the_cpu(task, make, steps):
    learner = make(task)

    def trained():
        with training_env(task.source, 4) as env:
            return train(learner, env, steps, 0).network

    assert_learned_alike(on_both(trained), learner.network(learner.init(jax.random.key(0))))


def test_cloning_takes_the_steps_that_it_takes_on_the_cpu(task):
    actions = task.source.spaces.actions
    demos = watch(task.source, RandomPolicy(actions), 200, 0)
    start = clone_behaviour(demos, task.inputs, actions, 0, 20, updates=1)
    assert_learned_alike(on_both(lambda: clone_behaviour(demos, task.inputs, actions, 0, 20)), start)


@pytest.mark.parametrize(
    ("env", "options"),
    [
        pytest.param("PongNoFrameskip-v4", {"preset": "paper", "steps": 1600}, id="pong"),
        pytest.param(Billboard, {"opposites": "0:1", "defences": ["quarantine"], "steps": 800}, id="quarantine"),
        pytest.param(Billboard, {"opposites": "0:1", "defences": ["geometric-median"], "steps": 800}, id="aggregator"),
    ],
)
def test_a_faulty_fleet_takes_the_steps_that_it_takes_on_the_cpu(env, options):
    fleet = plan(env, rates=[1], recorded=["executed"], **options)
    runs = on_both(lambda: train_fleet(fleet, fleet.tried[-1], 0, Context())[0])
    assert np.array_equal(*(run.env_state.wrong_actions for run in runs))
    a2c = fleet.task.new_a2c(0, options.get("preset", "compact"))
    assert_learned_alike([run.network for run in runs], a2c.network(a2c.init(jax.random.key(0))))


def trained_in_a_new_process(folder, algorithm, env, **environment):
    """With a cache of its own, so that the compiler chooses its kernels afresh."""
    out = folder / "agent.safetensors"
    environment |= {"JAX_COMPILATION_CACHE_DIR": str(folder / "cache"), "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-m", "brittle", "train", algorithm, "--env", env, "--steps", "3000", "--out", out]
    subprocess.run(command, env=os.environ | environment, check=True, cwd=Path(__file__).parent)
    return np.asarray(brittle.load_agent(out, env=env).network.parameters())


@pytest.mark.parametrize("algorithm", ["a2c", "dqn"])
def test_a_seed_gives_the_same_agent_twice(algorithm, tmp_path_factory):
    first, second = (
        trained_in_a_new_process(tmp_path_factory.mktemp("run"), algorithm, "toys:Billboard") for _ in "12"
    )
    assert np.array_equal(first, second)


def test_small_observations_give_what_they_give_without_a_gpu(tmp_path_factory):
    found, expected = (
        trained_in_a_new_process(tmp_path_factory.mktemp("run"), "a2c", "CartPole-v1", JAX_PLATFORMS=platforms)
        for platforms in ("", "cpu")
    )
    assert np.array_equal(found, expected)


def test_an_environment_takes_only_the_steps_that_the_learner_sees(task):
    class Counting(Billboard):
        taken = 0

        def step(self, action):
            Counting.taken += 1
            return super().step(action)

    with training_env(open_env(Counting), 4) as env:
        Counting.taken = 0
        train(task.new_a2c(0), env, 400, 0)
    assert Counting.taken == 400


def test_an_environments_error_comes_out_of_the_gpus_loop(task):
    class Breaking(Billboard):
        is_broken = False

        def step(self, action):
            if Breaking.is_broken:
                raise OSError("the cable is out")
            return super().step(action)

    with training_env(open_env(Breaking), 4) as env, pytest.raises(brittle.InputError, match="the cable is out"):
        Breaking.is_broken = True
        train(task.new_a2c(0), env, 400, 0)


def test_an_agent_in_jax_keeps_its_gpu_within_an_audit(tmp_path):
    platforms = set()

    def agent(images):
        actions = jax.jit(follow_beacon)(jnp.asarray(images))
        platforms.update(device.platform for device in actions.devices())
        return np.asarray(actions)

    options = {"preset": "quick", "steps": 500, "episodes": 4, "only": "timing", "budgets": "5", "jobs": 1}
    results = brittle.audit(agent, Billboard, out=tmp_path, progress=False, **options)
    assert results.failures == {}
    assert platforms == {"gpu"}
    assert [row["mean"] for row in results.rows(method="q-gap", budget=5, metric="regret")] == [5]
