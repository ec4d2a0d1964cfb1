"""report.html, with each figure as SVG and the rows as CSV beside it."""

import base64
import csv
import functools
import io
import re
from pathlib import Path
from typing import Any

import jinja2

from brittle.report import papers, words
from brittle.report.figures import draw
from brittle.runs.files import write_atomically
from brittle.runs.results import Results, Row, load_results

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


def _tables(results: Results) -> dict[str, dict[str, Any]]:
    tables = {}
    for study in dict.fromkeys(row["study"] for row in results.measurements):
        rows = results.rows(study=study)
        constant = {"audit": ("study",), "harden": ("study",), "reproduce": ("study", "fault")}.get(
            results.command, ("study", "env", "fault")
        )
        keys = dict.fromkeys(key for row in rows for key in row if key not in (*constant, "metric", *_FIGURES))
        tables[study] = {"keys": [*keys, "metric"], "rows": rows}
    return tables


def _films(folder: Path, results: Results) -> list[dict[str, str]]:
    paths = [(folder / "evidence" / Path(film["file"]).name, film["caption"]) for film in results.films]
    return [
        {"data": base64.b64encode(path.read_bytes()).decode(), "caption": caption}
        for path, caption in paths
        if path.is_file()
    ]


@functools.cache
def template() -> jinja2.Template:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("brittle.report"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    templates.filters["figure"] = words.figure
    return templates.get_template("report.html")


def write_report(folder: str | Path) -> Path:
    """Draw the report of a finished run, and give its path."""
    results = load_results(folder)
    folder = Path(folder)
    pictures = draw(results)
    for picture in pictures:
        write_atomically(folder / "figures" / f"{picture.name}.svg", picture.svg)
    write_atomically(folder / "measurements.csv", _csv(results.measurements))
    page = template().render(
        results=results,
        comparisons=papers.tables(results),
        pictures=pictures,
        tables=_tables(results),
        films=_films(folder, results),
    )
    write_atomically(folder / "report.html", page)
    return folder / "report.html"
