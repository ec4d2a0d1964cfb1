"""Steps that the commands share."""

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from brittle import redaction, usercode, watchdog
from brittle.envs.source import EnvSource
from brittle.errors import InputError
from brittle.report.tensorboard import write_curves
from brittle.runs.folder import RunFolder
from brittle.runs.identity import versions
from brittle.runs.jobs import Outcome
from brittle.runs.results import Finding, Results, summarise
from brittle.settings import WatchdogSettings

P = ParamSpec("P")
T = TypeVar("T")
ENV_OPTIONS = ("env_kwargs", "wrappers", "frame_stack", "max_steps")
_ATARI_FRAMES = {"compact": (42, 3), "paper": (84, 4)}


def for_training(source: EnvSource, preset: str = "compact") -> EnvSource:
    """The environment as a new agent will see it: an Atari game gets the preset's frames."""
    if not source.shows_raw_screen:
        return source
    size, stack = _ATARI_FRAMES[preset]
    return replace(source, frame_size=size, frame_stack=source.frame_stack if source.frame_stack > 1 else stack)


def command(function: Callable[P, T]) -> Callable[P, T]:
    """Every command takes `env_timeout`, sees the user's files as they are now, and keeps secrets out of its errors."""

    @functools.wraps(function)
    def run(*arguments: P.args, **options: P.kwargs) -> T:
        timeout = WatchdogSettings.of(env_timeout=options.pop("env_timeout", None)).env_timeout
        usercode.forget_changed_files()
        try:
            with watchdog.watching(timeout):
                return function(*arguments, **options)
        except InputError as error:
            error.args = (redaction.scrubbed(str(error), redaction.secrets_in(options.get("env_kwargs"))),)
            raise

    return run


def user_files(source: EnvSource, read: Iterable[Path]) -> set[Path]:
    """What was read while the inputs were opened, with the code of the user's own and of their environment."""
    return {*read, *usercode.code_files(), *source.code_files}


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
