"""However the user's code ends, the command says where, exits with a failure, and leaves no process."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from toys import Constant, balance

import brittle
from brittle import InputError
from brittle.runs.context import Checkpoint, Context

PROGRAM = """
import ctypes, os, subprocess, sys
from pathlib import Path
from toys import Gauge, read_gauge

class Ending(Gauge):
    def __init__(self, how):
        super().__init__()
        self.how = how

    def reset(self, *, seed=None, options=None):
        self.doomed = seed == 1
        return super().reset(seed=seed)

    def step(self, action):
        if self.doomed and self.steps == 6:
            if self.how != "sys.exit":
                simulator = subprocess.Popen(["sleep", "600"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
                Path("pids").write_text(f"{os.getpid()} {simulator.pid}")
            {
                "sys.exit": lambda: sys.exit(0),
                "os._exit": lambda: os._exit(0),
                "segfault": lambda: ctypes.string_at(0),
                "hang": lambda: ctypes.PyDLL(None).sleep(600),  # in native code that holds the interpreter's lock
            }[self.how]()
        return super().step(action)
"""
AUDIT = "audit ending.py:read_gauge --env ending.py:Ending --preset quick --only transfer --episodes 2 --out run"


@pytest.fixture
def program(tmp_path, monkeypatch):
    (tmp_path / "ending.py").write_text(PROGRAM)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)


def has_ended(pid):
    for _ in range(100):
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.05)
    return False


@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.parametrize(
    ("how", "words"),
    [("sys.exit", "SystemExit"), ("os._exit", "exit status 0"), ("segfault", "Segmentation"), ("hang", "hung for 3 s")],
)
def test_an_environment_that_ends_badly(program, cli, tmp_path, how, words, jobs):
    timeout = ["--env-timeout", 3] if how == "hang" else []
    process = cli(*AUDIT.split(), "--env-kwargs", f"how={how}", "--jobs", jobs, *timeout)
    assert process.returncode == 1
    assert words in process.stderr and "step 7 of seed 1" in process.stderr and "Traceback" not in process.stderr
    assert how == "sys.exit" or all(has_ended(int(pid)) for pid in (tmp_path / "pids").read_text().split())


def test_a_worker_stuck_in_native_code_ends_with_its_parent(program, tmp_path):
    command = [sys.executable, "-m", "brittle", *AUDIT.split(), "--env-kwargs", "how=hang", "--jobs", "2"]
    pids = tmp_path / "pids"
    with subprocess.Popen(command, cwd=tmp_path) as process:
        while not (pids.exists() and pids.read_text()):
            assert process.poll() is None
            time.sleep(0.05)
        process.kill()
    worker, simulator = map(int, pids.read_text().split())
    os.kill(simulator, signal.SIGKILL)
    assert has_ended(worker)


def test_a_hang_is_interrupted_in_the_callers_own_process():
    class Stubborn(Constant):
        def step(self, action):
            while self.np_random_seed == 5:
                try:
                    time.sleep(600)
                except Exception:
                    continue
            return super().step(action)

    with pytest.raises(InputError, match="hung for 1 s at step 1 of seed 5"):
        brittle.evaluate(lambda obs: 0, Stubborn, episode_seed=5, episodes=1, env_timeout=1)


@pytest.mark.parametrize(
    ("call", "options", "message"),
    [
        (brittle.evaluate, {"episodes": 10**7}, "--episodes"),
        (brittle.evaluate, {"frame_stack": 10**9}, "--frame-stack"),
        (brittle.record, {"steps": 10**9}, "--steps"),
        (brittle.audit, {"seeds": 10**6}, "--seeds"),
        (brittle.audit, {"steps": 2**31}, "--steps"),
        (brittle.audit, {"require": "forced_actions>=1e99"}, "nothing can be tried"),
    ],
)
def test_absurd_sizes_are_refused(call, options, message):
    with pytest.raises(InputError, match=message):
        call(balance, "CartPole-v1", **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fault_start": 99999999999}, "--fault-start"),
        ({"steps": 100_000, "fault_start": 200_000}, "would never start"),
        ({"fault_start": 10, "fault_stop": 20}, "less than once"),
        ({"rates": 1e-9}, "less than once"),
        ({"fault": "noisy-observations", "noise": 0}, "change nothing"),
        ({"fault": "scaling", "gradient_factor": 1}, "change nothing"),
        ({"opposites": "0:0"}, "change nothing"),
    ],
)
def test_a_fault_that_would_never_strike_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        brittle.byzantine("CartPole-v1", **options)


def test_a_truncated_checkpoint_is_set_aside(tmp_path, capsys):
    (tmp_path / "state.safetensors").write_bytes(b"\x50\x00\x00\x00\x00\x00\x00\x00{")
    assert Checkpoint(Context(checkpoints=tmp_path)).load() is None
    assert "starts again" in capsys.readouterr().err


def test_double_precision_in_jax_changes_no_result(cli, tmp_path, monkeypatch):
    for flag in "01":
        monkeypatch.setenv("JAX_ENABLE_X64", flag)
        process = cli("train", "dqn", "--env", "CartPole-v1", "--steps", 1100, "--out", flag)
        assert process.returncode == 0, process.stderr
    assert (tmp_path / "0").read_bytes() == (tmp_path / "1").read_bytes()
