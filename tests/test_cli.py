import json
import subprocess
import sys
from pathlib import Path

import pytest

import brittle

AGENTS = Path(__file__).parent / "fixtures" / "agents"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["audit", "absent.zip", "--env", "CartPole-v1"], "No such file"),
        (["audit", Path(__file__), "--env", "CartPole-v1"], "corrupt"),
        (["audit", AGENTS / "qrdqn.zip", "--env", "CartPole-v1"], "does not fit"),
        (["audit", AGENTS / "continuous.zip", "--env", "CartPole-v1"], "continuous actions"),
        (["audit", AGENTS / "qrdqn.zip", "--env", "Nothing-v0"], "Unknown environment"),
        (["audit", "--only", "clone,magic"], "--only cannot be 'magic'"),
        (["audit", "--epsilons", "-1"], "--epsilons"),
        (["audit", "--require", "speed>=1"], "forced_actions"),
        (["byzantine", "--env", "CartPole-v1", "--rates", "20"], "from 0 to 1"),
        (["train", "sarsa", "--env", "CartPole-v1", "--out", "agent"], "'dqn', 'a2c' or 'ppo'"),
        (["reproduce", "everything"], "'imitation' or 'byzantine'"),
        (["reproduce", "imitation", "--only", "pong"], "--only"),
        (["report", "."], "no results.json"),
    ],
)
def test_bad_input_exits_2_with_one_message_and_writes_nothing(cli, tmp_path, arguments, message):
    process = cli(*arguments)
    assert (process.returncode, process.stdout, process.stderr.count("\n")) == (2, "", 1)
    assert message in process.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("arguments", [["--help"], ["audit", "--help"], ["audit", "--seeds", "0"]])
def test_help_and_argument_errors_do_not_import_jax(arguments):
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "brittle", *arguments], capture_output=True, text=True, check=False
    )
    assert "brittle.settings" in process.stderr and "jax" not in process.stderr


def test_record_clone_evaluate(cli, balancer_file):
    assert cli("record", balancer_file, "--steps", 1200, "--out", "demos.npz").returncode == 0
    copy = json.loads(
        cli(
            "clone", "demos.npz", "--env", "CartPole-v1", "--method", "bc", "--episodes", 5, "--out", "copy", "--json"
        ).stdout
    )
    assert (copy["steps"], copy["episodes"]) == (1200, 3) and copy["return"] > 400
    scored = json.loads(cli("evaluate", "copy", "--episodes", 5, "--json").stdout)
    assert scored["low"] <= scored["mean"] == copy["return"] <= scored["high"]
    flipped = cli("evaluate", "copy", "--episodes", 1, "--env-kwargs", "sutton_barto_reward=True", "--json").stdout
    assert json.loads(flipped)["returns"] in ([0], [-1])


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(brittle.InputError, match=r'pip install "\.\[onnx\]"'):
        brittle.load_agent(AGENTS / "scores.onnx", "toys:Noise")


def test_a_second_run_reuses_compiled_code(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("JAX_LOG_COMPILES", "1")
    first, second = (
        cli("train", "a2c", "--env", "CartPole-v1", "--steps", 80, "--seed", seed, "--out", "agent").stderr
        for seed in (0, 1)
    )
    hit = "cache hit for 'jit__run_chunk'"
    assert hit not in first and hit in second
