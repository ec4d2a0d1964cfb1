"""What lies below a report's scorecard: findings and figures by subject, each with the terms that are new in it."""

import html
import re
from collections.abc import Sequence
from typing import NamedTuple

from brittle.report.audit_card import ranked_questions
from brittle.report.plots import Picture
from brittle.report.terms import Glossary
from brittle.runs.results import Finding, Results, Row


class Section(NamedTuple):
    title: str
    findings: list[Finding]
    pictures: list[Picture]
    terms: list[tuple[str, str]]


def _text(findings: Sequence[Finding], pictures: Sequence[Picture]) -> str:
    said = [f"{finding.sentence} {finding.interval} {finding.attacker} {finding.advice}" for finding in findings]
    drawn = [f"{one.title} {one.note} {' '.join(re.findall(r'>([^<>]+)</text>', one.svg))}" for one in pictures]
    return html.unescape(" ".join([*said, *drawn]))


def sections(results: Results, pictures: Sequence[Picture], glossary: Glossary) -> list[Section]:
    def section(title: str, names: Sequence[str], studies: Sequence[str], rows: Sequence[Row]) -> Section:
        findings = [results.findings[name] for name in names]
        own = [picture for picture in pictures if picture.study in studies]
        return Section(title, findings, own, glossary.new_in(_text(findings, own), rows))

    if results.command != "audit":
        names = [name for name in results.findings if not name.startswith("claim:")]
        return [section("In detail", names, [""], results.measurements)]
    subjects = {
        question: [name for name in results.findings if question.is_answered_by(name) or name in question.others]
        for question in ranked_questions(results)
    }
    unplaced = [name for name in results.findings if not any(name in names for names in subjects.values())]
    found = [section("Left alone", unplaced, ["clean"], [])]
    for question, names in subjects.items():
        rows = [row for row in results.measurements if row["study"] in question.studies]
        found.append(section(question.title, names, question.studies, rows))
    return [one for one in found if one.findings or one.pictures]
