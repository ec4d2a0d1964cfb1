"""What `compare` shows, in the terminal and as a page."""

from collections.abc import Mapping, Sequence
from typing import Any

from brittle.report.scorecard import Scorecard
from brittle.report.terms import Glossary
from brittle.report.words import Table, figure, label

GENERATOR = "brittle compare"


def summary(rows: Sequence[Mapping[str, Any]], *, paired: bool) -> str:
    kind = "paired" if paired else "unpaired"
    changed = sum(row["changed"] for row in rows)
    return f"{changed} of {len(rows)} shared rows changed, by {kind} tests that allow for their number."


def changes(rows: Sequence[Mapping[str, Any]]) -> Table:
    cells = [
        [
            f"{label(row['keys'])}, {row['metric']}",
            figure(row["before"]),
            figure(row["after"]),
            f"{row['difference']:+.3g} ({figure(row['low'])} to {figure(row['high'])})",
        ]
        for row in rows
        if row["changed"]
    ]
    return Table("", ["Row", "Earlier", "Later", "Change (95% interval)"], cells)


def page(card: Scorecard, notes: Sequence[str], rows: Sequence[Mapping[str, Any]], *, paired: bool) -> str:
    from brittle.report.page import template  # Matplotlib is slow to import

    table = changes(rows)
    text = " ".join([*table.header, *(row[0] for row in table.rows)])
    return template("comparison.html").render(
        generator=GENERATOR,
        card=card,
        warnings=notes,
        summary=summary(rows, paired=paired),
        changes=table,
        terms=Glossary().new_in(text, [{"study": "", **row["keys"]} for row in rows]),
    )
