"""The gate's result for a CI system: as JUnit XML, and as a short summary in Markdown."""

import re
from xml.etree import ElementTree

from brittle.errors import printable
from brittle.report.audit_card import audit_card
from brittle.runs.results import Results

_MOST_FAILURES = 5


def junit(results: Results) -> bytes:
    """A test for each rule, and one that is in error if any job failed."""
    suite = ElementTree.Element(
        "testsuite",
        name=printable(f"brittle audit of {results.settings['agent']}"),
        tests=str(len(results.gate) + 1),
        failures=str(sum(not verdict.passed for verdict in results.gate)),
        errors=str(int(bool(results.failures))),
        skipped="0",
    )
    for verdict in results.gate:
        case = ElementTree.SubElement(suite, "testcase", classname="brittle.gate", name=printable(verdict.rule))
        reason = printable(verdict.reason)
        detail = {} if verdict.passed else {"message": reason}
        ElementTree.SubElement(case, "system-out" if verdict.passed else "failure", detail).text = reason
    case = ElementTree.SubElement(suite, "testcase", classname="brittle.audit", name="every job finished")
    if results.failures:
        error = ElementTree.SubElement(case, "error", message=printable(f"Failed: {', '.join(results.failures)}"))
        error.text = printable("\n".join(f"{job}: {reason}" for job, reason in results.failures.items()))
    suites = ElementTree.Element("testsuites")
    suites.append(suite)
    ElementTree.indent(suites)
    return ElementTree.tostring(suites, "utf-8", xml_declaration=True)


def _text(text: object) -> str:
    """On one line, with nothing left that Markdown or HTML would act on, or turn into a link or a mention."""
    line = " ".join(printable(text).split())
    escaped = re.sub(r"[\\`*_\[\]<>|&#~$!]", lambda match: f"\\{match[0]}", line)
    return re.sub(r"(?<=@)|(?<=:)(?=//)|(?<=www)(?=\.)", "<!-- -->", escaped)


def _code(text: str) -> str:
    return f"`{text}`" if text.isprintable() and not set(text) & set("`|") else _text(text)


def markdown(results: Results) -> str:
    state = "failed" if not results.passed else "passed" if results.gate else "has no rules"
    lines = [f"### brittle: the gate {state} for {_text(results.settings['agent'])}", ""]
    if results.gate:
        lines += ["| Result | Rule | Found |", "|---|---|---|"]
        lines += [
            f"| {'Pass' if verdict.passed else '**Fail**'} | {_code(verdict.rule)} | {_text(verdict.reason)} |"
            for verdict in results.gate
        ]
        lines.append("")
    lines += [f"- **Failed job:** {_text(job)}" for job in list(results.failures)[:_MOST_FAILURES]]
    lines += [f"- **Warning:** {_text(warning)}" for warning in results.warnings]
    card = audit_card(results)
    lines += [f"- {_text(card.answer)}"]
    lines += [f"- **{entry.question}:** {_text(' '.join([entry.answer, *entry.also]))}" for entry in card.entries]
    return "\n".join([*lines, "", f"{card.caveat} report.html has the rest.", ""])
