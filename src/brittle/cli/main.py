"""The command line. JAX is imported only after the arguments have been checked."""

import json
import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from typing import TYPE_CHECKING

import typer

from brittle.cli.flags import with_flags
from brittle.cli.supervisor import BAD_INPUT, CRASHED, GATE_FAILED, supervise
from brittle.cli.text import complain, describe_evaluation, say, show_comparison, show_notes, show_results
from brittle.commands import entry
from brittle.errors import InputError
from brittle.settings.audit import AuditOptions
from brittle.settings.basic import (
    CloneOptions,
    CompareOptions,
    EvaluateOptions,
    RecordOptions,
    ReplayOptions,
    ReportOptions,
    TrainOptions,
)
from brittle.settings.byzantine import ByzantineOptions
from brittle.settings.detect import DetectOptions
from brittle.settings.harden import HardenOptions
from brittle.settings.reproduce import ReproduceOptions

if TYPE_CHECKING:
    from brittle.runs.results import Results

_MOST_PROBLEMS = 20


def _finish(results: "Results") -> None:
    show_results(results)
    if not results.passed:
        raise typer.Exit(GATE_FAILED if any(not verdict.passed for verdict in results.gate) else CRASHED)


def audit(options: AuditOptions) -> None:
    _finish(entry.audit(options))


def harden(options: HardenOptions) -> None:
    _finish(entry.harden(options))


def byzantine(options: ByzantineOptions) -> None:
    _finish(entry.byzantine(options))


def detect(options: DetectOptions) -> None:
    with redirect_stdout(sys.stderr):
        results = entry.detect(options)
    if not options.as_json:
        return _finish(results)
    workers = [finding.details for name, finding in results.findings.items() if name != "flagged"]
    said = {"notes": results.notes, "warnings": results.warnings, "report": f"{results.folder}/report.html"}
    say(json.dumps({"flagged": results.flagged, "workers": workers} | said))
    if results.flagged:
        raise typer.Exit(GATE_FAILED)


def reproduce(options: ReproduceOptions) -> None:
    _finish(entry.reproduce(options))


def evaluate(options: EvaluateOptions) -> None:
    with redirect_stdout(sys.stderr):  # what the user's code prints is no part of the result
        result = entry.evaluate(options)
    show_notes(result.notes, as_json=options.as_json)
    say(json.dumps(asdict(result)) if options.as_json else describe_evaluation(result))


def train(options: TrainOptions) -> None:
    entry.train(options)
    say(f"Saved {options.out}")


def record(options: RecordOptions) -> None:
    demos = entry.record(options)
    show_notes(demos.notes)
    say(f"Saved {len(demos):,} steps of {demos.episodes:,} episodes to {options.out}")


def clone(options: CloneOptions) -> None:
    with redirect_stdout(sys.stderr):
        copy = entry.clone(options)
    show_notes(copy.notes, as_json=options.as_json)
    if options.as_json:
        read = {"steps": copy.steps, "episodes": copy.episodes, "terminals": copy.terminals, "notes": copy.notes}
        say(json.dumps(read | {"return": copy.evaluation.mean}))
    else:
        say(
            f"Read {copy.steps:,} steps of {copy.episodes:,} episodes, with {copy.terminals:,} terminal states. "
            f"{describe_evaluation(copy.evaluation)} Saved {options.out}"
        )


def report(options: ReportOptions) -> None:
    say(entry.write_report(options))


def replay(options: ReplayOptions) -> None:
    checked = entry.replay(options)
    for problem in checked.problems[:_MOST_PROBLEMS]:
        say(problem)
    say(f"{checked.episodes:,} episodes replayed, with {len(checked.problems):,} problems.")
    if checked.problems:
        raise typer.Exit(CRASHED)


def compare(options: CompareOptions) -> None:
    comparison = entry.compare(options)
    if options.as_json:
        say(json.dumps(asdict(comparison)))
    else:
        show_comparison(comparison, options)
    if not comparison.passed:
        raise typer.Exit(GATE_FAILED)


COMMANDS = (audit, harden, byzantine, detect, reproduce, evaluate, train, record, clone, report, replay, compare)


def run(words: list[str]) -> int:
    """Gives the exit status."""
    app = typer.Typer(
        help="Find out how your reinforcement-learning agent breaks.",
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    for command in COMMANDS:
        app.command()(with_flags(command))
    try:
        status = app(words or ["--help"], prog_name="brittle", standalone_mode=False)
    except typer.TyperException as error:
        complain(f"{error.format_message()} See --help.")
        return BAD_INPUT
    except InputError as error:
        complain(error)
        return BAD_INPUT
    except OSError as error:
        complain(f"{error}. Finished jobs are kept, and the same command resumes.")
        return CRASHED
    except MemoryError as error:
        complain(f"out of memory ({error}). Give smaller sizes, or fewer --jobs.")
        return CRASHED
    return (status or 0) if words else BAD_INPUT


def main() -> None:
    supervise(lambda: sys.exit(run(sys.argv[1:])))
