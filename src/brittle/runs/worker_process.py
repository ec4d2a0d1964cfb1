"""A worker process, as its parent sees it."""

import os
import pickle
import queue
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import cloudpickle

from brittle import watchdog
from brittle.runs.runtime import jax_environment
from brittle.runs.worker import Failure, ProcessState

Messages = queue.SimpleQueue[tuple["WorkerProcess", object]]


def _environment(threads: int) -> dict[str, str]:
    environment = os.environ | jax_environment() | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return environment | {"PJRT_NPROC": str(max(threads, int(environment["PJRT_NPROC"])))}


class WorkerProcess:
    def __init__(self, threads: int = 1, module: str = "") -> None:
        """It imports `module` at once, before it is given any work."""
        self._threads = threads
        with tempfile.NamedTemporaryFile(prefix="brittle-", delete=False) as file:  # the worker deletes it
            file.truncate(watchdog.Heartbeat.SIZE)
            self._heartbeat = watchdog.Heartbeat(file.fileno())
        self._heartbeat_file = Path(file.name)
        self._heartbeat.timeout = watchdog.heartbeat.timeout
        command = [sys.executable, "-P", "-c", f"from brittle.runs.worker import serve; serve{(file.name, module)!r}"]
        environment = _environment(threads)
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
        assert self._process.stdin is not None and self._process.stdout is not None
        self._requests = self._process.stdin
        self._answers = self._process.stdout
        self.is_connected = False

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def connect(self, messages: Messages) -> None:
        """From now on its answers arrive in `messages`."""

        def listen() -> None:
            with self._answers, suppress(EOFError, pickle.UnpicklingError):
                while True:
                    answer = pickle.load(self._answers)
                    self._messages.put((self, answer))

        self._messages = messages
        if self.is_connected:
            return
        self.is_connected = True
        threading.Thread(target=listen, daemon=True).start()
        self.send(ProcessState(sys.path, Path.cwd(), _environment(self._threads)))

    def send(self, request: object) -> None:
        with suppress(BrokenPipeError):  # `failure` reports its death
            pickle.dump(cloudpickle.dumps(request), self._requests)
            self._requests.flush()

    def failure(self) -> Failure | None:
        """If it has died, or hangs; one that hangs is ended."""
        if (status := self._process.poll()) is not None:
            return Failure(self._heartbeat.death(status))
        if hang := self._heartbeat.hang():
            self.close()
            return Failure(hang, hung=True)
        return None

    def close(self) -> None:
        if self.is_alive:
            watchdog.kill_descendants(self._process.pid)  # such as a simulator that its environment started
        self._process.kill()
        self._process.wait()
        with suppress(BrokenPipeError):
            self._requests.close()
        if not self.is_connected:
            self._answers.close()
        with suppress(PermissionError):  # Windows keeps a file while it is mapped
            self._heartbeat_file.unlink(missing_ok=True)  # if the worker never got that far
