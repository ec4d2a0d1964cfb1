"""An audit's scorecard: a row for each of its four questions, the most feared first."""

from typing import NamedTuple

from brittle.report.scorecard import Entry, Scorecard, Tone
from brittle.report.thumbnails import Thumbnail, around, lowest_by_size
from brittle.report.words import COUNTS, PERCENTAGES, UNITS, some_of
from brittle.runs.results import Finding, Results, Row, Status


class Question(NamedTuple):
    title: str
    studies: tuple[str, ...]  # the first one answers it
    answers: tuple[str, ...]  # the findings on the scorecard
    others: tuple[str, ...] = ()  # and those below it

    def is_answered_by(self, name: str) -> bool:
        return name.partition(":")[0] in self.answers


QUESTIONS = (
    Question("Everyday faults", ("faults",), ("halving_delay", "other_faults", "weakest_sensor", "varied")),
    Question("Sensor error", ("perturb", "transfer"), ("halving_epsilon",), ("transfers",)),
    Question("Forced actions", ("timing",), ("forced_actions",), ("exhaustive_search", "copy_helps_timing")),
    Question("Copying", ("clone", "crop"), ("steps_to_copy",), ("steps_to_agree", "crop_omega")),
)
_TAGS: dict[Status, tuple[str, Tone]] = {
    "breaks": ("Breaks", "bad"),
    "holds": ("Nothing found", "plain"),
    "explained": ("Adds little", "plain"),
    "unmeasured": ("Not measured", "bad"),
}
_AUDIT_AGAIN = "Audit it again with --preset thorough before you rely on this."


def _status(finding: Finding) -> Status:
    return finding.status or ("unmeasured" if finding.value is None else "holds" if finding.above else "breaks")


def _error_axis(finding: Finding, row: Row, kind: str) -> tuple[str, float]:
    """Its label, and the raw error at a size of 1 in the sensor that it names."""
    for name, unit in finding.details.get("raw_units", {}).items():
        return f"{kind} in {name}", unit
    return f"{kind}, in {UNITS[row['units']]}", 1


def _fault_axis(finding: Finding) -> tuple[str, float] | None:
    row = finding.row
    if row["fault"] in PERCENTAGES:
        return PERCENTAGES[row["fault"]], 100
    if row["fault"] == "noise":
        return _error_axis(finding, row, "noise")
    if row["fault"] == "bias":
        return f"error in {row['feature_name']}", finding.details["raw_size"] / row["size"]
    return (COUNTS["halving_delay"], 1) if row["fault"].endswith("delay") else None


def _thumbnail(results: Results, study: str, finding: Finding) -> Thumbnail | None:
    clean = results.findings["clean_return"].value
    rows = results.rows(study=study, metric="return")
    if not rows:
        return None
    if study == "clone":
        copies = lowest_by_size((row["demos"], -row["mean"]) for row in rows if row["method"] == "bc")
        (chance,) = results.rows(metric="random_return")
        points = around([(0, chance["mean"]), *((demos, -mean) for demos, mean in copies)], finding.value or 0)
        goal = finding.details.get("goal", clean)
        return Thumbnail("steps watched", {"the score": points}, goal, "copied", is_worse_above=True)
    if study == "faults":
        axis = _fault_axis(finding)
        rows = results.rows(fault=finding.row["fault"], feature=finding.row.get("feature"))
    else:
        axis = (COUNTS["forced_actions"], 1) if study == "timing" else _error_axis(finding, rows[0], "error")
    if axis is None or clean is None or finding.line is None:
        return None
    label, unit = axis
    key = {"faults": "size", "timing": "budget", "perturb": "epsilon"}[study]
    sizes = [(0, clean), *((unit * row[key], row["mean"]) for row in rows if key in row)]
    breaking = unit * (finding.row["size"] if study == "faults" else finding.value or 0)
    if _status(finding) == "breaks" and finding.row:
        sizes.append((breaking, finding.row["mean"]))  # which may be another study's, or have no cap
    points = lowest_by_size(sizes, may_use_less=study != "faults")
    shown = around(points, breaking) if _status(finding) == "breaks" else points
    return Thumbnail(label, {"the score": shown}, finding.line)


def _entry(results: Results, question: Question, findings: list[Finding]) -> Entry:
    worst, *others = findings
    status = _status(worst)
    tag, tone = _TAGS[status]
    thumbnails = (
        _thumbnail(results, question.studies[0], finding)
        for finding in findings
        if finding.status != "holds" or finding.row
    )
    return Entry(
        question.title,
        "Can be copied" if question.studies[0] == "clone" and status == "breaks" else tag,
        tone,
        worst.brief or worst.sentence,
        [finding.brief for finding in others if finding.status == "breaks"],
        worst.advice or _AUDIT_AGAIN * (results.settings["preset"] != "thorough"),
        next(filter(None, thumbnails), None),
    )


def _unanswered(results: Results, question: Question) -> Entry:
    if reason := results.skipped.get(question.studies[0]):
        return Entry(question.title, "Not tried", "plain", reason)
    if results.failures:
        return Entry(question.title, "Not measured", "bad", "A job failed.", advice="Run the same command again.")
    return Entry(question.title, "Not measured", "bad", "The agent has no skill to lose or to copy.")


def _gate(results: Results) -> str:
    if not results.gate:
        return "No gate was set. --require turns a breaking point into a check for CI."
    return f"The gate {'passed' if results.passed else 'failed'}."


def ranked_questions(results: Results) -> dict[Question, list[Finding]]:
    """Each with its answers. The findings are stored with the worst first."""
    found: dict[Question, list[Finding]] = {}
    for name, finding in results.findings.items():
        for question in QUESTIONS:
            if question.is_answered_by(name):
                found.setdefault(question, []).append(finding)
    return found | {question: [] for question in QUESTIONS if question not in found}


def audit_card(results: Results) -> Scorecard:
    title = f"How {results.settings['agent']} breaks"
    if not (clean := results.findings.get("clean_return")):
        return Scorecard(
            title, "The audit failed before it had scored the agent.", gate=_gate(results), rules=results.gate
        )
    questions = ranked_questions(results)
    left_out = [one for one in QUESTIONS if one.studies[0] not in results.settings["only"]]
    entries = [
        _entry(results, question, findings) if findings else _unanswered(results, question)
        for question, findings in questions.items()
        if findings or question not in left_out
    ]
    unasked = some_of([question.title.lower() for question in left_out if not questions[question]])
    return Scorecard(
        title,
        clean.brief or clean.sentence,
        f"A score is the sum of an episode's rewards, averaged over {results.settings['episodes']:,} episodes.",
        entries,
        [f"Left out by --only: {unasked}."] if unasked else [],
        next((finding.command for finding in results.findings.values() if finding.command), ""),
        _gate(results),
        results.gate,
    )
