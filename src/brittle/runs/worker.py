"""A worker process: runs the jobs that arrive on standard input, and answers on standard output."""

import gc
import importlib
import os
import pickle
import queue
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from brittle import watchdog
from brittle.errors import InputError
from brittle.runs.context import Context
from brittle.runs.jobs import Job, Outcome

CANNOT_LOAD = "cannot load"  # the job names code that only the parent has


class Failure(NamedTuple):
    summary: str
    traceback: str = ""
    hung: bool = False  # so every later job would probably wait as long


class Assignment(NamedTuple):
    job: Job
    needed: Mapping[str, Outcome]
    checkpoints: Path


class ProcessState(NamedTuple):
    """What a worker inherits. The user's code may change it in the parent after the worker has started."""

    path: list[str]
    directory: Path
    environment: dict[str, str]

    def apply(self) -> None:
        sys.path[:] = self.path
        os.chdir(self.directory)
        os.environ.update(self.environment)


def attempt(assignment: Assignment, report: Callable[[float], None]) -> Outcome | Failure:
    try:
        return assignment.job.function(Context(report, assignment.checkpoints), assignment.needed)
    except watchdog.Hung as hung:
        return Failure(str(hung), hung=True)
    except (Exception, SystemExit) as error:
        summary = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        return Failure(summary, traceback.format_exc())


def _import_ahead(module: str) -> None:
    gc.disable()  # an import makes many objects, and all of them stay
    with suppress(Exception):  # the job that needs it will say what is wrong
        importlib.import_module(module)
    gc.freeze()
    gc.enable()


def serve(heartbeat_file: str, module: str = "") -> None:
    """`module` is imported while the parent is still preparing the first job."""
    watchdog.end_with_parent()
    with Path(heartbeat_file).open("r+b") as file:
        watchdog.heartbeat = watchdog.Heartbeat(file.fileno())
    with suppress(PermissionError):  # Windows keeps a file while it is mapped
        Path(heartbeat_file).unlink()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C ends
    requests = os.fdopen(os.dup(0), "rb")
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a user's code prints must stay out of the answers
    inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                inbox.put(pickle.load(requests))
        finally:
            os._exit(0)  # the parent is gone, perhaps killed: write nothing more to its folder

    def answer(message: object) -> None:
        pickle.dump(message, answers)
        answers.flush()

    threading.Thread(target=listen, daemon=True).start()
    if module:
        _import_ahead(module)
    pickle.loads(inbox.get()).apply()
    while True:
        try:
            assignment = pickle.loads(inbox.get())
        except Exception:
            answer(CANNOT_LOAD)
        else:
            answer(attempt(assignment, answer))
        sys.stdout.flush()
