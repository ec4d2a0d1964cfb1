"""Runs the jobs that a folder does not hold yet, each once those that it needs have finished."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from brittle.errors import NOT_RUN, InputError, printable
from brittle.runs import cluster
from brittle.runs.executors import Executor, InProcess, Processes, can_travel
from brittle.runs.files import write_atomically
from brittle.runs.folder import RunFolder
from brittle.runs.jobs import Job, Outcome
from brittle.runs.progress import progress_display
from brittle.runs.ray_tasks import RayTasks
from brittle.runs.runtime import cores

_MOST_JOBS = 10_000


@dataclass(frozen=True)
class Execution:
    """How to run. None of it changes a result."""

    jobs: int | None = None  # at once; by default one a core
    progress: bool = True
    ray: str | None = None  # a cluster's address
    jobs_stay: bool = False  # they run here, one at a time, and use the cluster themselves

    def __post_init__(self) -> None:
        if self.jobs is not None and not 1 <= self.jobs <= _MOST_JOBS:
            raise InputError(f"--jobs cannot be {self.jobs}: give 1 to {_MOST_JOBS:,}.")
        if self.ray is not None:
            cluster.import_ray()

    def _here(self, waiting: Sequence[Job]) -> Executor:
        if self.jobs == 1 or self.jobs_stay or not waiting or not can_travel(waiting[0]):
            return InProcess()
        slots, wide = min(self.jobs or cores(), len(waiting)), sum(job.wide for job in waiting)
        return Processes(slots, threads=max(1, (self.jobs or cores()) // wide) if wide else 1)

    @contextmanager
    def executor(self, waiting: Sequence[Job]) -> Iterator[Executor]:
        with ExitStack() as stack:
            if self.ray is not None and waiting:
                stack.enter_context(cluster.connected(self.ray))
            on_cluster = self.ray is not None and waiting and not self.jobs_stay
            # Ray gets every job that is ready, so that a cluster which can grow sees the demand.
            yield stack.enter_context(
                closing(RayTasks(self.jobs or len(waiting)) if on_cluster else self._here(waiting))
            )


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
        notice = (
            f"Reusing {len(finished)} of {len(jobs)} jobs that an earlier command left in {folder.path}{checkpoints}."
        )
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
    costs, done = {job.name: job.cost for job in waiting}, dict.fromkeys((job.name for job in waiting), 0.0)
    failures: dict[str, str] = {}
    running = 0
    hung = None
    with execution.executor(waiting) as executor, progress_display(title, execution.progress) as show:

        def report(name: str, share: float) -> None:
            done[name] = share
            show(sum(costs[name] * share for name, share in done.items()) / sum(costs.values()))

        while True:
            ready = [] if hung else [job for job in waiting if all(map(folder.has, job.needs))]
            for job in ready[: executor.slots - running]:
                waiting.remove(job)
                executor.start(job, {name: folder.load(name) for name in job.needs}, folder.checkpoints(job.name))
                running += 1
            if not running:
                break
            name, outcome = executor.wait(report)
            running -= 1
            if isinstance(outcome, Outcome):
                folder.store(name, outcome, variants[name])
            else:
                failures[name] = folder.scrubbed(outcome.summary)
                hung = name if outcome.hung else hung
                details = folder.scrubbed(outcome.traceback or outcome.summary)
                write_atomically(folder.checkpoints(name) / "error.txt", details)
            report(name, 1.0)
    for job in waiting:
        cause = next((need for need in job.needs if not folder.has(need)), hung)
        failures[job.name] = f"{NOT_RUN} {cause} did not finish."
    return {job.name: folder.load(job.name, with_files=False) for job in jobs if folder.has(job.name)}, failures
