"""Runs the jobs that a folder does not hold yet, each once those that it needs have finished."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace

from brittle.errors import NOT_RUN, printable
from brittle.runs import cluster
from brittle.runs.executors import Executor, InProcess, Processes, can_travel
from brittle.runs.files import write_atomically
from brittle.runs.folder import RunFolder
from brittle.runs.jobs import Job, Outcome
from brittle.runs.progress import progress_display
from brittle.runs.runtime import cores
from brittle.runs.worker import Assignment
from brittle.runs.worker_process import WorkerProcess

_MOST_EARLY_WORKERS = 8  # the number of jobs is not known yet


@dataclass(frozen=True)
class Execution:
    """How to run. None of it changes a result."""

    jobs: int | None = None  # at once; by default one a core
    progress: bool = True
    ray: str | None = None  # a cluster's address
    jobs_stay: bool = False  # they run here, one at a time, and use the cluster themselves
    while_idle: Callable[[], None] | None = None  # for this process to do once, while it waits for workers
    spare_workers: list[WorkerProcess] | None = None  # they keep what they have compiled from one stage to the next

    def __post_init__(self) -> None:
        if self.ray is not None:
            cluster.import_ray()

    @contextmanager
    def started_early(self, module: str) -> Iterator["Execution"]:
        """With workers that import `module` while this process is still opening the inputs."""
        count = 0 if self.jobs == 1 or self.ray else min(self.jobs or cores(), _MOST_EARLY_WORKERS)
        workers: list[WorkerProcess] = []
        try:
            workers.extend(WorkerProcess(module=module) for _ in range(count))
            yield replace(self, spare_workers=workers)
        finally:
            for worker in workers:
                worker.close()

    def _end_unused_workers(self, keeping: int) -> None:
        spare = self.spare_workers or []
        for worker in [worker for worker in spare if not worker.is_connected][keeping:]:
            spare.remove(worker)
            worker.close()

    def _here(self, waiting: Sequence[Job]) -> Executor:
        if not waiting:
            return InProcess()  # a later stage may need the workers
        if self.jobs == 1 or self.jobs_stay or not can_travel(waiting[0]):
            self._end_unused_workers(0)
            return InProcess()
        slots = min(self.jobs or cores(), len(waiting))
        wide = sum(job.wide for job in waiting)
        threads = max(1, (self.jobs or cores()) // wide) if wide else 1
        self._end_unused_workers(slots if threads == 1 else 0)  # they were started with one thread
        return Processes(slots, threads, self.spare_workers if threads == 1 else None, self.while_idle)

    @contextmanager
    def executor(self, waiting: Sequence[Job]) -> Iterator[Executor]:
        with ExitStack() as stack:
            if self.ray is not None and waiting:
                stack.enter_context(cluster.connected(self.ray))
            if self.ray is None or not waiting or self.jobs_stay:
                executor = self._here(waiting)
            else:
                from brittle.runs.ray_tasks import RayTasks

                # Ray gets every job that is ready, so that a cluster which can grow sees the demand.
                executor = RayTasks(self.jobs or len(waiting))
            yield stack.enter_context(closing(executor))


def _by_urgency(jobs: Sequence[Job]) -> list[Job]:
    """The head of the longest chain first, so that the cores finish together. A job follows those that it needs."""
    chains = {job.name: job.cost for job in jobs}
    for job in reversed(jobs):
        for need in jobs:
            if need.name in job.needs:
                chains[need.name] = max(chains[need.name], need.cost + chains[job.name])
    return sorted(jobs, key=lambda job: -chains[job.name])


def _note_reuse(jobs: Sequence[Job], folder: RunFolder) -> None:
    begun = [job.name for job in jobs if any(folder.checkpoints(job.name).rglob("*.safetensors"))]
    finished = [job.name for job in jobs if folder.has(job.name)]
    if finished or begun:
        folder.reused += finished + begun
        checkpoints = f", and resuming {len(begun)} from checkpoints" if begun else ""
        place = folder.lender or folder.path
        notice = f"Reusing {len(finished)} of {len(jobs)} jobs that an earlier command left in {place}{checkpoints}."
        print(printable(notice), file=sys.stderr)


def run_jobs(
    title: str, jobs: Sequence[Job], folder: RunFolder, execution: Execution
) -> tuple[dict[str, Outcome], dict[str, str]]:
    """The outcomes, without their files, in the order of `jobs`; and why the others failed."""
    for job in jobs:
        if folder.has(job.name) and folder.variant(job.name) != job.variant:
            folder.discard(job.name)
    waiting = [job for job in _by_urgency(jobs) if not folder.has(job.name)]
    variants = {job.name: job.variant for job in jobs}
    _note_reuse(jobs, folder)
    costs = {job.name: job.cost for job in waiting}
    done = dict.fromkeys(costs, 0.0)
    failures: dict[str, str] = {}
    running: set[str] = set()
    hung = None
    with execution.executor(waiting) as executor, progress_display(title, execution.progress) as show:

        def report(name: str, share: float) -> None:
            done[name] = share
            show(sum(costs[name] * share for name, share in done.items()) / sum(costs.values()))

        def start_ready_jobs() -> None:
            ready = [] if hung else [job for job in waiting if all(map(folder.has, job.needs))]
            while ready and len(running) < executor.slots:
                job = executor.pick(ready)
                ready.remove(job)
                waiting.remove(job)
                running.add(job.name)
                needed = {name: folder.load(name) for name in job.needs}
                executor.start(Assignment(job, needed, folder.checkpoints(job.name)))

        start_ready_jobs()
        while running:
            name, outcome = executor.wait(report)
            running.remove(name)
            if isinstance(outcome, Outcome):
                if not any(name in job.needs for job in waiting):
                    start_ready_jobs()  # so that its worker does not wait for the disk
                folder.store(name, outcome, variants[name])
            else:
                failures[name] = folder.scrubbed(outcome.summary)
                hung = name if outcome.hung else hung
                details = folder.scrubbed(outcome.traceback or outcome.summary)
                write_atomically(folder.checkpoints(name) / "error.txt", details)
            report(name, 1.0)
            start_ready_jobs()
    for job in waiting:
        cause = next((need for need in job.needs if not folder.has(need)), hung)
        failures[job.name] = f"{NOT_RUN} {cause} did not finish."
    return {job.name: folder.load(job.name, with_files=False) for job in jobs if folder.has(job.name)}, failures
