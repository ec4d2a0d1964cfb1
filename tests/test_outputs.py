"""Nothing is lost, and nothing leaks."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from toys import Gauge, Noise, read_gauge

import brittle
from brittle import InputError
from brittle.redaction import redacted

AGENTS = Path(__file__).parent / "fixtures" / "agents"
STATISTICS = "rl_model_vecnormalize_128_steps.pkl"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("out", ["run/rl_model_128_steps.zip", f"run/../run/{STATISTICS}", "soft", "hard", "env.py"])
def test_no_output_replaces_an_input(out):
    shutil.copytree(AGENTS / "normalised", "run")
    Path("env.py").write_text("from toys import Noise")
    Path("soft").symlink_to("run/rl_model_128_steps.zip")
    os.link("run/rl_model_128_steps.zip", "hard")
    before = Path(out).read_bytes()
    with pytest.raises(InputError, match="overwrite the input"):
        brittle.record("run/rl_model_128_steps", "env.py:Noise", steps=5, out=out, force=True)
    assert Path(out).read_bytes() == before


@pytest.mark.parametrize("name", ["log.csv", "log.npz"])
def test_only_its_own_files_are_replaced_without_force(name, balancer):
    for steps in (5, 6):
        brittle.record(read_gauge, Gauge, steps=steps, out=name)
    with pytest.raises(InputError, match="overwrite the input"):
        brittle.clone(name, Gauge, out=f"./{name}", force=True)
    with Path(name).open("ab" if name == "log.csv" else "wb") as file:
        file.write(b"the user's own")
    for write in (
        lambda: brittle.record(read_gauge, Gauge, steps=5, out=name),
        lambda: brittle.train("ppo", Gauge, out=name),
        lambda: brittle.save_agent(balancer, name),
    ):
        with pytest.raises(InputError, match="--force"):
            write()
    assert Path(name).read_bytes().endswith(b"the user's own")
    brittle.save_agent(balancer, name, force=True)
    brittle.save_agent(balancer, name)


def test_a_run_folder_refers_to_the_agent_and_holds_none_of_its_weights(balancer):
    agent = replace(balancer, outputs="values")  # so that CRoP's values are its own network too
    brittle.save_agent(agent, "secret.safetensors")
    options = {"preset": "quick", "episodes": 2, "steps": 500, "demo_counts": 50, "jobs": 1, "progress": False}
    brittle.audit("secret.safetensors", "CartPole-v1", only="crop", omegas=0.5, out="run", **options)
    weights = np.asarray(agent.network.operations[0].weight).tobytes()
    assert weights in Path("secret.safetensors").read_bytes()
    assert not [path for path in Path("run").rglob("*") if path.is_file() and weights in path.read_bytes()]

    observations = np.repeat([[0, 0, 0, 0.1], [0, 0, 0, 1.0]], 100, axis=0)
    file = "run/networks/crop-omega-0.5.safetensors"
    expected = brittle.crop(agent, "run/networks/crop-values.safetensors", 0.5).act(observations, rng=0)
    assert 0.6 < expected.mean() < 0.9
    brittle.save_agent(brittle.load_agent(file), "whole")
    Path("secret.safetensors").rename("moved")
    with pytest.raises(InputError, match=r"secret\.safetensors"):
        brittle.load_agent(file)
    brittle.save_agent(replace(agent, network=agent.network.then(-np.eye(2))), "secret.safetensors")
    with pytest.raises(InputError, match="has changed"):
        brittle.load_agent(file)
    Path("moved").rename("run/networks/secret.safetensors")
    for path in (file, "whole"):
        np.testing.assert_array_equal(brittle.load_agent(path).act(observations, rng=0), expected)
    assert safetensors.numpy.load_file(file) == {}


class Remote(Noise):
    def __init__(self, api_token, login):
        super().__init__()
        self.token = api_token

    def reset(self, *, seed=None, options=None):
        if seed == 7:
            raise ConnectionError(f"{self.token} was refused")
        return super().reset(seed=seed)


@pytest.mark.parametrize("episodes", [2, 8])
def test_secrets_are_stored_only_as_hashes(episodes):
    kwargs = {"api_token": "tok-12345", "login": {"user": "ada", "Password": "hunter22"}}
    options = {"preset": "quick", "steps": 300, "demo_counts": 20, "jobs": 1, "progress": False, "env_kwargs": kwargs}
    results = brittle.audit(lambda obs: 2, Remote, only="transfer", episodes=episodes, out="run", **options)
    stored = b"".join(path.read_bytes() for path in Path("run").rglob("*") if path.is_file())
    assert b"ada" in stored and b"tok-12345" not in stored and b"hunter22" not in stored
    assert bool(results.failures) == (episodes == 8)
    with pytest.raises(InputError, match="--env-kwargs api_token="):
        brittle.replay("run", lambda obs: 2, Remote)
    assert brittle.replay("run", lambda obs: 2, Remote, env_kwargs=kwargs).problems == []


def test_which_arguments_are_secrets():
    hidden = {"apiKey": "a", "AWS_SECRET": "b", "key": 1234, "auth": ["c", "d"], "url": "https://me:pw@host/path"}
    plain = {"gravity": -5, "keyboard": "us", "has_key": True, "author": "e", "url": "https://host/path"}
    assert all(redacted(hidden)[name] != value for name, value in hidden.items())
    assert redacted(plain) == plain
    assert redacted(redacted(hidden)) == redacted(hidden) != redacted(hidden | {"apiKey": "z"})
