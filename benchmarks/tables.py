"""The small tables in results, which long measurements add to as they go."""

import csv
from pathlib import Path

RESULTS = Path(__file__).resolve().parent.parent / "results"


def rows_of(name):
    path = RESULTS / name
    return list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []


def add_rows(name, new):
    _write(name, [*rows_of(name), *new])


def put_row(name, new, keys):
    rows = {tuple(row[key] for key in keys): row for row in (*rows_of(name), new)}
    _write(name, list(rows.values()))


def _write(name, rows):
    with (RESULTS / name).open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
