"""report.html, with each figure as SVG and the rows as CSV beside it."""

import base64
import csv
import functools
import io
import re
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup, escape

from brittle.report import papers, words
from brittle.report.audit_figures import EPISODE
from brittle.report.cards import scorecard
from brittle.report.figures import draw
from brittle.report.sections import sections
from brittle.report.terms import Glossary
from brittle.report.words import Table
from brittle.runs.files import write_atomically
from brittle.runs.results import Results, Row, grouped, load_results

_FIGURES = ("mean", "low", "high", "n", "runs")


def _as_text(value: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@]", value) else value


def _column(rows: list[Row], name: str) -> list[Any]:
    """As in `Results.to_frame`, whole numbers become floats beside a float or a gap."""
    values = [row.get(name) for row in rows]
    kinds = {type(value) for value in values}
    if len(kinds) > 1 and kinds <= {int, float, type(None)}:
        return [value if value is None else float(value) for value in values]
    return [_as_text(value) for value in values]


def _csv(rows: list[Row]) -> str:
    """Without pandas, which takes far longer to import than this does to write."""
    present = dict.fromkeys(name for row in rows for name in row)
    last = [name for name in ("metric", *_FIGURES) if name in present]
    names = [name for name in present if name not in last] + last
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(names)
    writer.writerows(zip(*(_column(rows, name) for name in names), strict=True))
    return text.getvalue()


def _measurement_tables(results: Results) -> list[Table]:
    hidden = {"audit": (), "harden": (), "reproduce": ("fault",)}.get(results.command, ("env", "fault"))
    tables = []
    for study, rows in grouped(results.measurements, lambda row: row["study"]).items():
        keys = dict.fromkeys(key for row in rows for key in row if key not in ("study", *hidden, "metric", *_FIGURES))
        cells = [
            [*(str(row.get(key, "")) for key in keys), row["metric"], words.with_interval(row), str(row["n"])]
            for row in rows
        ]
        tables.append(Table(study, [*keys, "metric", "mean (95% interval)", "n"], cells))
    return tables


def _verdict_tables(results: Results) -> list[Table]:
    if "verdicts" not in results.findings:
        return []
    keys = ("verdict", "return", "rate", "faulty", "recorded", "defence", "wrong_steps", "update_share")
    header = ["Verdict", "Return", "Rate", "Faulty", "Recorded", "Defence", "Wrong steps", "Updates affected"]
    cells = ([entry.get(key, "") for key in keys] for entry in results.findings["verdicts"].details["settings"])
    rows = [[cell if isinstance(cell, str) else words.figure(cell) for cell in row] for row in cells]
    return [Table("Verdicts", header, rows).without_empty_columns()]


def _films(folder: Path, results: Results) -> list[dict[str, str]]:
    found = []
    for film in results.films:
        path = folder / "evidence" / Path(film.get("file", "")).name
        finding = results.findings.get(film.get("finding", ""))
        is_worst = finding is next(iter(results.findings.values()), None)
        found.append(
            {
                "title": "The worst finding, in one episode" if is_worst else "A finding, in one episode",
                "brief": finding.brief if finding else "",
                "caption": film["caption"],
                "data": base64.b64encode(path.read_bytes()).decode() if path.is_file() else "",
            }
        )
    return found


def _with_flags_as_code(text: str) -> Markup:
    """So that an option is not broken at its dashes."""
    return Markup(re.sub(r"(?<![\w-])--[a-z][a-z-]*", r'<code class="flag">\g<0></code>', str(escape(text))))


@functools.cache
def template(name: str = "report.html") -> jinja2.Template:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("brittle.report"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    templates.filters |= {"capitalised": words.capitalised, "plural": words.plural, "flags": _with_flags_as_code}
    return templates.get_template(name)


def write_report(folder: str | Path) -> Path:
    """Draw the report of a finished run, and give its path."""
    results = load_results(folder)
    folder = Path(folder)
    pictures = draw(results)
    for picture in pictures:
        write_atomically(folder / "figures" / f"{picture.name}.svg", picture.svg)
    write_atomically(folder / "measurements.csv", _csv(results.measurements))
    warnings = [*results.warnings, *(f"The job {job} failed: {reason}" for job, reason in results.failures.items())]
    glossary = Glossary()
    page = template().render(
        generator="brittle",
        results=results,
        card=scorecard(results),
        warnings=warnings,
        warning_terms=glossary.new_in(" ".join(results.warnings)),
        films=_films(folder, results),
        readings=[picture for picture in pictures if picture.study == EPISODE],
        sections=sections(results, pictures, glossary),
        tables=[*_verdict_tables(results), *papers.tables(results)],
        measurements=_measurement_tables(results),
    )
    write_atomically(folder / "report.html", page)
    return folder / "report.html"
