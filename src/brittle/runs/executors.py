"""Where jobs run: in this process, or in worker processes."""

import os
import pickle
import queue
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Protocol

import cloudpickle

from brittle import watchdog
from brittle.runs.jobs import Job, Outcome
from brittle.runs.runtime import jax_environment
from brittle.runs.worker import CANNOT_LOAD, Failure, attempt

Report = Callable[[str, float], None]  # a job's name, and the share of it that is done


_Started = tuple[Job, Mapping[str, Outcome], Path]


class Executor(Protocol):
    slots: int

    def start(self, job: Job, needed: Mapping[str, Outcome], checkpoints: Path) -> None: ...

    def wait(self, report: Report) -> tuple[str, Outcome | Failure]:
        """Block until a started job ends."""
        ...

    def close(self) -> None: ...


class InProcess:
    slots = 1

    def start(self, job: Job, needed: Mapping[str, Outcome], checkpoints: Path) -> None:
        self._started = job, needed, checkpoints

    def wait(self, report: Report) -> tuple[str, Outcome | Failure]:
        name = self._started[0].name
        return name, attempt(*self._started, partial(report, name))

    def close(self) -> None:
        pass


class Processes:
    """Plain subprocesses: unlike multiprocessing's pools, they never import the caller's script again,
    and one that dies takes only its own job with it."""

    def __init__(self, slots: int, threads: int = 1) -> None:
        self.slots = slots
        self._environment = os.environ | jax_environment() | {"PYTHONPATH": os.pathsep.join(sys.path)}
        if threads > int(self._environment["PJRT_NPROC"]):
            self._environment["PJRT_NPROC"] = str(threads)
        self._jobs: dict[subprocess.Popen[bytes], _Started | None] = {}
        self._heartbeats: dict[subprocess.Popen[bytes], watchdog.Heartbeat] = {}
        self._messages: queue.SimpleQueue[tuple[subprocess.Popen[bytes], object]] = queue.SimpleQueue()

    def _spawn(self) -> subprocess.Popen[bytes]:
        with tempfile.NamedTemporaryFile(prefix="brittle-", delete=False) as file:  # the worker deletes it
            file.truncate(watchdog.Heartbeat.SIZE)
            heartbeat = watchdog.Heartbeat(file.fileno())
        heartbeat.timeout = watchdog.heartbeat.timeout
        command = [sys.executable, "-P", "-c", f"from brittle.runs.worker import serve; serve({file.name!r})"]
        worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=self._environment)
        self._heartbeats[worker] = heartbeat

        def listen() -> None:
            assert worker.stdout is not None
            with worker.stdout, suppress(EOFError, pickle.UnpicklingError):
                while True:
                    self._messages.put((worker, pickle.load(worker.stdout)))

        threading.Thread(target=listen, daemon=True).start()
        return worker

    def start(self, job: Job, needed: Mapping[str, Outcome], checkpoints: Path) -> None:
        idle = (worker for worker, started in self._jobs.items() if started is None and worker.poll() is None)
        worker = next(idle, None) or self._spawn()
        self._jobs[worker] = job, needed, checkpoints
        assert worker.stdin is not None
        with suppress(BrokenPipeError):  # `wait` reports a worker's death
            pickle.dump(cloudpickle.dumps((job, needed, checkpoints)), worker.stdin)
            worker.stdin.flush()

    def _lost(self) -> tuple[str, Failure] | None:
        """A job whose worker has died or hangs."""
        for worker, started in self._jobs.items():
            if started is None:
                continue
            heartbeat = self._heartbeats[worker]
            if (status := worker.poll()) is not None:
                failure = Failure(heartbeat.death(status))
            elif hang := heartbeat.hang():
                failure = Failure(hang, hung=True)
                _kill(worker)
            else:
                continue
            self._jobs[worker] = None
            return started[0].name, failure
        return None

    def wait(self, report: Report) -> tuple[str, Outcome | Failure]:
        while not (lost := self._lost()):
            try:
                worker, message = self._messages.get(timeout=watchdog.POLL_SECONDS)
            except queue.Empty:
                continue
            if (started := self._jobs[worker]) is None:
                continue
            name = started[0].name
            if isinstance(message, float):
                report(name, message)
                continue
            self._jobs[worker] = None
            if isinstance(message, Outcome | Failure):
                return name, message
            assert message == CANNOT_LOAD
            return name, attempt(*started, partial(report, name))
        return lost

    def close(self) -> None:
        for worker in self._jobs:
            _kill(worker)
            assert worker.stdin is not None
            with suppress(BrokenPipeError):
                worker.stdin.close()


def _kill(worker: "subprocess.Popen[bytes]") -> None:
    if worker.poll() is None:
        watchdog.kill_descendants(worker.pid)  # such as a simulator that its environment started
    worker.kill()
    worker.wait()


def can_travel(job: Job) -> bool:
    try:
        cloudpickle.dumps(job)
    except Exception:
        return False
    return True
