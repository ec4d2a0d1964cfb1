"""Runs the jobs that a folder does not hold yet, each once those that it needs have finished."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

from brittle.runs.executors import Executor, InProcess, Processes, can_travel
from brittle.runs.files import write_atomically
from brittle.runs.folder import RunFolder
from brittle.runs.jobs import Job, Outcome
from brittle.runs.progress import progress_display
from brittle.runs.runtime import cores


@dataclass(frozen=True)
class Execution:
    """How to run. None of it changes a result."""

    jobs: int | None = None  # processes at once; by default one a core
    progress: bool = True

    def executor(self, waiting: Sequence[Job]) -> Executor:
        slots = min(self.jobs or cores(), len(waiting))
        if self.jobs == 1 or not waiting or not can_travel(waiting[0]):
            return InProcess()
        return Processes(slots)


def _by_urgency(jobs: Sequence[Job]) -> list[Job]:
    """The head of the longest chain first, so that the cores finish together. A job follows those that it needs."""
    chains = {job.name: job.cost for job in jobs}
    for job in reversed(jobs):
        for need in jobs:
            if need.name in job.needs:
                chains[need.name] = max(chains[need.name], need.cost + chains[job.name])
    return sorted(jobs, key=lambda job: -chains[job.name])


def run_jobs(
    title: str, jobs: Sequence[Job], folder: RunFolder, execution: Execution
) -> tuple[dict[str, Outcome], dict[str, str]]:
    """The outcomes, without their files, in the order of `jobs`; and why the others failed."""
    waiting = [job for job in _by_urgency(jobs) if not folder.has(job.name)]
    costs, done = {job.name: job.cost for job in waiting}, dict.fromkeys((job.name for job in waiting), 0.0)
    failures: dict[str, str] = {}
    running = 0
    with closing(execution.executor(waiting)) as executor, progress_display(title, execution.progress) as show:

        def report(name: str, share: float) -> None:
            done[name] = share
            show(sum(costs[name] * share for name, share in done.items()) / sum(costs.values()))

        while True:
            for job in [job for job in waiting if all(map(folder.has, job.needs))][: executor.slots - running]:
                waiting.remove(job)
                executor.start(job, {name: folder.load(name) for name in job.needs}, folder.checkpoints(job.name))
                running += 1
            if not running:
                break
            name, outcome = executor.wait(report)
            running -= 1
            if isinstance(outcome, Outcome):
                folder.store(name, outcome)
            else:
                failures[name] = outcome.summary
                write_atomically(folder.checkpoints(name) / "error.txt", outcome.traceback or outcome.summary)
            report(name, 1.0)
    for job in waiting:
        failures[job.name] = (
            f"Not run, since {next(need for need in job.needs if not folder.has(need))} did not finish."
        )
    return {job.name: folder.load(job.name, with_files=False) for job in jobs if folder.has(job.name)}, failures
