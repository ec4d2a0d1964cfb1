"""Ray is only ever started inside a network namespace that has nothing but loopback."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import brittle
from brittle.runs import cluster, ray_guard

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


@pytest.fixture
def ray(monkeypatch):
    """The real package, unable to start."""
    ray = pytest.importorskip("ray")
    monkeypatch.setattr(ray, "init", lambda *_, **__: pytest.fail("Ray was started"))
    return ray


@pytest.mark.filterwarnings("ignore")  # Ray's own
@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("_private.node.Node.start_telemetry", lambda self: None, "start_telemetry"),
        ("_private.node.Node.start_head_processes", lambda self: None, "start_api_server can no longer"),
        ("_private.services.get_node_ip_address", lambda: "192.0.2.1", "its address in another way"),
        ("_private.services.get_localhost_ip", lambda: "192.0.2.1", "would listen on 192.0.2.1"),
        ("_private.services.get_node_ip_address", None, "internals have changed"),
        ("_private.accelerators.get_all_accelerator_resource_names", lambda: ["GPU"], "TPUs"),
        ("_common.usage.usage_lib.usage_stats_enabled", lambda: True, "usage reports"),
    ],
)
def test_a_ray_on_which_the_guard_does_not_hold_is_never_started(ray, monkeypatch, name, value, reason):
    monkeypatch.setattr(f"ray.{name}", value, raising=False)
    before = dict(os.environ), dict(vars(ray._private.node.Node))
    with pytest.raises(brittle.InputError, match=f"cannot keep Ray .*{reason}"), cluster.connected("local"):
        pass
    assert (dict(os.environ), dict(vars(ray._private.node.Node))) == before


@pytest.mark.filterwarnings("ignore")
def test_a_probe_in_a_new_place_is_refused(ray, monkeypatch, tmp_path):
    (tmp_path / "cloud.py").write_text("get_cloud_from_metadata_requests()")
    monkeypatch.setattr(ray, "__file__", str(tmp_path / "__init__.py"))
    with pytest.raises(brittle.InputError, match=r"cloud\.py may probe"), ray_guard.loopback_only():
        pass
