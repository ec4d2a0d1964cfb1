"""Ray is only ever started inside a network namespace that has nothing but loopback."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import brittle

ISOLATED = ["unshare", "--map-root-user", "--net"]


@pytest.mark.parametrize("scenarios", ["TestOwnCluster", "TestTwoNodes"])
def test_inside_a_namespace(scenarios):
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"], check=False).returncode:
        pytest.skip("needs Linux network namespaces")
    tests = f"{Path(__file__).with_name('ray_scenarios.py')}::{scenarios}"
    command = [*ISOLATED, sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", tests]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stdout + process.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"remote_workers": True, "fault": "sign-flip"}, "send steps, not gradients"),
        ({"actors": 2}, "--remote-workers"),
    ],
)
def test_bad_remote_fleets_are_refused_before_ray_starts(options, message):
    with pytest.raises(brittle.InputError, match=message):
        brittle.byzantine("CartPole-v1", **options)


def test_a_missing_ray_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(brittle.InputError, match=r'pip install "\.\[ray\]"'):
        brittle.audit(ray="local")
