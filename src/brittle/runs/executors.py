"""Where jobs run: in this process, or in worker processes."""

import queue
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Protocol

import cloudpickle

from brittle import watchdog
from brittle.runs.jobs import Job, Outcome
from brittle.runs.worker import CANNOT_LOAD, Assignment, Failure, attempt
from brittle.runs.worker_process import Messages, WorkerProcess

Report = Callable[[str, float], None]  # a job's name, and the share of it that is done


class Executor(Protocol):
    slots: int

    def pick(self, ready: Sequence[Job]) -> Job:
        """The one to start next, of jobs in order of urgency."""
        return ready[0]

    def start(self, assignment: Assignment) -> None: ...

    def wait(self, report: Report) -> tuple[str, Outcome | Failure]:
        """Block until a started job ends."""
        ...

    def close(self) -> None: ...


class InProcess(Executor):
    slots = 1

    def start(self, assignment: Assignment) -> None:
        self._assignment = assignment

    def wait(self, report: Report) -> tuple[str, Outcome | Failure]:
        name = self._assignment.job.name
        return name, attempt(self._assignment, partial(report, name))

    def close(self) -> None:
        pass


class Processes(Executor):
    """Plain subprocesses: unlike multiprocessing's pools, they never import the caller's script again,
    and one that dies takes only its own job with it.

    Workers are taken from `spare` before any is started, and those that end up idle go back there.
    """

    def __init__(
        self,
        slots: int,
        threads: int = 1,
        spare: list[WorkerProcess] | None = None,
        while_idle: Callable[[], None] | None = None,
    ) -> None:
        self.slots = slots
        self._threads = threads
        self._spare = spare
        self._while_idle = while_idle
        self._assignments: dict[WorkerProcess, Assignment | None] = {}
        self._compiled: dict[str, set[WorkerProcess]] = defaultdict(set)
        self._messages: Messages = queue.SimpleQueue()

    def _idle_worker(self) -> WorkerProcess | None:
        return next((worker for worker, busy in self._assignments.items() if not busy and worker.is_alive), None)

    def pick(self, ready: Sequence[Job]) -> Job:
        """While there is other work, a job is left to the worker that has compiled its program."""
        idle = self._idle_worker()
        suitable = (job for job in ready if not self._compiled[job.program] or idle in self._compiled[job.program])
        return next(suitable, ready[0])

    def _free_worker(self) -> WorkerProcess:
        if idle := self._idle_worker():
            return idle
        worker = self._spare.pop() if self._spare else WorkerProcess(self._threads)
        worker.connect(self._messages)
        return worker

    def start(self, assignment: Assignment) -> None:
        worker = self._free_worker()
        self._assignments[worker] = assignment
        if assignment.job.program:
            self._compiled[assignment.job.program].add(worker)
        worker.send(assignment)

    def _lost(self) -> tuple[str, Failure] | None:
        """A job whose worker has died or hangs."""
        for worker, assignment in self._assignments.items():
            if assignment is not None and (failure := worker.failure()):
                self._assignments[worker] = None
                return assignment.job.name, failure
        return None

    def wait(self, report: Report) -> tuple[str, Outcome | Failure]:
        while not (lost := self._lost()):
            try:
                worker, message = self._messages.get(timeout=watchdog.POLL_SECONDS)
            except queue.Empty:
                if self._while_idle:
                    with suppress(Exception):  # it must cost no job; doing it in earnest will say what is wrong
                        self._while_idle()
                    self._while_idle = None
                continue
            if (assignment := self._assignments[worker]) is None:
                continue
            name = assignment.job.name
            if isinstance(message, float):
                report(name, message)
                continue
            self._assignments[worker] = None
            if isinstance(message, Outcome | Failure):
                return name, message
            assert message == CANNOT_LOAD
            return name, attempt(assignment, partial(report, name))
        return lost

    def close(self) -> None:
        for worker, assignment in self._assignments.items():
            if self._spare is not None and assignment is None and worker.is_alive:
                self._spare.append(worker)
            else:
                worker.close()


def can_travel(job: Job) -> bool:
    try:
        cloudpickle.dumps(job)
    except Exception:
        return False
    return True
