"""The connection to a Ray cluster, and a private one on this machine."""

import logging
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from urllib.parse import urlsplit

from brittle.errors import InputError, as_input_error, import_extra
from brittle.runs.ray_guard import NO_PROBES, check_listeners, descendants, loopback_only
from brittle.runs.runtime import cores

LOCAL = "local"
_QUIET = {"logging_level": logging.ERROR, "log_to_driver": False}


def import_ray() -> Any:
    return import_extra("ray", "ray")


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
                others = descendants()
                ray.init(LOCAL, num_cpus=cores(), resources=NO_PROBES, include_dashboard=False, **_QUIET)
                check_listeners(descendants() - others)
            else:
                if address != "auto":
                    _check_reachable(address)
                ray.init(address, **_QUIET)
        yield
