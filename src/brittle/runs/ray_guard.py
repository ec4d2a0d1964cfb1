"""Keeps a Ray that brittle starts on loopback, with no probes.

Ray has no public switches for this, so the guard sets private ones. It first checks all that it relies on.
"""

import ipaddress
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from brittle.errors import InputError, import_extra

NO_PROBES = {"TPU": 0}  # as a node's resources: Ray would ask the cloud's metadata service about a TPU
_KNOWN_GOOD = "2.61"
_LEFT_OUT = {
    "start_api_server",  # even with the dashboard and usage reports off, it probes three clouds' metadata addresses
    "start_monitor",  # the autoscaler, whose metrics are served on every interface
}
_ALLOWED = {
    "start_gcs_server",
    "start_head_processes",
    "start_log_monitor",
    "start_ray_client_server",  # only if it is given a port
    "start_ray_processes",
    "start_raylet",
    "start_reaper_process",
}
_PROBE = re.compile(
    rb"169\.254\.169\.254|metadata\.google\.internal|get_cloud_from_metadata_requests|get_cluster_config_to_report"
    rb"|_get_tpu_metadata"
)
_NODE_SOURCES = ("*.py", "_common/**/*.py", "_private/**/*.py", "dashboard/**/*.py")
_KNOWN_PROBES = {
    "_common/usage/usage_lib.py",
    "_private/accelerators/tpu.py",  # see NO_PROBES
    "_private/test_utils.py",
    "dashboard/modules/usage_stats/usage_stats_head.py",  # in the API server
}


def _refusal(reason: str) -> InputError:
    version = import_extra("ray", "ray").__version__
    return InputError(
        f"brittle cannot keep Ray {version} to this machine: {reason}. "
        f'Install "ray=={_KNOWN_GOOD}.*", or start a cluster yourself and give --ray HOST:PORT.'
    )


def _unknown_probes(package: Path) -> set[str]:
    sources = [path for pattern in _NODE_SOURCES for path in package.glob(pattern)]
    probing = {path.relative_to(package) for path in sources if _PROBE.search(path.read_bytes())}
    return {path.as_posix() for path in probing if "tests" not in path.parts} - _KNOWN_PROBES


def _check_code(ray: Any) -> None:
    """Reads Ray's code, and runs none that could reach the network."""
    from ray._private import accelerators, node, services

    starters = {name for name in dir(node.Node) if name.startswith("start_")}
    if unknown := starters - _ALLOWED - _LEFT_OUT:
        raise _refusal(f"it may start a process that brittle does not know ({min(unknown)})")
    if moved := _LEFT_OUT - (starters & {*node.Node.start_head_processes.__code__.co_names}):
        raise _refusal(f"{min(moved)} can no longer be switched off")
    if "ENABLE_RAY_CLUSTER" not in services.get_node_ip_address.__code__.co_names:
        raise _refusal("it chooses its address in another way")
    if not NO_PROBES.keys() <= set(accelerators.get_all_accelerator_resource_names()):
        raise _refusal("its search for TPUs can no longer be switched off")
    if probes := _unknown_probes(Path(ray.__file__).parent):
        raise _refusal(f"{min(probes)} may probe a cloud's metadata service")


def _is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback


def _check_switches() -> None:
    from ray._common.usage import usage_lib
    from ray._private import services

    if usage_lib.usage_stats_enabled():
        raise _refusal("its usage reports stay on")
    if not _is_loopback(address := services.get_node_ip_address()):
        raise _refusal(f"it would listen on {address}")


def _set_attribute(undo: ExitStack, owner: object, name: str, value: object) -> None:
    undo.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)


def _set_variable(undo: ExitStack, name: str, value: str) -> None:
    if name in os.environ:
        undo.callback(os.environ.update, {name: os.environ[name]})
    else:
        undo.callback(os.environ.pop, name, None)
    os.environ[name] = value


@contextmanager
def loopback_only() -> Iterator[None]:
    """Ray nodes that start inside this listen on loopback alone, and contact nothing else."""
    ray = import_extra("ray", "ray")
    with ExitStack() as undo:
        try:
            from ray._private import node, ray_constants

            _check_code(ray)
            _set_variable(undo, "RAY_USAGE_STATS_ENABLED", "0")
            _set_variable(undo, ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR, "0")
            _set_attribute(undo, ray_constants, "ENABLE_RAY_CLUSTER", False)
            for starter in _LEFT_OUT:
                _set_attribute(undo, node.Node, starter, lambda *_, **__: None)
            _check_switches()
        except (ImportError, AttributeError, TypeError) as error:
            raise _refusal(f"its internals have changed ({error})") from error
        yield


def descendants() -> set[psutil.Process]:
    return set(psutil.Process().children(recursive=True))


def check_listeners(processes: Iterable[psutil.Process]) -> None:
    """Ray's native servers cannot be read beforehand, so they are checked once they run, before any job."""
    for process in processes:
        with suppress(psutil.Error):
            for connection in process.net_connections("tcp"):
                if connection.status == psutil.CONN_LISTEN and not _is_loopback(connection.laddr[0]):
                    raise _refusal(f"{process.name()} listens on {connection.laddr[0]}")
