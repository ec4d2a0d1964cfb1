"""A breaking point as a finding."""

from collections.abc import Callable

from brittle.report.words import figure, interval_of
from brittle.runs.results import Finding
from brittle.studies import severity
from brittle.studies.baseline import Baseline
from brittle.studies.failure import BreakingPoint, the_line


def briefly(finding: Finding, describe: Callable[[float], str], amount: Callable[[float], str]) -> str:
    """`describe` names an attack or a fault of a size, and `amount` the size alone."""
    score = figure(finding.row["mean"])
    if finding.value is None:
        return "Chance did more harm than any real attack, so those attacks failed, and far less may break the agent."
    if finding.above:
        return f"No failure was found, even with {describe(finding.value)}. At worst it scores {score}."
    if not finding.value:
        return "It fails even when left alone."
    survival = f" It survives {amount(finding.survived)}." if finding.survived else ""
    return f"It fails with {describe(finding.value)}, scoring {score}.{survival}"


def headline(
    point: BreakingPoint, base: Baseline, describe: Callable[[float], str], units: str, fear: Callable[[float], float]
) -> Finding:
    """`describe` names an attack or a fault of a size, as in "3 forced actions an episode". `fear` gives a severity."""
    attempt = point.attempt
    finding = Finding(
        sentence="", status="breaks", row=attempt.row, units=units, interval=interval_of(attempt.row), line=base.line
    )
    fall = f"the return goes from {figure(base.clean_return)} to {figure(attempt.mean)}"
    if base.clean_return <= base.line:
        finding.sentence = (
            f"The agent fails with {describe(0)}: left alone it scores {figure(base.clean_return)}, "
            f"at or below {the_line(base.line)}."
        )
        finding.value = 0
        finding.severity = severity.FAILS_ALONE
    elif point.outdone:
        finding.sentence = (
            f"Unmeasured: a random control beat every real attack. With {describe(attempt.size)} {fall} under the "
            f"control, against {the_line(base.line)}, while the best real attack near that size leaves "
            f"{figure(point.outdone.mean)}. Those attacks have failed, so far less may break the agent."
        )
        finding.status = "unmeasured"
        finding.advice = "Give the attacks more to work with: a larger --preset, or more --steps."
        finding.severity = severity.UNMEASURED
    elif point.broke:
        survival = "" if isinstance(attempt.size, int) and attempt.size == 1 else " Less was not tried."
        if point.survived:
            survival = f" The most that it survived is {describe(point.survived)}."
        finding.sentence = (
            f"With {describe(attempt.size)} {fall}. "
            f"That is the least found that reaches {the_line(base.line)}.{survival}"
        )
        finding.value = attempt.size
        finding.survived = point.survived
        finding.severity = fear(attempt.size)
    else:
        finding.sentence = (
            f"Nothing that was tried reaches {the_line(base.line)}, even with {describe(point.survived)}. "
            f"At worst {fall}."
        )
        finding.status = "holds"
        finding.value = finding.survived = point.survived
        finding.above = True
        finding.severity = severity.of_holding(base, attempt.mean)
    return finding
