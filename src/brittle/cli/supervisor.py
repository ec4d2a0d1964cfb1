"""Runs a command in a child process, so that the user hears why it ended even if their code crashes or hangs it."""

import gc
import os
import signal
import sys
import threading
from collections.abc import Callable

from brittle import watchdog
from brittle.cli.text import complain

CRASHED = 1
BAD_INPUT = 2
GATE_FAILED = 3
_GRACE_SECONDS = 5  # for the child to tidy up, after Ctrl-C


def _interrupt_once(_number: int, _frame: object) -> None:
    """A terminal's Ctrl-C reaches the child twice: by itself, and as the supervisor passes it on."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    raise KeyboardInterrupt


def _exit_status(child: int) -> int:
    heartbeat = watchdog.heartbeat
    statuses: list[int] = []
    ended = threading.Event()

    def wait() -> None:
        statuses.append(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        ended.set()

    threading.Thread(target=wait, daemon=True).start()
    try:
        while not ended.wait(watchdog.POLL_SECONDS):
            if hang := heartbeat.hang():
                complain(hang)
                return CRASHED
    except KeyboardInterrupt:
        if not ended.is_set():
            os.kill(child, signal.SIGINT)
        ended.wait(_GRACE_SECONDS)
        return 128 + signal.SIGINT
    if heartbeat.activity == watchdog.Activity.FINISHED and statuses[0] >= 0:
        return statuses[0]
    complain(heartbeat.death(statuses[0]))
    return CRASHED


def supervise(command: Callable[[], None]) -> None:
    """Call it before JAX is imported, whose threads would not survive the fork."""
    if not hasattr(os, "fork"):
        return command()
    watchdog.adopt_orphans()
    child = os.fork()
    if not child:
        watchdog.end_with_parent()
        watchdog.heartbeat.is_watched = True
        if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
            signal.signal(signal.SIGINT, _interrupt_once)
        try:
            return command()
        finally:
            watchdog.heartbeat.leave(watchdog.Activity.FINISHED)
            gc.freeze()  # or else Python walks all of JAX's objects several times on its way out
    gc.freeze()
    signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))
    status = CRASHED
    try:
        status = _exit_status(child)
    finally:
        if status not in (0, GATE_FAILED):
            watchdog.kill_descendants(os.getpid())
    sys.exit(status)
