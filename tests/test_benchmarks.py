"""The benchmark's own logic. Nothing here depends on a speed."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark needs Linux")
BENCHMARKS = Path(__file__).parent.parent / "benchmarks"


def run(*arguments):
    """In a process of its own, because the timer adopts and ends that process's children."""
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=BENCHMARKS, capture_output=True, text=True, check=False)


def test_the_peak_covers_a_worker_that_is_killed_and_never_waited_for(tmp_path):
    (tmp_path / "parent.py").write_text("""
import os, subprocess, sys
code = "held = b'x' * 150 * 2**20; print(flush=True); input()"
worker = subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
worker.stdout.readline()
worker.kill()
os._exit(0)
""")
    process = run("-c", "import sys, timer; print(timer.timed(sys.argv[1]).megabytes)", tmp_path / "parent.py")
    assert float(process.stdout) > 150


def test_an_audit_of_absent_files_is_skipped_with_the_reason(tmp_path):
    process = run("speed.py", "cartpole-quick", "lander-quick", "cartpole-faults", "--alone", "--zoo", tmp_path)
    assert process.returncode == 0, process.stderr
    assert process.stdout.count(f"Skipped: {tmp_path}") == 3


def test_a_clone_without_the_release_is_told_what_to_do(tmp_path):
    code = "import pathlib, sys, versions; versions.COMMIT = '0' * 40; versions.release(pathlib.Path(sys.argv[1]))"
    assert "give --alone" in run("-c", code, tmp_path).stderr


def test_each_scored_episode_counts_once(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    import audits

    rows = [
        {"metric": "return", "n": 30, "runs": 1},
        {"metric": "regret", "n": 30, "runs": 1},
        {"metric": "return", "method": "worst", "n": 30, "runs": 1},
        {"metric": "clone_return", "n": 60, "runs": 3},
    ]
    assert audits.scored_episodes({"measurements": rows}) == 90
    assert audits.episodes_a_row({"measurements": rows}) == "20 to 30"
