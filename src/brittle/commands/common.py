"""Steps that the commands share."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from brittle.envs.source import EnvSource
from brittle.errors import InputError, blaming
from brittle.report.tensorboard import write_curves
from brittle.runs.folder import RunFolder, versions
from brittle.runs.jobs import Outcome
from brittle.runs.results import Finding, Results, summarise

ENV_OPTIONS = ("env_kwargs", "wrappers", "frame_stack", "max_steps")
_ATARI_FRAMES = {"compact": (42, 3), "paper": (84, 4)}


def for_training(source: EnvSource, preset: str = "compact") -> EnvSource:
    """The environment as a new agent will see it: an Atari game gets the preset's frames."""
    if not source.is_atari or source.frame_size or source.spaces.kind != "image":
        return source
    size, stack = _ATARI_FRAMES[preset]
    return replace(source, frame_size=size, frame_stack=source.frame_stack if source.frame_stack > 1 else stack)


def writable(out: str | Path, *inputs: object) -> Path:
    """Checked before the work, so that none is lost."""
    path = Path(out)
    if path.is_dir():
        raise InputError(f"--out {path} is a folder. Name a file.")
    if any(isinstance(given, str | Path) and Path(given).resolve() == path.resolve() for given in inputs):
        raise InputError(f"--out {path} would overwrite the input. Name another file.")
    with blaming(f"Cannot write to {path}"):
        path.parent.mkdir(parents=True, exist_ok=True)
    return path


def gather(command: str, folder: RunFolder, outcomes: Mapping[str, Outcome], failures: dict[str, str]) -> Results:
    """The results, still without findings."""
    return Results(
        command=command,
        settings=dict(folder.identity),
        versions=versions(),
        agent_sha256=folder.identity.get("agent_sha256"),
        failures=failures,
        measurements=summarise(sample for outcome in outcomes.values() for sample in outcome.samples),
        curves=[curve for outcome in outcomes.values() for curve in outcome.curves],
        folder=folder.path,
    )


def publish(results: Results, folder: RunFolder, jobs: Iterable[str], tensorboard: str | Path | None) -> None:
    from brittle.report.page import write_report  # Matplotlib is slow to import, and most commands draw nothing

    folder.finish(results, jobs)
    write_report(folder.path)
    write_curves(results.curves, tensorboard)


def worst_first(findings: Mapping[str, Finding]) -> dict[str, Finding]:
    return dict(sorted(findings.items(), key=lambda item: -item[1].severity))


def take(options: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    """Remove these options, and give those that were set."""
    taken = {name: options.pop(name, None) for name in names}
    return {name: value for name, value in taken.items() if value is not None}
