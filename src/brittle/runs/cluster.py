"""The connection to a Ray cluster, and a private one on this machine."""

import logging
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

from brittle.errors import InputError, as_input_error, import_extra
from brittle.runs.runtime import cores

LOCAL = "local"
NO_PROBES = {"TPU": 0}  # as a node's resources: Ray would ask the cloud's metadata service about a TPU
_QUIET = {"logging_level": logging.ERROR, "log_to_driver": False}


def import_ray() -> Any:
    return import_extra("ray", "ray")


@contextmanager
def loopback_only() -> Iterator[None]:
    """Ray nodes that start inside this listen on loopback alone, and contact nothing else."""
    import_ray()
    from ray._private import node, ray_constants

    switches = {"RAY_USAGE_STATS_ENABLED": "0", ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0"}
    with (
        mock.patch.dict("os.environ", switches),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # Even with the dashboard and usage reports off, this process probes three clouds' metadata addresses.
        mock.patch.object(node.Node, "start_api_server"),
        mock.patch.object(node.Node, "start_monitor"),  # the autoscaler, whose metrics are served on every interface
    ):
        yield


def _check_reachable(address: str) -> None:
    """Ray itself would go on trying for minutes."""
    parts = urlsplit(address if "://" in address else f"//{address}")
    if not parts.hostname or not parts.port:
        raise InputError(f"--ray cannot be {address!r}. Give local, auto, or the head node as HOST:PORT.")
    socket.create_connection((parts.hostname, parts.port), timeout=10).close()


@contextmanager
def connected(address: str) -> Iterator[None]:
    """A connection that the caller has already made is used for `auto`, and left open."""
    ray = import_ray()
    if ray.is_initialized():
        if address != "auto":
            raise InputError("This process is already connected to Ray. Give ray='auto' to use that cluster.")
        yield
        return
    with ExitStack() as stack:
        stack.callback(ray.shutdown)
        with as_input_error(f"Cannot use the Ray cluster {address}"):
            if address == LOCAL:
                stack.enter_context(loopback_only())
                ray.init(LOCAL, num_cpus=cores(), resources=NO_PROBES, include_dashboard=False, **_QUIET)
            else:
                if address != "auto":
                    _check_reachable(address)
                ray.init(address, **_QUIET)
        yield
