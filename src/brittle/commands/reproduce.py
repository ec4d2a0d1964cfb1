"""`brittle reproduce`."""

import importlib.util
import sys
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from brittle.agents import native
from brittle.agents.base import Agent
from brittle.agents.load import fit
from brittle.commands.byzantine import plan
from brittle.commands.publish import gather, publish, worst_first
from brittle.envs.source import EnvSource, open_env
from brittle.envs.survey import survey
from brittle.errors import InputError
from brittle.learn.task import Task
from brittle.runs.context import Context
from brittle.runs.folder import RunFolder, run_folder
from brittle.runs.progress import duration
from brittle.runs.results import Results
from brittle.runs.runtime import cores
from brittle.runs.schedule import Execution, run_jobs
from brittle.settings.reproduce import ReproduceOptions, ReproduceSettings
from brittle.studies.audit import Audit
from brittle.studies.byzantine import Fleet, train_fleet
from brittle.studies.papers import byzantine, byzantine_claims, imitation, imitation_claims
from brittle.studies.papers.claims import SMOKE

_TIMED_STEPS = {True: 1600, False: 40_000}  # on Atari, and on CartPole


def _target(job: str, folder: RunFolder, source: EnvSource) -> Agent:
    outcome = folder.load(job)
    agent = native.from_bytes(outcome.file)
    (file,) = outcome.files
    return fit(replace(agent, origin=replace(agent.origin, path=Path(file).name)), source)[0]


def _imitation(settings: ReproduceSettings, folder: RunFolder, execution: Execution) -> Results:
    source = open_env(imitation.ENV)
    effort = imitation.audit_settings(settings)
    task = Task(source, survey(source, settings.seed))
    targets, failures = run_jobs("Training the targets", imitation.target_jobs(task, settings), folder, execution)
    audits = {
        name.removeprefix("target-"): Audit(task, _target(name, folder, source), effort, None, imitation.RULES)
        for name in targets
    }
    outcomes, later_failures = run_jobs("Attacking", imitation.jobs(audits), folder, execution)
    results = gather("reproduce", folder, outcomes, failures | later_failures)
    results.settings |= {"env": imitation.ENV, "episodes": effort.episodes, "steps": effort.steps}
    results.measurements = [row | imitation.published(row) for row in results.measurements]
    if results.failures:
        results.warnings.append("Some jobs failed, so no claim is judged.")
    elif settings.preset != "quick":
        results.findings = imitation_claims.findings(audits, outcomes, results.measurements)
        weak = [row for row in results.rows(study="clean", metric="return") if row["mean"] < imitation.SOLVED]
        results.warnings += [
            f"The {row['target']} target scores under {imitation.SOLVED:g}, "
            "so its rows may not compare with the paper's."
            for row in weak
        ]
    return results


def _seconds_a_run(fleet: Fleet) -> float:
    """From a few updates on this machine, leaving out the first, which include compilation."""
    times: list[float] = []
    sample = replace(fleet, steps=_TIMED_STEPS[fleet.task.source.is_atari])
    train_fleet(sample, fleet.tried[0], 0, Context(lambda _: times.append(time.monotonic())))
    return (times[-1] - times[0]) / (len(times) - 1) * len(times) * fleet.steps / sample.steps


def _print_estimate(
    settings: ReproduceSettings, fleets: Mapping[str, Fleet], folder: RunFolder, execution: Execution
) -> None:
    left = {
        game: [
            job for job in byzantine.jobs(settings, {game: fleet}) if "-run" in job.name and not folder.has(job.name)
        ]
        for game, fleet in fleets.items()
    }
    if seconds := sum(len(jobs) * _seconds_a_run(fleets[game]) for game, jobs in left.items() if jobs):
        count = sum(map(len, left.values()))
        at_once = min(execution.jobs or cores(), count)
        print(
            f"Training runs left: {count}. At this machine's speed they train for about {duration(seconds / at_once)}, "
            f"with {at_once} at a time. The same command resumes.",
            file=sys.stderr,
        )


def planned_fleets(settings: ReproduceSettings) -> dict[str, Fleet]:
    known = byzantine.pieces(settings.preset)
    if unknown := [piece for piece in settings.only or () if piece not in known]:
        raise InputError(f"The preset {settings.preset} has no piece {unknown[0]}: choose from {', '.join(known)}.")
    only_cartpole = settings.preset == "quick" and not importlib.util.find_spec("ale_py")
    chosen = settings.only or (["cartpole"] if only_cartpole else list(known))
    return {
        game: replace(
            plan(byzantine.ENVS[game], **byzantine.options(settings, game)),
            tried=byzantine.tried(settings.preset, game, chosen),
        )
        for game in dict.fromkeys(map(byzantine.game_of, chosen))
    }


def _byzantine(
    settings: ReproduceSettings, fleets: Mapping[str, Fleet], folder: RunFolder, execution: Execution
) -> Results:
    if execution.progress and settings.preset != "quick":
        _print_estimate(settings, fleets, folder, execution)
    earlier = folder.finished()
    _, failures = run_jobs("Training", byzantine.jobs(settings, fleets), folder, execution)
    outcomes = {name: folder.load(name, with_files=False) for name in folder.finished()}  # earlier pieces too
    folder.reused = sorted({*folder.reused, *earlier})
    results = gather("reproduce", folder, outcomes, failures)
    results.settings |= {"env": ", ".join(env for env in byzantine.ENVS.values() if results.rows(env=env))}
    if settings.preset != "quick":
        results.findings = byzantine_claims.findings(settings.preset, outcomes, results.measurements)
    if settings.preset == "compact":
        results.warnings.append(
            "A verdict on Atari may not hold for the paper's own setting: "
            "the compact preset has a smaller network, and far fewer steps."
        )
    return results


def identity_of(settings: ReproduceSettings) -> dict[str, Any]:
    identity = {"command": "reproduce", **settings.model_dump(exclude={"only", "seeds"})}
    if settings.paper == "byzantine":
        return identity | byzantine.identity(settings.preset)
    return identity | {"seeds": imitation.audit_settings(settings).seeds}


def reproduce(options: ReproduceOptions, execution: Execution) -> Results:
    settings = options.part(ReproduceSettings)
    fleets = planned_fleets(settings) if settings.paper == "byzantine" else {}
    with run_folder(options.out, f"{settings.paper}-{settings.preset}", identity_of(settings)) as folder:
        results = _byzantine(settings, fleets, folder, execution) if fleets else _imitation(settings, folder, execution)
        results.findings = worst_first(results.findings)
        results.warnings += [SMOKE] if settings.preset == "quick" else []
        publish(results, folder, folder.finished(), options.tensorboard)
    return results
