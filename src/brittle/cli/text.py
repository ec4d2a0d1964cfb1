"""What the terminal shows. Names from users' files are never read as markup or as control codes."""

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

from rich.console import Console
from rich.text import Text

from brittle.errors import NOT_RUN, printable
from brittle.report.words import figure, label, plural

if TYPE_CHECKING:
    from brittle.commands.compare import Comparison
    from brittle.commands.evaluate import Evaluation
    from brittle.runs.results import Results

_MOST_FINDINGS = 16
_STANDINGS = {
    "before": ("WORSE", "red"),
    "after": ("better", "green"),
    "unclear": ("no clear difference", ""),
    "unmeasured": ("UNMEASURED", "red"),
}


def say(text: object, style: str = "") -> None:
    Console(soft_wrap=True).print(Text(printable(text), style))


def complain(error: object) -> None:
    print(f"brittle: {printable(error)}", file=sys.stderr)


def describe_evaluation(result: "Evaluation") -> str:
    spread = (
        ""
        if result.low is None or result.high is None
        else f" (95% interval {figure(result.low)} to {figure(result.high)})"
    )
    capped = f" {result.capped} met the step cap." if result.capped else ""
    return f"Mean return {figure(result.mean)}{spread} over {len(result.returns):,} episodes.{capped}"


def show_notes(notes: Iterable[str], *, as_json: bool = False) -> None:
    for note in notes:
        if as_json:
            complain(note)
        else:
            say(note, "dim")


def show_results(results: "Results") -> None:
    show_notes(results.notes)
    for warning in results.warnings:
        say(f"! {warning}", "yellow")
    findings = list(results.findings.values())
    for finding in findings[:_MOST_FINDINGS]:
        say(f"- {finding.sentence}")
        if finding.attacker:
            say(f"  The attacker had {finding.attacker}.", "dim")
        if "brittle harden " in finding.advice:
            say(f"  Next: {finding.advice[finding.advice.index('brittle harden ') :]}", "dim")
    if len(findings) > _MOST_FINDINGS:
        say(f"The report has {len(findings) - _MOST_FINDINGS} more findings.")
    for name, reason in results.skipped.items():
        if not reason.startswith("Not chosen"):
            say(f"Skipped {name}: {reason}", "dim")
    failed = {job: reason for job, reason in results.failures.items() if not reason.startswith(NOT_RUN)}
    for job, reason in failed.items():
        complain(f"the job {job} failed: {reason}")
    if unstarted := len(results.failures) - len(failed):
        complain(f"{plural(unstarted, 'other job')} did not start.")
    for verdict in results.gate:
        say(
            f"{'PASS' if verdict.passed else 'FAIL'} {verdict.rule}: {verdict.reason}",
            "green" if verdict.passed else "bold red",
        )
    say(f"Report: {results.folder}/report.html", "bold")


def show_comparison(comparison: "Comparison") -> None:
    say(comparison.verdict, "bold red" if comparison.regressed else "bold")
    for name, standing in comparison.headlines.items():
        words, style = _STANDINGS[standing["sturdier"]]
        units = f", {standing['note']}" if standing["note"] else ""
        say(f"  {name}: {standing['before']} -> {standing['after']}{units} ({words})", style)
    for note in comparison.notes:
        say(f"! {note}", "yellow")
    changed = [row for row in comparison.rows if row["changed"]]
    kind = "paired" if comparison.paired else "unpaired"
    say(f"{len(changed)} of {len(comparison.rows)} shared rows changed, by {kind} tests that allow for their number.")
    for row in [] if comparison.headlines else changed[:_MOST_FINDINGS]:
        assert row["low"] is not None and row["high"] is not None
        change = f"{row['difference']:+.3g}, 95% interval {figure(row['low'])} to {figure(row['high'])}"
        say(f"  {label(row['keys'])}, {row['metric']}: {figure(row['before'])} -> {figure(row['after'])} ({change})")
    say("--json has every row.", "dim")
