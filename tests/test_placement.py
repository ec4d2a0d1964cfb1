"""Which work goes to a GPU. A second CPU device stands in for one."""

import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import pytest

from brittle import InputError, host

SCRIPT = """
import json
import jax
import jax.numpy as jnp
from brittle import host
from brittle.envs.batch import training_env
from brittle.envs.source import open_env
from brittle.envs.survey import survey
from brittle.learn.driver import train
from brittle.learn.task import Task
from brittle.learn.validation import Validation

jax.config.update("jax_default_device", jax.devices()[1])
host.has_gpu = lambda: True
seen = {}

def note(name, array):
    seen[name] = "gpu" if array.devices() == {jax.devices()[1]} else "cpu"
    return 0.0

for name in ("CartPole-v1", "toys:Billboard"):
    source = open_env(name)
    with training_env(source, 2) as env:
        validation = Validation(lambda _: note(f"the user's code, {name}", jnp.zeros(1)), checkpoints=1)
        trained = train(Task(source, survey(source)).new_a2c(0), env, 10, 0, validation=validation)
    note(name, trained.learner_state.parameters)
note("afterwards", jnp.zeros(1))
print(json.dumps(seen))
"""


@pytest.fixture(scope="module")
def placed():
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-c", SCRIPT]
    return json.loads(subprocess.check_output(command, env=environment, cwd=Path(__file__).parent))


def test_only_large_observations_are_learned_on_the_gpu(placed):
    assert (placed["CartPole-v1"], placed["toys:Billboard"]) == ("cpu", "gpu")


def test_the_users_own_code_keeps_its_device(placed):
    assert placed["the user's code, CartPole-v1"] == placed["afterwards"] == "gpu"


def test_a_gpu_without_the_cpu_is_refused(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(type(jax.config), "jax_platforms", "cuda")
    with pytest.raises(InputError, match="JAX_PLATFORMS=cuda,cpu"), host.numerics():
        pass
