"""What the terminal shows. Names from users' files are never read as markup or as control codes."""

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

from rich.console import Console
from rich.text import Text

from brittle.errors import NOT_RUN, printable
from brittle.report.words import figure, plural
from brittle.settings.basic import CompareOptions

if TYPE_CHECKING:
    from brittle.commands.compare import Comparison
    from brittle.commands.evaluate import Evaluation
    from brittle.report.scorecard import Entry, Scorecard
    from brittle.runs.results import Results

_MOST_ROWS = 16
_STYLES = {"bad": "bold red", "good": "bold green", "plain": "bold"}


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


def _show_entry(entry: "Entry") -> None:
    say(f"{entry.question}: {entry.tag.lower()}", _STYLES[entry.tone])
    for line in (entry.answer, *entry.also):
        say(f"  {line}")
    if entry.advice:
        say(f"  Next: {entry.advice}", "dim")


def _show_scorecard(card: "Scorecard") -> None:
    say(f"\n{card.title}", "bold")
    say(card.answer)
    say(f"{card.context}\n".lstrip(), "dim")
    for entry in card.entries:
        _show_entry(entry)
    if card.entries:
        say("")
    for line in card.rest:
        say(line)
    if card.command:
        say(f"To try for a sturdier agent: {card.command}")
    if card.caveat:
        say(card.caveat, "dim")
    if card.gate:
        say(card.gate, "bold" if card.rules else "dim")
    for verdict in card.rules:
        word, tone = ("PASS", "good") if verdict.passed else ("FAIL", "bad")
        say(f"{word} {verdict.rule}: {verdict.reason}", _STYLES[tone])


def _show_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        say(f"! {warning}", "yellow")


def show_results(results: "Results") -> None:
    from brittle.report.cards import scorecard  # NumPy is of no use to --help

    show_notes(results.notes)
    for name, reason in results.skipped.items():
        if not reason.startswith("Not chosen"):
            say(f"Skipped {name}: {reason}", "dim")
    _show_warnings(results.warnings)
    failed = {job: reason for job, reason in results.failures.items() if not reason.startswith(NOT_RUN)}
    for job, reason in failed.items():
        complain(f"the job {job} failed: {reason}")
    if unstarted := len(results.failures) - len(failed):
        complain(f"{plural(unstarted, 'other job')} did not start.")
    _show_scorecard(scorecard(results))
    say(f"Report: {results.folder}/report.html", "bold")


def show_comparison(compared: "Comparison", options: CompareOptions) -> None:
    from brittle.commands.compare import scorecard_of
    from brittle.report.comparison import changes, summary

    _show_warnings(compared.notes)
    say(f"{summary(compared.rows, paired=compared.paired)} --json has every row.", "dim")
    for name, before, after, change in [] if compared.headlines else changes(compared.rows).rows[:_MOST_ROWS]:
        say(f"  {name}: {before} -> {after}, a change of {change}")
    _show_scorecard(scorecard_of(compared, options))
    if options.out:
        say(f"Report: {options.out}/report.html", "bold")
