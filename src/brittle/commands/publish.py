"""From a run's finished jobs to its results and its report."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from brittle.report.tensorboard import write_curves
from brittle.runs.folder import RunFolder
from brittle.runs.identity import versions
from brittle.runs.jobs import Outcome
from brittle.runs.results import Finding, Results, summarise


def gather(command: str, folder: RunFolder, outcomes: Mapping[str, Outcome], failures: dict[str, str]) -> Results:
    """The results, still without findings."""
    return Results(
        command=command,
        settings=dict(folder.identity),
        versions=versions(),
        agent_sha256=folder.identity.get("agent_sha256"),
        failures=failures,
        reused=folder.reused,
        measurements=summarise(sample for outcome in outcomes.values() for sample in outcome.samples),
        curves=[curve for outcome in outcomes.values() for curve in outcome.curves],
        folder=folder.path,
    )


def publish(results: Results, folder: RunFolder, jobs: Iterable[str], tensorboard: Path | None) -> None:
    from brittle.report.page import write_report  # Matplotlib is slow to import, and workers draw nothing

    folder.finish(results, jobs)
    write_report(folder.path)
    write_curves(results.curves, tensorboard)


def worst_first(findings: Mapping[str, Finding]) -> dict[str, Finding]:
    return dict(sorted(findings.items(), key=lambda item: -item[1].severity))
