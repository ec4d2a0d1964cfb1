import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from brittle.runs.runtime import jax_environment

os.environ |= jax_environment() | {"JAX_NUMPY_RANK_PROMOTION": "raise"}
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("seeded")

TESTS = Path(__file__).parent


@pytest.fixture(scope="session")
def real():
    folder = TESTS.parent.parent / "shared" / "real"
    if not folder.is_dir():
        pytest.skip("the public agents and logs in ../shared/real are absent")
    return folder


@pytest.fixture(scope="session")
def cartpole():
    from brittle.envs.source import open_env
    from brittle.envs.survey import survey
    from brittle.learn.task import Task

    source = open_env("CartPole-v1")
    return Task(source, survey(source))


@pytest.fixture(scope="session")
def balancer(cartpole):
    """The linear controller of `toys.balance`, as a network."""
    import jax.numpy as jnp
    from toys import BALANCING_GAINS

    from brittle.networks import Dense, Network, make_inputs

    weight = jnp.stack([-BALANCING_GAINS, BALANCING_GAINS], axis=1)
    return cartpole.agent(Network.chain(make_inputs((4,)), [Dense(weight, jnp.zeros(2))]), "logits")


@pytest.fixture(scope="session")
def balancer_file(balancer, tmp_path_factory):
    import brittle

    path = tmp_path_factory.mktemp("agent") / "balancer.safetensors"
    brittle.save_agent(balancer, path)
    return path


@pytest.fixture
def cli(tmp_path):
    """Runs the command line in a process of its own, in an empty folder."""

    def run(*arguments):
        command = [sys.executable, "-m", "brittle", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=False)

    return run
