"""Jobs as Ray tasks. Their inputs, progress, checkpoints and results all travel through Ray."""

import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from brittle import watchdog
from brittle.runs.cluster import import_ray
from brittle.runs.context import Context
from brittle.runs.executors import Executor, Report
from brittle.runs.files import write_atomically
from brittle.runs.jobs import Job, Outcome
from brittle.runs.payload import Payload, pack, unpack
from brittle.runs.worker import Assignment, Failure, attempt

_TRIES = 4
_NEWS_SECONDS = 0.5
_CHECKPOINTS = "*.safetensors"


class _Running(NamedTuple):
    name: str
    payload: Payload
    checkpoints: Path
    tries: int


def _run(name: str, payload: Payload, saved: dict[str, bytes], news: Any, timeout: float) -> Outcome | Failure:
    """On a node. Each checkpoint is sent home, so that the job can go on from it on any other."""
    with tempfile.TemporaryDirectory(prefix="brittle-") as scratch:
        folder = Path(scratch)
        last_sent = 0.0
        for path, content in saved.items():
            write_atomically(folder / path, content)
        known = {(path, path.stat().st_mtime_ns) for path in folder.rglob(_CHECKPOINTS)}

        def report(share: float) -> None:
            nonlocal known, last_sent
            if time.monotonic() - last_sent >= _NEWS_SECONDS:
                present = {(path, path.stat().st_mtime_ns) for path in folder.rglob(_CHECKPOINTS)}
                news.put(
                    (name, share, {str(path.relative_to(folder)): path.read_bytes() for path, _ in present - known})
                )
                known = present
                last_sent = time.monotonic()

        def unpacked(context: Context, _needed: object) -> Outcome:
            job, needed = unpack(payload)
            return job.function(context, needed)

        with watchdog.watching(timeout):
            return attempt(Assignment(Job(name, unpacked, cost=0), {}, folder), report)


class RayTasks(Executor):
    def __init__(self, slots: int) -> None:
        self.slots = slots
        self._ray = import_ray()
        from ray.util.queue import Queue

        # On the head node, the one node whose loss ends the run anyway.
        self._news = Queue(actor_options={"num_cpus": 0, "resources": {"node:__internal_head__": 0.001}})
        self._task = self._ray.remote(num_cpus=1, max_retries=0)(_run)  # Ray's own retry would not know the checkpoint
        self._running: dict[Any, _Running] = {}

    def _submit(self, job: _Running) -> None:
        saved = {
            str(path.relative_to(job.checkpoints)): path.read_bytes() for path in job.checkpoints.rglob(_CHECKPOINTS)
        }
        task = self._task.options(name=job.name)
        self._running[task.remote(job.name, job.payload, saved, self._news, watchdog.heartbeat.timeout)] = job

    def start(self, assignment: Assignment) -> None:
        job, needed, checkpoints = assignment
        self._submit(_Running(job.name, pack((job, needed)), checkpoints, 1))

    def _read_news(self, report: Report) -> None:
        folders = {job.name: job.checkpoints for job in self._running.values()}
        for name, share, files in self._news.get_nowait_batch(self._news.qsize()):
            if name in folders:
                for path, content in files.items():
                    write_atomically(folders[name] / path, content)
                report(name, share)

    def wait(self, report: Report) -> tuple[str, Outcome | Failure]:
        errors = self._ray.exceptions
        while True:
            ended, _ = self._ray.wait(list(self._running), timeout=_NEWS_SECONDS)
            self._read_news(report)
            if not ended:
                continue
            job = self._running.pop(ended[0])
            try:
                return job.name, self._ray.get(ended[0])
            except errors.RayTaskError as error:
                return job.name, Failure(
                    f"A node could not start it ({error.cause!r}). Is brittle installed there?", str(error)
                )
            except errors.RayError as error:
                if job.tries == _TRIES:
                    return job.name, Failure(
                        f"Its worker was lost {_TRIES} times ({type(error).__name__}).", str(error)
                    )
                self._submit(job._replace(tries=job.tries + 1))

    def close(self) -> None:
        for task in self._running:
            self._ray.cancel(task, force=True)
        self._news.shutdown(force=True)
