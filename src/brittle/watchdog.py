"""Which of the user's code a process is inside, in memory that outlives a crash and that a watcher can read."""

import mmap
import signal
import struct
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import IntEnum

from brittle.errors import InputError

DEFAULT_TIMEOUT = 60.0
POLL_SECONDS = 0.25
_IMPORT_PATIENCE = 10  # an import may load a whole framework
_CALL = struct.Struct("4q")  # activity, count of calls, seed, step
_TIMEOUT = struct.Struct("d")
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


class Activity(IntEnum):
    NONE = 0
    IMPORT = 1
    BUILD = 2
    STEP = 3  # step 0 is the reset
    RENDER = 4
    CLOSE = 5
    AGENT = 6
    FINISHED = 7  # the process has said all that it had to say


_PLACES = {
    Activity.IMPORT: "Your code {what} while it was being imported",
    Activity.BUILD: "The environment {what} while it was being built",
    Activity.STEP: "The environment {what} at step {step} of seed {seed}",
    Activity.RENDER: "The environment {what} while it drew step {step} of seed {seed}",
    Activity.CLOSE: "The environment {what} while it was being closed, after seed {seed}",
    Activity.AGENT: "The agent {what} while it chose an action",
}


class Hung(BaseException):
    """Raised inside the user's code, whose `except Exception` must not swallow it."""


class Heartbeat:
    SIZE = _CALL.size + _TIMEOUT.size

    def __init__(self, descriptor: int = -1) -> None:
        """In a file, or else in memory that a forked process shares."""
        self._memory = mmap.mmap(descriptor, self.SIZE)
        self._activity = memoryview(self._memory).cast("q")
        self._calls = 0
        self._seen = (0, time.monotonic())
        self._silence = 0.0
        self.is_watched = False

    @property
    def timeout(self) -> float:
        return _TIMEOUT.unpack_from(self._memory, _CALL.size)[0] or DEFAULT_TIMEOUT

    @timeout.setter
    def timeout(self, seconds: float) -> None:
        _TIMEOUT.pack_into(self._memory, _CALL.size, seconds)

    @property
    def activity(self) -> Activity:
        return Activity(self._activity[0])

    def enter(self, activity: int, seed: int = 0, step: int = 0) -> None:
        self._calls += 1
        _CALL.pack_into(self._memory, 0, activity, self._calls, seed, step)

    def leave(self, outer: int = 0) -> None:
        self._activity[0] = outer

    def _sentence(self, what: str) -> str:
        _, _, seed, step = _CALL.unpack_from(self._memory)
        return _PLACES.get(self.activity, "A process {what}").format(what=what, seed=seed, step=step)

    def hang(self) -> str | None:
        """For the watcher to poll. Describes a call that has outlasted the timeout."""
        calls = _CALL.unpack_from(self._memory)[1]
        now = time.monotonic()
        waiting = self.activity in _PLACES and calls == self._seen[0]
        # A long gap between polls means that the watcher was suspended, and the watched process with it.
        self._silence = self._silence + min(now - self._seen[1], 4 * POLL_SECONDS) if waiting else 0.0
        self._seen = (calls, now)
        patience = self.timeout * (_IMPORT_PATIENCE if self.activity == Activity.IMPORT else 1)
        if self._silence < patience:
            return None
        return f"{self._sentence(f'hung for {patience:g} s')}. If it is only slow, give a longer --env-timeout."

    def death(self, status: int) -> str:
        """`status` is an exit status, or minus a signal's number."""
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return f"{self._sentence(f'died ({cause})')}."


heartbeat = Heartbeat()  # this process's own


@contextmanager
def inside(activity: Activity, seed: int = 0, step: int = 0) -> Iterator[None]:
    outer = heartbeat.activity
    heartbeat.enter(activity, seed, step)
    try:
        yield
    finally:
        heartbeat.leave(outer)


@contextmanager
def watching(timeout: float) -> Iterator[None]:
    """Where no other process watches this one, a thread does, and interrupts a call that hangs."""
    heartbeat.timeout = timeout
    if heartbeat.is_watched or sys.platform == "win32" or threading.current_thread() is not threading.main_thread():
        yield
        return
    done = threading.Event()
    hangs: list[str] = []

    def interrupt(*_: object) -> None:
        raise Hung(hangs[0])

    def watch(thread: int) -> None:
        while not done.wait(POLL_SECONDS):
            if hang := heartbeat.hang():
                hangs.append(hang)
                signal.pthread_kill(thread, signal.SIGUSR2)

    earlier = signal.signal(signal.SIGUSR2, interrupt)
    watcher = threading.Thread(target=watch, args=[threading.get_ident()], daemon=True)
    heartbeat.is_watched = True
    watcher.start()
    try:
        yield
    except Hung as hung:
        raise InputError(str(hung)) from None
    finally:
        done.set()
        watcher.join()
        signal.signal(signal.SIGUSR2, earlier)
        heartbeat.is_watched = False


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def end_with_parent() -> None:
    """The kernel sees to it, since a process that is stuck in native code cannot."""
    if sys.platform == "linux":
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def adopt_orphans() -> None:
    """A simulator whose parent has crashed then still counts among this process's descendants."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def kill_descendants(pid: int) -> None:
    import psutil

    with suppress(psutil.NoSuchProcess):
        for process in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                process.kill()
